"""A reader of Biovision Hierarchy (BVH) motion files."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from reangle.body.skeleton import accumulate_offsets, compose_transforms
from reangle.errors import ReangleError
from reangle.io.validation import check_file_size

MAX_BYTES = 256 * 2**20
_NODE_PATTERN = re.compile(
    r"(?:(?:ROOT|JOINT)\s+(?P<name>[^{}\n]+?)|End\s+Site)\s*\{\s*OFFSET(?P<offset>(?:\s+[^\s}]+){3})"
    r"(?:\s+CHANNELS\s+\d+(?P<channels>(?:\s+[XYZ](?:position|rotation))*))?\s*|\}\s*",
    re.IGNORECASE,
)
_HEADER_PATTERN = re.compile(
    r"\s*HIERARCHY\s+(?P<tree>.*?\})\s*MOTION\s+Frames\s*:\s*(?P<frames>\d+)"
    r"\s+Frame\s+Time\s*:\s*(?P<step>\S+)",
    re.IGNORECASE | re.DOTALL,
)


@dataclass(frozen=True)
class Bvh:
    """A skeleton and its animation, in the file's units and axes.

    Parents precede their children. An end site is a joint without channels. Rotation channels are
    in degrees.
    """

    names: list[str]
    parents: list[int]
    offsets: Float[np.ndarray, "n 3"]
    channels: list[list[str]]
    channel_values: Float[np.ndarray, "t channels"]
    fps: float

    def compute_rest_positions(self) -> Float[np.ndarray, "n 3"]:
        """Return the joints' world positions with all rotations at identity."""
        return accumulate_offsets(self.offsets, self.parents)

    def compute_world_transforms(
        self, frames: slice
    ) -> tuple[Float[np.ndarray, "t n 3 3"], Float[np.ndarray, "t n 3"]]:
        """Return each joint's world rotation matrix and position for the range `frames`."""
        values = self.channel_values[frames]
        rotations = np.tile(np.eye(3), (len(values), len(self.names), 1, 1))
        offsets = np.tile(self.offsets, (len(values), 1, 1))
        columns = iter(values.T)
        for joint, channels in enumerate(self.channels):
            for channel in channels:
                axis, column = "xyz".index(channel[0]), next(columns)
                if channel.endswith("position"):
                    offsets[:, joint, axis] = column
                elif column.any():
                    rotation = Rotation.from_rotvec(np.outer(np.radians(column), np.eye(3)[axis]))
                    rotations[:, joint] = rotations[:, joint] @ rotation.as_matrix()
        rotations = compose_transforms(rotations, self.parents)
        offsets[:, 1:] = np.einsum("tjab,tjb->tja", rotations[:, self.parents[1:]], offsets[:, 1:])
        return rotations, accumulate_offsets(offsets, self.parents)


def read_bvh(path: Path) -> Bvh:
    """Read a BVH file encoded as UTF-8."""
    check_file_size(path, MAX_BYTES, "split it into shorter clips")
    try:
        return _parse_bvh(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise ReangleError(f"{path}: not UTF-8 text; export the BVH again as UTF-8") from None
    except ValueError as error:
        raise ReangleError(f"{path}: not a valid BVH file ({error}); export it again") from None


def _parse_bvh(text: str) -> Bvh:
    header = _HEADER_PATTERN.match(text)
    if not header:
        raise ValueError("expected HIERARCHY, MOTION, Frames and Frame Time")
    tree, cursor = header["tree"], 0
    names: list[str] = []
    parents, offsets, channels, joint_stack = [], [], [], [-1]
    while cursor < len(tree):
        node = _NODE_PATTERN.match(tree, cursor)
        if not node or (joint_stack == [-1] and (names or not node["name"])):
            excerpt = tree[cursor : cursor + 30].splitlines()[0]
            raise ValueError(f"unexpected {excerpt!r} in the hierarchy")
        cursor = node.end()
        if node["offset"] is None:
            joint_stack.pop()
            continue
        parents.append(joint_stack[-1])
        names.append(node["name"] or f"end of {names[parents[-1]]}")
        offsets.append([float(number) for number in node["offset"].split()])
        channels.append((node["channels"] or "").lower().split())
        joint_stack.append(len(names) - 1)
    if joint_stack != [-1]:
        raise ValueError("unclosed brace in the hierarchy")

    rows = text[header.end() :].strip().splitlines()
    frame_count, frame_time = int(header["frames"]), float(header["step"])
    channel_count = sum(map(len, channels))
    if not rows or len(rows) < frame_count - 1:  # some exporters declare one extra frame
        raise ValueError(f"{len(rows)} motion rows, but the header declares {frame_count} frames")
    values = np.loadtxt(rows, ndmin=2)
    if values.shape[1] != channel_count:
        raise ValueError(f"{values.shape[1]} values per frame, expected {channel_count} channels")
    for label, array in (("channel value", values), ("OFFSET", offsets)):
        if not (magnitude := np.abs(array).max()) < 1e12:
            raise ValueError(f"{label} of magnitude {magnitude}, expected less than 1e12")
    if not 1e-4 < frame_time < 100:
        raise ValueError(f"Frame Time is {frame_time}, expected between 0.0001 and 100 seconds")
    return Bvh(names, parents, np.array(offsets), channels, values, 1 / frame_time)
