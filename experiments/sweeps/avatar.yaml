# L1 rewards blur, so the adversarial and perceptual weights are left as they are.
method: bayes
metric: {name: val/l1_given_pose, goal: minimize}
run_cap: 20
parameters:
  module.optimizer.lr: {distribution: log_uniform_values, min: 2.0e-4, max: 5.0e-3}
  module.optimizer.lr_scale.stack: {values: [1, 3, 10, 30]}
command: [reangle, train, avatar, trainer.max_minutes=20, run.test=false, "${args_no_hyphens}"]
