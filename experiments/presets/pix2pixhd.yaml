# No texture: the generator translates the target pose itself (Wang et al., 2018).
extends: only_mv
module:
  model: {stack: false}
