# Ablation: a CNN in place of the projection layer.
extends: extrapolation
stages:
  flow_mask:
    module:
      model: {learned_projection: true}
