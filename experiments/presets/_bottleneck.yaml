# The encoder-decoder that the baselines share.
extends: _views
scales:
  paper:
    module:
      model: {widths: [16, 32, 64, 128, 256, 512], latent: 4096}  # published, by Zhou et al.
