# The recipe of the starter weights for `pose` and `densepose`, on one CPU core.
data: {val_samples: 96}
run: {validate_every: 1500}
stages:
  outside:
    extends: _outside
    data: {batch_size: 3}
    module: {replay: {samples: 6}}
    trainer: {max_steps: 64}
  fisheye:
    extends: _ego
    data: {batch_size: 3}
    module: {name: ego_pose, start: outside, replay: {samples: 6, memory: 15000}}
    trainer: {max_steps: 8049}
  plainer:
    extends: _ego
    data: {batch_size: 4, plain: 0.6}
    module:
      name: ego_pose
      start: fisheye
      replay: {samples: 12, memory: 15000}
      optimizer: {lr: 1.5e-3, betas: [0.9, 0.99], schedule: constant}
    trainer: {max_steps: 4500}
  finer:
    extends: _ego
    data: {batch_size: 4, plain: 0.5, size: 160}
    module:
      name: ego_pose
      start: plainer
      replay: {samples: 10, memory: 15000}
      optimizer: {lr: 1.3e-3, betas: [0.9, 0.99]}
    trainer: {max_steps: 2000}
