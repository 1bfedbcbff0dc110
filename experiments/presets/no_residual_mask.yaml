# Ablation: the mask net predicts the whole silhouette, without the transformed flow's.
extends: extrapolation
stages:
  flow_mask:
    module:
      model: {residual_mask: false}
