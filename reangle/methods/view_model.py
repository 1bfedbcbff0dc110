"""The interface of single-image methods, and their shared network inputs."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn

from reangle.geometry.flow import warp_image
from reangle.geometry.masks import fill_outside_mask
from reangle.views import Prediction, ViewPair

VIEW_ENCODING_SIZE = 4


class ViewModel(nn.Module):
    """A model whose `forward` predicts a batch's target view, at `config.size` pixels."""

    config: Any

    def predict_views(
        self, source: ViewPair, transforms: Iterable[Float[Tensor, "b 4 4"]]
    ) -> Iterator[Prediction]:
        """Yield a prediction for each source-to-target transform in `transforms`."""
        for transform in transforms:
            yield self({**source, "transform": transform})


def compute_frame_width(batch: ViewPair) -> Float[Tensor, "b 1 1 1"]:
    """Return the image's width in metres at the rotation axis.

    A single image determines depth only relative to this length.
    """
    size = batch["source_mask"].shape[-1]
    return (batch["distance"] * size / batch["intrinsics"][:, 0, 0]).view(-1, 1, 1, 1)


def get_flow_scale(image: Tensor) -> float:
    """Return the flow in pixels that corresponds to a network input or output of 1."""
    return image.shape[-1] / 16


def encode_view(batch: ViewPair) -> Float[Tensor, "b 4"]:
    """Return the rotation's sine and cosine, the field of view and the horizon's height."""
    intrinsics = batch["intrinsics"] / batch["source_mask"].shape[-1]
    rotation_row = batch["transform"][:, 0]
    return torch.stack(
        [
            rotation_row[:, 2],
            rotation_row[:, 0],
            1 / intrinsics[:, 0, 0],
            intrinsics[:, 1, 2] - 0.5,
        ],
        dim=1,
    )


def encode_view_planes(batch: ViewPair) -> Float[Tensor, "b 4 h w"]:
    """Broadcast `encode_view` to the source's image size."""
    return encode_view(batch)[..., None, None].expand(-1, -1, *batch["source_mask"].shape[2:])


def concat_channels_last(*planes: Tensor) -> Tensor:
    """Concatenate `planes` by channel in channels-last layout, the fastest for convolutions."""
    return torch.cat([plane.movedim(1, 3) for plane in planes], 3).movedim(3, 1)


def warp_source(batch: ViewPair, flow: Float[Tensor, "b 2 h w"]) -> Float[Tensor, "b 3 h w"]:
    """Sample the source image at a backward `flow` in pixels.

    The background is inpainted first, so samples just outside the mask are not black.
    """
    return warp_image(fill_outside_mask(batch["source_image"], batch["source_mask"]), flow)
