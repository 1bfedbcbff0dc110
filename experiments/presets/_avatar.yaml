# The losses and the schedule that every avatar shares.
extends: _capture
module:
  name: rendernet
  optimizer: {lr: 2e-3, betas: [0.5, 0.999], lr_scale: {stack: 10}}
  vgg_share: 0.334
  face_step: 4
data: {batch_size: 2}
trainer: {max_steps: 800, channels_last: true}
run: {validate_every: 400}
scales:
  smoke:
    module:
      model: {ego_side: 8, stack_side: 16}
      vgg_blocks: 1
      average_of: 4
  paper:
    module:
      model:
        ego_side: 64  # ours
        stack_side: 200  # ours: DensePose's own atlas
      discriminator_width: 64  # pix2pixHD's
      vgg_blocks: 5  # pix2pixHD's
      vgg_share: 1  # published
      face_step: 2  # ours
      average_of: 2000  # ours
    data: {batch_size: 4}  # ours
    trainer: {max_steps: 100000}  # ours
    run: {validate_every: 5000}
