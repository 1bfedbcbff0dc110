import math

import pytest
import torch

from reangle.geometry.cameras import compute_orbit_transform
from reangle.metrics.details import compute_sample_details


def test_view_angle_is_the_magnitude_of_the_orbit():
    transforms = [torch.tensor(compute_orbit_transform(yaw, 3)) for yaw in (0, -30, 180)]
    details = compute_sample_details({"transform": torch.stack(transforms)}, {})
    assert details["view_angle_deg"].tolist() == pytest.approx([0, 30, 180], abs=1e-3)


@pytest.mark.parametrize(("joint_count", "name"), [(15, "right_shoulder"), (24, "left_hip")])
def test_joint_errors_are_named_and_omit_joints_outside_the_frame(joint_count, name):
    target, in_frame = torch.zeros(2, joint_count, 3), torch.ones(2, joint_count)
    predicted = target.clone()
    predicted[:, 1], in_frame[1, 1] = torch.tensor([0.03, 0.04, 0]), 0
    batch = {"joints": target, "joints_in_frame": in_frame}
    errors = compute_sample_details(batch, {"joints": predicted})[f"joint_error_mm/{name}"]
    assert errors.tolist() == pytest.approx([50, math.nan], nan_ok=True)


def test_joints_of_an_unknown_skeleton_have_no_details():
    joints = {"joints": torch.zeros(1, 17, 3)}
    assert compute_sample_details(joints, joints) == {}
