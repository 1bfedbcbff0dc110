# Ablation: the second stage on true depth, an upper bound for any depth network.
extends: flow_mask
module: {true_depth: true}
