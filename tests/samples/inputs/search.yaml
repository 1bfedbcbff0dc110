method: bayes
metric: {name: val/mse, goal: minimize}
run_cap: 20
parameters:
  module.optimizer.lr: {distribution: log_uniform_values, min: 3.0e-4, max: 1.0e-2}
  data.batch_size: {values: [4, 8, 16]}
early_terminate: {type: hyperband, min_iter: 2}
command: [reangle, train, vsap_mf, "${args_no_hyphens}"]
