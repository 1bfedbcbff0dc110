# Searches the second stage. Add upstream.depth=RUN, or every trial trains the first one again.
method: bayes
metric: {name: val/mse, goal: minimize}
run_cap: 20
parameters:
  stages.flow_mask.module.optimizer.lr: {distribution: log_uniform_values, min: 3.0e-4, max: 1.0e-2}
  stages.flow_mask.module.image_weight: {distribution: log_uniform_values, min: 1.0e-6, max: 1.0e-1}
early_terminate: {type: hyperband, min_iter: 2, eta: 3}
command:
  - reangle
  - train
  - extrapolation
  - trainer.max_minutes=20
  - run.validate_every=250
  - run.test=false
  - ${args_no_hyphens}
