# EgoRenderer's Im-Tex (Hu et al., 2021): the ego frame's texture concatenated with a learned texture stack.
extends: _avatar
scales:
  paper:
    module:
      optimizer: {lr: 2e-4, schedule: constant}  # the learning rate is published, the schedule ours
      model:
        generator: {width: 64, halvings: 4, blocks: 9, outer_kernel: 7, shortcuts: false}  # pix2pixHD's
