# Ego-DPNet's first stage. The paper's is on COCO-DensePose's photos; ours is on rendered views.
# Its test is on fisheye frames, which makes it the baseline of the second stage.
extends: _ego
module: {name: ego_dp}
data: {outside: true}
trainer: {max_steps: 1000}
scales:
  paper:
    trainer: {max_steps: 30000}
