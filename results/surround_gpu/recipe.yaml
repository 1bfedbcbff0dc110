# How the default `turn` weights were trained: `surround_gpu`, reduced to what one CPU core can do.
extends: surround_gpu
data: {size: 128, batch_size: 4, workers: 0, val_samples: 48, cameras_per_person: 1}
module:
  optimizer: {lr: 7e-4, lr_scale: {encoder: 0.08}}
  painted: 0.75
  replay: {samples: 0}
trainer: {max_minutes: 75, threads: 1, compile: false}
run: {checkpoint_every: 300, validate_every: 600}
