# `pose` with a DINOv2 encoder, for one GPU with 24 GB and six cores. Its model.safetensors is an
# int8 file of 25 MB. To train such a file further, give it as `init=`.
extends: _ego
data: {size: 256, batch_size: 12, plain: 0.3, val_samples: 96, test_samples: 1000}
module:
  name: ego_pose
  model:
    backbone: vit_small_patch14_dinov2.lvd142m
    pyramid_width: 96
    head_width: 96
    head_layers: 2
    joint_width: 256
    joint_layers: 3
  optimizer:
    lr: 1e-3
    betas: [0.9, 0.98]
    weight_decay: 0.03
    lr_scale: {encoder: 0.18}
    layer_decay: 0.87
  replay: {samples: 84, memory: 30000}
trainer: {max_minutes: 25, compile: true}
run: {validate_every: 4000, checkpoint_every: 2000, quantize: true}
logging: {every: 100}
scales:
  smoke:
    data: {size: 48}
    module: {replay: {samples: 2, memory: 4}}
    trainer: {compile: false}
