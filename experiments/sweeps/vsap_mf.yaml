method: grid
metric: {name: val/mse, goal: minimize}
parameters:
  module.optimizer.lr: {values: [3.0e-4, 1.0e-3, 3.0e-3]}
  module.image_weight: {values: [1.0e-6, 1.0e-4, 1.0e-2]}
command: [reangle, train, vsap_mf, trainer.max_minutes=10, run.test=false, "${args_no_hyphens}"]
