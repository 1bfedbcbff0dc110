# VSAP+M+F: VSAP+M, also supervised by the true flow.
extends: vsap_m
module: {flow_weight: 1.0}
scales:
  paper:
    module: {image_weight: 1e-6}  # published
