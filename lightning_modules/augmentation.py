"""On-device augmentation of replayed samples, with their labels transformed consistently."""

from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor

from reangle.body.mo2cap2 import MO2CAP2_MIRROR_INDICES
from reangle.body.skeleton import JOINT_MIRROR_INDICES
from reangle.io.pixels import quantize_tensor
from reangle.views import EgoFrame, ViewPair

ROLL_STD_RAD = 0.1  # of a replayed frame's rotation about the optical axis


def augment_frames(batch: EgoFrame) -> EgoFrame:
    """Apply a random roll and colour jitter. With joints, also mirror two fifths of the frames."""
    image = batch["image"]
    if "joints" in batch:
        batch = mirror_frames(batch, 2 * len(image) // 5)
    rotated = rotate_frames(batch, ROLL_STD_RAD * torch.randn(len(image), device=image.device))
    rotated["image"] = quantize_tensor(apply_colour_jitter(rotated["image"] / 255))
    return rotated


def augment_pairs(batch: ViewPair) -> ViewPair:
    """Apply colour jitter to each pair, and mirror the whole batch with probability 0.5."""
    augmented = cast(
        dict[str, Tensor], mirror_batch(batch) if torch.rand(()) < 0.5 else batch.copy()
    )
    views = [view for view in ("source", "target") if f"{view}_image" in augmented]
    images = apply_colour_jitter(torch.cat([augmented[f"{view}_image"] for view in views], dim=3))
    for view, image in zip(views, images.chunk(len(views), dim=3), strict=True):
        augmented[f"{view}_image"] = image * augmented[f"{view}_mask"]
    return cast(ViewPair, augmented)


def mirror_batch(batch: ViewPair) -> ViewPair:
    """Flip the images horizontally, and reflect the cameras, flow and joints to match."""
    tensors = cast(dict[str, Tensor], batch)
    flipped = {
        name: value.flip(3) if value.ndim == 4 else value.clone() for name, value in tensors.items()
    }
    flipped["intrinsics"][:, 0, 2] = (
        batch["source_mask"].shape[3] - 1 - batch["intrinsics"][:, 0, 2]
    )
    flipped["transform"][:, 0] *= -1
    flipped["transform"][:, :, 0] *= -1
    if "up" in flipped:
        flipped["up"][:, 0] *= -1
    if "joints" in flipped:
        for name in ("joints", "joints_in_frame"):
            flipped[name] = flipped[name][:, JOINT_MIRROR_INDICES]
        flipped["joints"][..., 0] *= -1
    if "flow" in flipped:
        flipped["flow"][:, 0] *= -1
    return cast(ViewPair, flipped)


def mirror_frames(batch: EgoFrame, count: int) -> EgoFrame:
    """Mirror the first `count` frames, with their masks and joints, and mark their IUV invalid."""
    tensors = {name: value.clone() for name, value in cast(dict[str, Tensor], batch).items()}
    for name in ("image", "parts"):
        tensors[name][:count] = tensors[name][:count].flip(-1)
    tensors["labelled"][:count] = False
    tensors["joints"][:count] = tensors["joints"][:count, MO2CAP2_MIRROR_INDICES]
    tensors["joints"][:count, :, 0] *= -1
    return cast(EgoFrame, tensors)


def rotate_frames(batch: EgoFrame, angles: Tensor) -> EgoFrame:
    """Rotate the images, labels and joints about the optical axis by `angles` in radians."""
    sin, cos = angles.sin(), angles.cos()
    rotation = torch.stack([cos, -sin, sin, cos], 1).view(-1, 2, 2)
    grid = F.affine_grid(F.pad(rotation, (0, 1)), list(batch["image"].shape), align_corners=False)
    image = F.grid_sample(batch["image"].float(), grid, align_corners=False)
    labels = torch.cat([batch["parts"][:, None], batch["labelled"][:, None], batch["uv"]], 1)
    labels = F.grid_sample(labels.float(), grid, "nearest", align_corners=False).byte()
    rotated = batch.copy()
    rotated["image"], rotated["uv"] = image.round().byte(), labels[:, 2:]
    rotated["parts"], rotated["labelled"] = labels[:, 0], labels[:, 1] > 0
    if "joints" in batch:
        rotated["joints"] = torch.cat(
            [batch["joints"][..., :2] @ rotation, batch["joints"][..., 2:]], 2
        )
    return rotated


def apply_colour_jitter(images: Tensor) -> Tensor:
    """Randomise the exposure, hue, gamma, local gain and noise of `images` in [0, 1]."""

    def sample_normal(*shape: int) -> Tensor:
        return torch.randn(len(images), *shape, device=images.device)

    def sample_noise_field(grid_size: int) -> Tensor:
        return F.interpolate(
            sample_normal(1, grid_size, grid_size), images.shape[2:], mode="bilinear"
        )

    mixing = 0.12 * sample_normal(3, 3)
    mixing += torch.eye(3, device=images.device) - 0.7 * mixing.mean(2, keepdim=True)
    colours = (mixing @ images.flatten(2)).view(images.shape).clamp(min=0)
    log_gain = 0.15 * (sample_normal(1, 1, 1) + sample_noise_field(5))
    log_gain += 0.07 * sample_normal(1, 1, 1) * sample_noise_field(images.shape[2] // 3)
    colours = (colours * log_gain.exp()) ** (0.15 * sample_normal(1, 1, 1)).exp()
    colours += 0.008 * sample_normal(1, 1, 1) * torch.randn_like(colours)
    return colours.clamp(0, 1)
