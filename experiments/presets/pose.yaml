# Ego-DPNet with a head for Mo2Cap2's joints. Its model serves both `pose` and `densepose`.
stages:
  outside: {extends: _outside, share: 0.15}
  fisheye: {extends: _ego, share: 0.85, module: {name: ego_pose, start: outside}}
scales:
  paper:
    module:
      model: {joint_width: 256, joint_layers: 4}
