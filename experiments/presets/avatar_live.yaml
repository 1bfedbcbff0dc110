# Ours: ego texture memory, a multi-scale neural texture, normals and a lightweight generator.
extends: _avatar
module:
  model:
    ego: memory
    normals: true
    neural_channels: 12
    generator: null
    light: [12, 24, 48, 64, 96]
  optimizer: {lr: 2e-3, betas: [0.9, 0.99], clip_norm: 1.0, lr_scale: {stack: 3, neural: 10}}
scales:
  paper:
    module:
      model:
        neural_sides: [4, 8, 16, 32, 64]
        light: [12, 24, 48, 64, 96, 128]
      optimizer: {lr: 1e-3}
