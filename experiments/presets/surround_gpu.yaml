# `surround` with a DINOv2 encoder and the full heads, for one GPU with 40 GB and nine cores. Its
# model.safetensors is an int8 file of 27 MB. To train such a file further, give it as `init=`.
extends: surround
data:
  protocol: handheld
  size: 256
  batch_size: 16
  train_behind: 0.65
  lively: 0.4
  flow: false
  compact: true
  shape_only: [rocketbox]
  val_samples: 96
  test_samples: 1000
module:
  model:
    backbone: vit_small_patch14_dinov2.lvd142m
    widths: [48, 96, 160, 256, 128]
    attention: 0
    painter: 64
    heads: full
  optimizer:
    lr: 1e-3
    betas: [0.9, 0.98]
    weight_decay: 0.03
    lr_scale: {encoder: 0.18}
    layer_decay: 0.87
    schedule: cosine
  weights: {thickness: 0.25, camera: 1, pattern: 1}
  painted: 0.5
  perceptual_fraction: 0.25
  replay: {samples: 80, memory: 20000}
trainer: {max_minutes: 25, compile: true}
run: {validate_every: 4000, checkpoint_every: 2000, quantize: true}
logging: {every: 100}
metrics: {lpips: null}
scales:
  smoke:
    data: {size: 48}
    module: {replay: {samples: 2, memory: 4}}
    trainer: {compile: false}
