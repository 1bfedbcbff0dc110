# No stack: a network turns the ego frame's texture into 16 features (Sarkar et al., 2020).
extends: only_ego
module:
  model: {ego: features}
