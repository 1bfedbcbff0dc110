# View Synthesis by Appearance Flow (Zhou et al., 2016), on the image loss alone.
extends: _bottleneck
module:
  name: vsap
  flow_weight: 0.0
  optimizer: {lr_scale: {mask_net: 3}}
scales:
  paper:
    module:
      optimizer: {lr_scale: {mask_net: 1}}
