"""Avatar metrics under each evaluation protocol that the data supports."""

from jaxtyping import Float
from torch import Tensor

from reangle.metrics import images
from reangle.metrics.images import Scores
from reangle.views import AvatarView

GIVEN_POSE, END_TO_END = "given_pose", "end_to_end"

AvatarPredictions = dict[str, Float[Tensor, "b 4 h w"]]  # premultiplied RGBA, by protocol


def build_protocol_batches(batch: AvatarView) -> dict[str, AvatarView]:
    """Return a batch per protocol: with the captured pose, and with any estimated pose."""
    if "estimated_parts" not in batch:
        return {GIVEN_POSE: batch}
    parts, uv = batch["estimated_parts"], batch["estimated_uv"]
    estimated: AvatarView = {**batch, "parts": parts, "uv": uv, "body_parts": parts, "body_uv": uv}
    estimated["normals"] = batch["estimated_normals"]
    return {GIVEN_POSE: batch, END_TO_END: estimated}


def score_avatars(batch: AvatarView, avatars: AvatarPredictions) -> dict[str, Scores]:
    """Return each sample's SSIM, PSNR, L1 and IoU, under the keys `METRIC_PROTOCOL`."""
    target, scores = batch["image"] / 255, {}
    for protocol, avatar in avatars.items():
        for metric in (images.ssim, images.psnr, images.l1):
            scores[f"{metric.__name__}_{protocol}"] = metric(avatar[:, :3], target)
        scores[f"iou_{protocol}"] = images.iou(avatar[:, 3:], batch["mask"] / 255)
    return scores
