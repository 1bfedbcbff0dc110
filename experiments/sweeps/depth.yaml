method: bayes
metric: {name: val/depth_l1_mm, goal: minimize}
run_cap: 20
parameters:
  module.optimizer.lr: {distribution: log_uniform_values, min: 3.0e-4, max: 1.0e-2}
  module.optimizer.weight_decay: {values: [0.0, 0.01, 0.05]}
  data.batch_size: {values: [4, 8, 16]}
early_terminate: {type: hyperband, min_iter: 2, eta: 3}
command:
  - reangle
  - train
  - depth
  - trainer.max_minutes=10
  - run.validate_every=250
  - run.test=false
  - ${args_no_hyphens}
