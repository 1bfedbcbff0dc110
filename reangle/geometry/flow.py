"""The parameter-free layers between the depth net and the flow net (Zhu et al., sections 3.1-3.2).

Flow is an (x, y) offset in pixels. No matrix product is used, so that neither autocast nor TF32
can lower the precision.
"""

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from reangle.geometry.masks import fill_outside_mask, select_indices


def build_pixel_grid(reference: Float[Tensor, "*b h w"]) -> Float[Tensor, "2 h w"]:
    """Return the (x, y) of each pixel of `reference`, on its device."""
    rows, columns = (torch.arange(n, device=reference.device).float() for n in reference.shape[-2:])
    return torch.stack(torch.meshgrid(columns, rows, indexing="xy"))


def split_intrinsics(
    intrinsics: Float[Tensor, "*b 3 3"],
) -> tuple[Float[Tensor, "*b 2"], Float[Tensor, "*b 2"]]:
    """Return the focal lengths (fx, fy) and the principal point (cx, cy), in pixels."""
    return intrinsics.diagonal(dim1=-2, dim2=-1)[..., :2], intrinsics[..., :2, 2]


def project_depth(
    depth: Float[Tensor, "b 1 h w"],
    intrinsics: Float[Tensor, "b 3 3"],
    transform: Float[Tensor, "b 4 4"],
) -> tuple[Float[Tensor, "b 2 h w"], Float[Tensor, "b 1 h w"]]:
    """Return each source pixel's forward flow in pixels, and its z in the target camera.

    This is the projection layer (equations 1-3). `depth` is z in the source camera, `transform`
    maps source to target coordinates, and both cameras have the same `intrinsics`.
    """
    grid = build_pixel_grid(depth)
    focal, centre = (pair[..., None, None] for pair in split_intrinsics(intrinsics))
    x, y = ((grid - centre) / focal * depth).split(1, dim=1)
    x_axis, y_axis, z_axis, origin = transform[:, :3, :, None, None].unbind(2)
    points = x_axis * x + y_axis * y + z_axis * depth + origin
    z = points[:, 2:].clamp(min=1e-3)
    return points[:, :2] / z * focal + centre - grid, z


@torch.no_grad()
def forward_to_backward(
    flow: Float[Tensor, "b 2 h w"],
    target_depth: Float[Tensor, "b 1 h w"],
    mask: Float[Tensor, "b 1 h w"],
) -> tuple[Float[Tensor, "b 2 h w"], Float[Tensor, "b 1 h w"]]:
    """Convert forward `flow` to backward flow, and return it with each target pixel's coverage.

    Each source pixel in `mask` is splatted to the four target pixels around its projection, and a
    z-buffer keeps the smallest `target_depth`. Coverage is the sum of the bilinear weights: 1 where
    the surface keeps its area, less where it stretches or ends, and 0 where the flow is undefined.
    """
    batch_size, _, height, width = flow.shape
    discard_index = batch_size * height * width  # one past the end, for out-of-frame splats
    batch_index, rows, columns = select_indices(mask[:, 0])
    is_source = mask[batch_index, 0, rows, columns] != 0
    offsets = torch.where(is_source[:, None], flow[batch_index, :, rows, columns], 0)
    projected = offsets + torch.stack([columns, rows], dim=1)
    corners = projected.floor() + projected.new_tensor([[[0, 0]], [[1, 0]], [[0, 1]], [[1, 1]]])
    weights = (1 - (corners - projected).abs()).prod(dim=-1)
    x, y = corners.long().unbind(-1)
    valid = (x >= 0) & (x < width) & (y >= 0) & (y < height) & (weights > 0) & is_source
    indices = torch.where(valid, (batch_index * height + y) * width + x, discard_index).flatten()

    # Positive floats sort as their bits do, so an integer minimum of (depth, index) is a z-test.
    source_count = len(batch_index)
    depth_bits = target_depth[batch_index, 0, rows, columns].view(torch.int32).long()
    keys = depth_bits << 32 | torch.arange(source_count, device=flow.device)
    nearest = keys.new_full((discard_index + 1,), 0x7FFFFFFF << 32 | source_count)
    nearest.scatter_reduce_(0, indices, keys.repeat(4), "amin")
    backward = F.pad(-offsets, (0, 0, 0, 1))[nearest[:-1] & 0xFFFFFFFF]
    coverage = flow.new_zeros(discard_index + 1).index_add_(0, indices, weights.flatten())[:-1]
    return (
        backward.view(batch_size, height, width, 2).permute(0, 3, 1, 2),
        coverage.view(batch_size, 1, height, width),
    )


def fill_flow(
    flow: Float[Tensor, "b 2 h w"], valid_mask: Float[Tensor, "b 1 h w"]
) -> Float[Tensor, "b 2 h w"]:
    """Fill backward `flow` outside `valid_mask`, so pixels sample their neighbours' source x."""
    columns = build_pixel_grid(flow) * flow.new_tensor([[[1]], [[0]]])
    return fill_outside_mask(flow + columns, valid_mask) - columns


def warp_image(
    image: Float[Tensor, "b c source_h source_w"],
    flow: Float[Tensor, "b 2 h w"],
    mode: str = "bilinear",
) -> Float[Tensor, "b c h w"]:
    """Sample `image` at each pixel plus its backward `flow`, clamping at the border."""
    size = flow.new_tensor(image.shape[:1:-1])[:, None, None]
    grid = (2 * (build_pixel_grid(flow) + flow) + 1) / size - 1
    return F.grid_sample(image, grid.permute(0, 2, 3, 1), mode, "border", align_corners=False)
