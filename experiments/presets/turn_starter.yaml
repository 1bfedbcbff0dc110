# The first half of the recipe of the starter weights for `turn`, on one CPU core.
extends: surround
data: {batch_size: 4, val_samples: 48, cameras_per_person: 1}
module:
  optimizer: {lr: 2e-3, betas: [0.9, 0.99]}
  weights: {silhouette: 0}
  painted: 1
  replay: {samples: 4, memory: 6000}
trainer: {max_minutes: 75}
run: {validate_every: 1500}
