# Transformation-grounded View Synthesis Network (Park et al., 2017).
stages:
  doafn:
    extends: vsap
    share: 0.5
    module:
      model: {visibility: true}
  completion:
    extends: _views
    share: 0.5
    module:
      name: tvsn
      optimizer: {betas: [0.5, 0.999]}
scales:
  smoke:
    stages:
      completion:
        module: {vgg_blocks: 1}
  paper:
    stages:
      completion:
        module:
          model: {widths: [64, 128, 256, 512, 512], layers: 2}  # ours
          discriminator_widths: [64, 128, 256, 512]  # ours
