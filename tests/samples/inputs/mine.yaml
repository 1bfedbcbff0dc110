extends: vsap_mf
seed: 3
module:
  optimizer: {lr: 2e-3}
trainer:
  max_minutes: 1.5
scales:
  paper: {data: {batch_size: 32}}
