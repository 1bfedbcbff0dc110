method: bayes
metric: {name: val/mpjpe_mm, goal: minimize}
run_cap: 20
parameters:
  module.optimizer.lr: {distribution: log_uniform_values, min: 5.0e-4, max: 1.0e-2}
  module.weights.joints: {distribution: log_uniform_values, min: 3, max: 30}
  data.batch_size: {values: [8, 16]}
early_terminate: {type: hyperband, min_iter: 2}
command: [reangle, train, pose, trainer.max_minutes=20, run.test=false, "${args_no_hyphens}"]
