# Adapts a model's depth net to RGB-D frames (Zhu et al., section 4.3). Needs data.folder=DIR.
# It starts from init=RUN, or else from the starter weights.
module:
  name: depth_finetune
  optimizer: {lr: 3e-4}
data: {name: rgbd, size: 192, batch_size: 8}
trainer: {max_steps: 1000, channels_last: true}
scales:
  paper:
    module:
      optimizer: {lr: 1e-4, schedule: halving}  # published
    data: {size: 200, batch_size: 16}  # the size is published
    trainer: {max_steps: 10000}  # ours
