name: toy
scale: small
seed: 0
assets: null
init: null
upstream: {}
module:
  name: my_method.py:MyModule
  optimizer:
    lr: 0.01
    betas:
    - 0.9
    - 0.999
    weight_decay: 0.0
    lr_scale: {}
    clip_norm: null
    schedule: cosine
    warmup: 0.03
    halve_every: 50000
  replay:
    samples: 0
    memory: 20000
  net:
    width: 4
    outputs: 3
    dropout: 0.0
  adversarial: 0.0
  nan_at: null
data:
  name: my_method.py:Squares
  batch_size: 4
  val_samples: 3
  test_samples: 3
  workers: 0
  shift: 1
  train_size: null
  unreadable: false
trainer:
  max_steps: 6
  max_minutes: null
  accelerator: cpu
  devices: null
  threads: 1
  precision: null
  channels_last: null
  compile: null
run:
  dir: run
  checkpoint_every: 200
  validate_every: 500
  test: true
metrics:
  lpips: null
  lpips_samples: 200
logging:
  wandb: disabled
  project: reangle
  every: 2
  pictures: 1
  progress_bar: false
