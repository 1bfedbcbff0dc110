# Stage 2 of Zhu et al.: the target's flow and mask. Needs upstream.depth=RUN.
extends: _views
module: {name: flow_mask}
scales:
  paper:
    module:
      image_weight: 1e-6  # published
      flow_weight: 1.0  # published
      model:
        min_coverage: 0.0  # published
        flow_widths: [64, 64, 128, 128, 128]  # ours: with the next line, RED-Net's 30 layers
        layers: 3
        mask_widths: [32, 64, 128, 256, 256]  # ours
