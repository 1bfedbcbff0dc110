# Ours: predicts the full shape and occluded colours in one pass, for 360-degree views.
extends: _views
module:
  name: surround
  optimizer: {lr_scale: {encoder: 0.5}}
  weights: {silhouette: 1}
  painted: 0.5
data: {hidden: true, train_behind: 0.5}
scales:
  smoke:
    module: {pretrained: false}
  paper:
    module:
      model:
        backbone: resnet50.a1_in1k
        widths: [64, 128, 256, 384, 384]
        attention: 6
        painter: 128
      optimizer: {lr: 5e-4, schedule: cosine, clip_norm: 5.0}
