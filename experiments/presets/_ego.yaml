# Shared by the stages of the head-mounted methods. Hu et al. give no schedule for Ego-DPNet, so
# every value is ours unless marked as published.
data: {name: fisheye, size: 128, batch_size: 8}
module:
  optimizer: {lr: 3e-3, weight_decay: 0.01, clip_norm: 5.0, lr_scale: {encoder: 0.5}}
trainer: {max_steps: 6000, channels_last: true}
run: {validate_every: 1000}
metrics: {lpips: null}
scales:
  smoke:
    data: {size: 48, train_samples: 8}
    module: {pretrained: false}
  paper:
    data:
      size: 384
      batch_size: 32
      train_samples: 178800  # published
    module:
      model:
        backbone: resnet50.a1_in1k  # DensePose-RCNN's, as are the three below
        pyramid_width: 256
        head_width: 512
        head_layers: 8
      optimizer: {lr: 5e-4}
    trainer: {max_steps: 130000}
    run: {validate_every: 5000}
