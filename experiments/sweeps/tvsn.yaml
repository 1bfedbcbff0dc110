# Searches the completion net. Add upstream.doafn=RUN, or every trial trains the first stage again.
method: random
metric: {name: val/mse, goal: minimize}
run_cap: 20
parameters:
  stages.completion.module.optimizer.lr: {distribution: log_uniform_values, min: 1.0e-4, max: 3.0e-3}
  module.adversarial_weight: {distribution: log_uniform_values, min: 2.0e-4, max: 2.0e-2}
  module.perceptual_weight: {distribution: log_uniform_values, min: 2.0e-3, max: 2.0e-1}
command: [reangle, train, tvsn, trainer.max_minutes=20, run.test=false, "${args_no_hyphens}"]
