"""A reader of the first animation in a glTF 2.0 file, as node transforms at a constant rate."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Float
from scipy.interpolate import BPoly, make_interp_spline
from scipy.spatial.transform import Rotation, Slerp

from reangle.body.skeleton import compose_transforms
from reangle.formats.gltf import _compose_transforms, _compute_local_transform, _SceneReader
from reangle.formats.gltf_document import GltfDocument, Json
from reangle.formats.models import MAX_MODEL_BYTES
from reangle.io.validation import check_file_size, translate_read_errors

MAX_NODE_FRAMES = 5_000_000  # nodes times frames; each has a matrix of 128 bytes
TRANSFORM_PROPERTIES = ("translation", "rotation", "scale")


@dataclass(frozen=True)
class NodeAnimation:
    """The default scene's nodes, parents first, with world transforms in the file's units."""

    names: list[str]
    parents: list[int]
    humanoid_bones: dict[int, str]  # VRM's bone name, by node index
    rest_transforms: Float[np.ndarray, "n 4 4"]
    transforms: Float[np.ndarray, "t n 4 4"]


def read_gltf_animation(path: Path, fps: float) -> NodeAnimation | None:
    """Sample the first animation at `fps` frames per second. Return None if it moves no node."""
    with translate_read_errors(path, "a valid glTF 2 file"):
        check_file_size(path, MAX_MODEL_BYTES, "decimate it")
        try:
            return _sample_animation(GltfDocument(path), fps)
        except AttributeError as error:  # a JSON value of the wrong type
            raise ValueError(error) from None


def _sample_animation(document: GltfDocument, fps: float) -> NodeAnimation | None:
    scene, (animation, *_) = _SceneReader(document), document.json.get("animations") or [{}]
    samplers = {
        (target["node"], target["path"]): animation["samplers"][channel["sampler"]]
        for channel in animation.get("channels", [])
        if (target := channel["target"]).get("node") in scene.node_order
        and target["path"] in TRANSFORM_PROPERTIES
    }
    if not samplers:
        return None
    key_times = np.concatenate([document.read_accessor(s["input"]) for s in samplers.values()])
    frame_count = np.rint(float(np.ptp(key_times)) * fps) + 1
    if not frame_count * len(scene.parents) <= MAX_NODE_FRAMES:
        raise ValueError(
            f"its animation has {frame_count:.0f} frames of {len(scene.parents)} nodes, expected"
            f" a product of at most {MAX_NODE_FRAMES:,}"
        )
    times = key_times.min() + np.arange(int(frame_count)) / fps
    tracks: dict[int, Json] = defaultdict(dict)
    for (index, name), sampler in samplers.items():
        tracks[index][name] = _evaluate_sampler(document, sampler, times, name == "rotation")
    nodes = {index: document.json["nodes"][index] for index in scene.node_order}
    local_transforms = np.empty((len(times), len(nodes), 4, 4))
    for position, (index, node) in enumerate(nodes.items()):
        local_transforms[:, position] = (
            _compose_transforms(node | tracks[index])
            if index in tracks
            else _compute_local_transform(node)
        )
    if not np.isfinite(local_transforms).all():
        raise ValueError("its animation contains a non-finite value")
    return NodeAnimation(
        [str(node.get("name", f"node {index}")) for index, node in nodes.items()],
        scene.parents,
        scene.read_humanoid_bones(),
        scene.node_to_world,
        compose_transforms(local_transforms, scene.parents),
    )


def _evaluate_sampler(
    document: GltfDocument, sampler: Json, times: Float[np.ndarray, "t"], is_rotation: bool
) -> Float[np.ndarray, "t components"]:
    key_times = document.read_accessor(sampler["input"])[:, 0].astype(float)
    values = document.read_accessor(sampler["output"]).astype(float)
    times, interpolation = times.clip(key_times[0], key_times[-1]), sampler.get("interpolation")
    if interpolation == "CUBICSPLINE":  # each key has an in-tangent, a value and an out-tangent
        in_tangents, values, out_tangents = values[0::3], values[1::3], values[2::3]
        if len(key_times) > 1:
            start, end, thirds = values[:-1], values[1:], np.diff(key_times)[:, None] / 3
            inner_points = start + thirds * out_tangents[:-1], end - thirds * in_tangents[1:]
            return BPoly(np.array([start, *inner_points, end]), key_times)(times)
    if interpolation == "STEP" or len(key_times) == 1:
        # The tolerance covers the rounding of float32 key times.
        return values[np.searchsorted(key_times, times + 1e-4) - 1]
    if is_rotation:
        return Slerp(key_times, Rotation.from_quat(values))(times).as_quat()
    return make_interp_spline(key_times, values, k=1)(times)
