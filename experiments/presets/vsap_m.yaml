# VSAP+M: VSAP with Zhu et al.'s spatial-transformer mask net.
extends: vsap
module:
  model: {mask_transformer: true}
scales:
  paper:
    module:
      model: {mask_widths: [32, 64, 128, 256, 256], mask_layers: 3}  # ours, as in flow_mask
