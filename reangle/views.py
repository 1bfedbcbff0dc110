"""Sample and prediction types of every method. A batch adds a leading axis to every tensor."""

from typing import TypedDict, cast

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float, Int, Int8, UInt8
from torch import Tensor


class ViewPair(TypedDict, total=False):
    """A source view and a target view of one subject, with the same intrinsics.

    Images have a black background, masks are 0 or 1, and depth is z in metres, 0 where it is
    unknown. Samples for the depth stage have no target view, and those for inference no labels.
    """

    index: Int[Tensor, "*b"]
    source_image: Float[Tensor, "*b 3 h w"]
    source_mask: Float[Tensor, "*b 1 h w"]
    source_depth: Float[Tensor, "*b 1 h w"]
    hidden_depth: Float[Tensor, "*b 3 h w"]  # of the source: see `rendering.depth_peeling`
    intrinsics: Float[Tensor, "*b 3 3"]
    distance: Float[Tensor, "*b"]  # horizontal, from the camera to the axis that it orbits
    up: Float[Tensor, "*b 3"]  # the unit vertical in the source's frame; absent for a level camera
    joints: Float[Tensor, "*b 24 3"]  # the Body's, in metres, in the source's frame
    joints_in_frame: Float[Tensor, "*b 24"]
    has_hidden_colour: Float[Tensor, "*b"]  # 0 for a subject of `data.shape_only`
    transform: Float[Tensor, "*b 4 4"]  # from the source camera's frame to the target's
    target_image: Float[Tensor, "*b 3 h w"]
    target_mask: Float[Tensor, "*b 1 h w"]
    target_depth: Float[Tensor, "*b 1 h w"]
    flow: Float[Tensor, "*b 2 h w"]  # backward: the offset from a target pixel to its source
    visible: Float[Tensor, "*b 1 h w"]  # target pixels whose surface is visible in the source


class Prediction(TypedDict, total=False):
    """The outputs of a single-photo method, which is scored only on the keys that it sets."""

    image: Float[Tensor, "b 3 h w"]  # the target view, on black
    mask: Float[Tensor, "b 1 h w"]  # the target's silhouette, 0 or 1
    flow: Float[Tensor, "b 2 h w"]
    depth: Float[Tensor, "b 1 h w"]  # of the source view
    joints: Float[Tensor, "b 24 3"]


class EgoFrame(TypedDict, total=False):
    """An egocentric image and its labels, kept as uint8 until they are on the device.

    Third-person views, for Ego-DPNet's first stage, have the same keys except `joints`.
    """

    index: Int[Tensor, "*b"]
    image: UInt8[Tensor, "*b 3 h w"]
    parts: UInt8[Tensor, "*b h w"]  # 0 is background
    uv: UInt8[Tensor, "*b 2 h w"]  # 255 is 1, as in an IUV image
    labelled: Bool[Tensor, "*b h w"]  # foreground pixels that have ground-truth `parts` and `uv`
    joints: Float[Tensor, "*b 15 3"]  # Mo2Cap2's, in metres, in the camera's frame


class EgoPrediction(TypedDict, total=False):
    """The outputs of an egocentric method, with `parts` and `joints` as in `EgoFrame`."""

    parts: UInt8[Tensor, "b h w"]
    uv: Float[Tensor, "b 2 h w"]  # from 0 to 1
    joints: Float[Tensor, "b 15 3"]


class AvatarView(TypedDict, total=False):
    """One external camera's frame, with the simultaneous frame of the cap camera.

    Images are kept as uint8 until they are on the device. In a `uv`, 255 is 1. Part 0 is
    background.
    """

    index: Int[Tensor, "*b"]
    image: UInt8[Tensor, "*b 3 h w"]  # premultiplied by `mask`
    mask: UInt8[Tensor, "*b 1 h w"]  # fractional at the silhouette
    parts: UInt8[Tensor, "*b h w"]  # the target pose, from the capture
    uv: UInt8[Tensor, "*b 2 h w"]
    normals: Int8[Tensor, "*b 3 h w"]  # of the fitted Body, if any, in the camera's axes; 127 is 1
    # In pixels: the person's right eye, left eye, nose, and right and left corner of the mouth.
    face: Float[Tensor, "*b 5 2"]
    face_visible: Bool[Tensor, "*b"]

    # With an ego stream: its frame remapped to the model's lens, and Ego-DPNet's labels for it.
    ego_image: UInt8[Tensor, "*b 3 ego_size ego_size"]
    ego_parts: UInt8[Tensor, "*b ego_size ego_size"]
    ego_uv: UInt8[Tensor, "*b 2 ego_size ego_size"]
    ego_memory: UInt8[Tensor, "*b 4 24 s s"]  # colour and confidence, accumulated up to this frame
    # Only if `parts` is in another chart than `ego_parts`: the fitted Body, in the ego chart.
    body_parts: UInt8[Tensor, "*b h w"]
    body_uv: UInt8[Tensor, "*b 2 h w"]
    # Test samples, given a head track: the target pose estimated from the ego frame alone.
    estimated_parts: UInt8[Tensor, "*b h w"]
    estimated_uv: UInt8[Tensor, "*b 2 h w"]
    estimated_normals: Int8[Tensor, "*b 3 h w"]


def add_batch_axis(sample: ViewPair, device: torch.device | str = "cpu") -> ViewPair:
    """Return `sample` as a batch of one on `device`."""
    tensors = cast(dict[str, Tensor], sample)
    return cast(ViewPair, {name: value[None].to(device) for name, value in tensors.items()})


def resize_source_view(batch: ViewPair, size: int) -> ViewPair:
    """Resize the source view to `size` pixels. Depth uses nearest-neighbour sampling."""
    scale = size / batch["source_mask"].shape[-1]
    if scale == 1:
        return batch
    image, coverage = (
        F.interpolate(channels, size, mode="bilinear", antialias=True)
        for channels in (batch["source_image"], batch["source_mask"])
    )
    mask = (coverage > 0.5).float()
    intrinsics = batch["intrinsics"].clone()
    intrinsics[:, :2] *= scale
    intrinsics[:, :2, 2] += (scale - 1) / 2
    return {
        **batch,
        "source_image": image / coverage.clamp(min=0.5) * mask,
        "source_mask": mask,
        "source_depth": F.interpolate(batch["source_depth"], size, mode="nearest-exact") * mask,
        "intrinsics": intrinsics,
    }
