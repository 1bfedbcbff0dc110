# Defaults for each scale. A preset's keys override them, except at `smoke`, where only the
# preset's `scales.smoke` section does.
smoke:
  data: {batch_size: 2, val_samples: 2, test_samples: 4, workers: 0}
  trainer: {max_steps: 2}
  metrics: {lpips: null}
small:
  data: {test_samples: 200}
  trainer: {max_steps: 2000}
  metrics: {lpips_samples: 200}
paper:
  data: {val_samples: 256}
  trainer: {max_steps: 200000}
  run: {checkpoint_every: 2000, validate_every: 5000}
  logging: {every: 100}
