# View Extrapolation of Human Body from a Single Image (Zhu et al., 2018).
stages:
  depth: {extends: depth, share: 0.6}
  flow_mask: {extends: flow_mask, share: 0.4}
