# No network: the Body in the average texture. The single step computes that average.
extends: only_mv
module:
  model: {generator: null}
  optimizer: {lr_scale: {stack: 0}}
trainer: {max_steps: 1}
