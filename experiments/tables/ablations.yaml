title: "Ablations of Zhu et al., 2018"
scales:
  small: [data.protocol=paper, data.test_samples=2000, trainer.max_minutes=20]
rows:
  extrapolation: {label: whole method, preset: extrapolation}
  image_loss_only: {label: image loss only, preset: image_loss_only}
  no_residual_mask: {label: no residual mask, preset: no_residual_mask}
  learned_projection: {label: learned projection, preset: learned_projection}
  true_depth: {label: true depth, preset: true_depth}
