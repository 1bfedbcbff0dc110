# EDN+L1 (Tatarchenko et al., 2016): regresses the target view directly.
extends: _bottleneck
module: {name: edn}
