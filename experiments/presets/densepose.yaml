# Ego-DPNet, from EgoRenderer (Hu et al., 2021): outside views first, then fisheye frames.
stages:
  outside: {extends: _outside, share: 0.15}
  fisheye: {extends: _ego, share: 0.85, module: {name: ego_dp, start: outside}}
