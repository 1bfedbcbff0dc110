# The data and schedule that Zhu et al.'s method and its baselines share.
data: {name: views, size: 128, batch_size: 8}
module:
  optimizer: {lr: 1e-3, clip_norm: 5.0}
trainer: {max_steps: 6000, channels_last: true}
run: {validate_every: 1000}
scales:
  smoke:
    data: {size: 48, train_samples: 8}
  paper:
    data:
      size: 200  # published
      protocol: paper  # published
      test_samples: 2000  # published
      train_samples: 136000  # published: four fifths of 10,000 models in 17 views
      batch_size: 16  # ours
    module:
      optimizer: {lr: 1e-4, schedule: halving, halve_every: 50000, clip_norm: null}  # published
    trainer: {max_steps: 200000}  # ours
    run: {validate_every: 5000}
