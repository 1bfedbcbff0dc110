import numpy as np
import pytest

from reangle.captures.alignment import align_view_to_pose


def build_view(shift_x, shift_y, margin=0):
    """Return a 40 by 20 pixel body, with an image of a person `margin` larger and shifted."""
    parts, mask = np.zeros((100, 100), np.uint8), np.zeros((1, 100, 100), np.uint8)
    parts[30:70, 40:60] = 2
    mask[0, 30 - margin : 70 + margin, 40 - margin : 60 + margin] = 255
    image = np.random.default_rng(0).integers(256, size=(3, 100, 100), dtype=np.uint8) & mask
    planes = {"image": image, "mask": mask}
    return {"parts": parts} | {k: np.roll(v, (shift_y, shift_x), (1, 2)) for k, v in planes.items()}


@pytest.mark.parametrize("shift", [(0, 0), (3, 0), (-5, 4), (1, -2)])
def test_align_view_removes_offset(shift):
    np.testing.assert_equal(align_view_to_pose(build_view(*shift)), build_view(0, 0))


def test_align_view_ignores_offset_within_loose_clothes():
    np.testing.assert_equal(
        align_view_to_pose(build_view(2, -1, margin=3)), build_view(2, -1, margin=3)
    )


@pytest.mark.parametrize("empty_key", ["parts", "mask"])
def test_align_view_keeps_view_with_empty_parts_or_mask(empty_key):
    original = build_view(3, 3)
    original[empty_key][:] = 0
    np.testing.assert_equal(align_view_to_pose(original), original)
