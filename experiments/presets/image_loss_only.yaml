# Ablation: the flow net learns from the image loss alone.
extends: extrapolation
stages:
  flow_mask:
    module: {image_weight: 0.01, flow_weight: 0.0}
