"""Fixtures that generate BVH files with known ground-truth motion."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from reangle.body.skeleton import JOINTS, PARENTS, compute_joint_transforms, compute_posed_joints
from reangle.motion.bones import STANDARD_JOINTS
from reangle.motion.builtin import builtin_motion


@pytest.fixture(autouse=True)
def isolated_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("REANGLE_CACHE", str(tmp_path / "cache"))


def _sample_poses(action="running", frame_count=44, seed=0):
    motion = builtin_motion(np.random.default_rng(seed), STANDARD_JOINTS, action)
    return [motion.pose(frame / 30) for frame in range(frame_count)]


def _format_bvh(
    poses, names=JOINTS, *, scale=100.0, world=None, axes=None, rate=30, has_position_channels=False
):
    """Return `poses` as BVH text. `axes` rotate each joint's local frame, and `world` the scene.

    With `has_position_channels`, every joint has position channels, not only the root.
    """
    world = np.eye(3) if world is None else world
    axes = np.tile(np.eye(3), (24, 1, 1)) if axes is None else axes
    rotations = world @ np.array(
        [compute_joint_transforms(STANDARD_JOINTS, pose)[:, :3, :3] for pose in poses]
    )
    rotations = rotations @ axes
    root = (
        scale
        * np.array([compute_posed_joints(STANDARD_JOINTS, pose)[0] for pose in poses])
        @ world.T
    )
    lines, columns = ["HIERARCHY"], []

    def write_joint(joint):
        parent, order = PARENTS[joint], ("ZYX", "ZXY", "XYZ", "YXZ")[joint % 4]
        offset, local = np.zeros(3), rotations[:, joint]
        if joint:
            offset = scale * (STANDARD_JOINTS[joint] - STANDARD_JOINTS[parent]) @ axes[parent]
            local = rotations[:, parent].swapaxes(1, 2) @ local
        channels = [f"{axis}rotation" for axis in order]
        if has_position_channels or not joint:
            channels = ["Xposition", "Yposition", "Zposition", *channels]
            columns.append(np.tile(offset, (len(poses), 1)) if joint else root)
        columns.append(Rotation.from_matrix(local).as_euler(order, degrees=True))
        lines.extend([f"{'JOINT' if joint else 'ROOT'} {names[joint]}", "{"])
        lines.append("\tOFFSET {} {} {}".format(*offset))
        lines.append(f"\tCHANNELS {len(channels)} {' '.join(channels)}")
        for child in (child for child in range(24) if PARENTS[child] == joint):
            write_joint(child)
        if joint not in PARENTS:
            lines.extend(["End Site", "{", "OFFSET 0 0 0", "}"])
        lines.append("}")

    write_joint(0)
    lines += ["MOTION", f"Frames: {len(poses)}", f"Frame Time: {1 / rate}"]
    return "\n".join(
        lines + [" ".join(f"{value:.5f}" for value in row) for row in np.hstack(columns)]
    )


@pytest.fixture
def sample_poses():
    return _sample_poses


@pytest.fixture
def format_bvh():
    return _format_bvh
