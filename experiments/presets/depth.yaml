# Stage 1 of Zhu et al.: the depth of the person in an image.
extends: _views
module: {name: depth}
data: {targets: false}
scales:
  smoke:
    module: {pretrained: false}
  paper:
    module:
      model:
        backbone: resnet50.a1_in1k  # published; ImageNet initialisation is ours
        widths: [64, 128, 256, 256, 512]  # ours
