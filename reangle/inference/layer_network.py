"""The complete tensor computation of `turn`, which runs in PyTorch or is exported to ONNX."""

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float, Float32, UInt8
from torch import Tensor, nn

from reangle.formats.view_pairs import unpack_rgba
from reangle.methods.surround import TYPICAL_CAMERA, SurroundNet
from reangle.methods.surround_joints import decode_joints
from reangle.networks.joint_head import get_cell_centres
from reangle.storage import Arrays
from reangle.views import ViewPair

FIELD_OF_VIEW_RANGE = 0.1, 1.3  # the crop's width over the focal length
MAX_TILT_SINE = 0.65  # the sine of the greatest pitch or roll
# Cropping a photo leaves its EXIF focal length stale, so one this far from the estimate is ignored.
MAX_EXIF_FOCAL_RATIO = 2.0


class TorchLayerNetwork(nn.Module):
    """A `LayerNetwork` that runs any `SurroundNet`, on the device of its weights."""

    def __init__(self, model: SurroundNet) -> None:
        super().__init__()
        self.model, self.size = model, model.config.size

    @torch.inference_mode()
    def predict_arrays(
        self, image: UInt8[np.ndarray, "b s s 4"], exif_focal: Float32[np.ndarray, " b"]
    ) -> Arrays:
        """Call `forward` with arrays."""
        device = self.model.typical_camera.device
        outputs = self(*(torch.tensor(array, device=device) for array in (image, exif_focal)))
        return {name: tensor.numpy(force=True) for name, tensor in outputs.items()}

    def forward(
        self, image: UInt8[Tensor, "b s s 4"], exif_focal: Float[Tensor, " b"]
    ) -> dict[str, Tensor]:
        """Return the fields of `LayerPrediction`. `exif_focal` is in crop widths, or 0."""
        colour, mask = unpack_rgba(image.permute(0, 3, 1, 2).contiguous())
        batch: ViewPair = {"source_image": colour, "source_mask": mask}
        output = self.model.predict_output(batch)
        batch |= _decode_camera(output.camera, exif_focal, self.size)
        depth, base, gain = self.model.compute_layer_tensors(output, batch)
        outputs = {"depth": depth, "base": base, "gain": gain}
        outputs |= {name: batch[name] for name in ("intrinsics", "distance", "up")}
        if output.joints is not None:
            outputs["joints"] = decode_joints(output.joints, batch)
            outputs["joints_in_frame"] = output.joints.in_frame_logits.sigmoid()
            outputs["joint_spreads"] = _compute_spreads(output.joints.log_heatmaps.exp())
        return outputs


def _decode_camera(
    camera: Float[Tensor, "b parameters"], exif_focal: Float[Tensor, " b"], size: int
) -> ViewPair:
    """Invert `encode_camera`, within plausible ranges. A camera without a tilt is level."""
    padded = F.pad(camera, (0, len(TYPICAL_CAMERA) - camera.shape[1]))
    field_of_view, centre_offset_y, log_width = padded[:, :3].unbind(1)
    focal = 1 / field_of_view.clamp(*FIELD_OF_VIEW_RANGE)
    is_plausible = torch.maximum(exif_focal / focal, focal / exif_focal) < MAX_EXIF_FOCAL_RATIO
    focal = torch.where(is_plausible, exif_focal, focal)
    up_x, up_z = padded[:, 3:].clamp(-MAX_TILT_SINE, MAX_TILT_SINE).unbind(1)
    zero, focal_px = torch.zeros_like(focal), focal * size
    rows = (
        (focal_px, zero, zero + (size - 1) / 2),
        (zero, focal_px, (centre_offset_y + 0.5) * size),
        (zero, zero, zero + 1),
    )
    return {
        "intrinsics": torch.stack([torch.stack(row, 1) for row in rows], 1),
        "distance": focal * log_width.exp(),
        "up": torch.stack([up_x, -(1 - up_x**2 - up_z**2).sqrt(), up_z], 1),
    }


def _compute_spreads(heatmaps: Float[Tensor, "b j h w"]) -> Float[Tensor, "b j"]:
    """Return each heatmap's root mean square distance from its mean, in heatmap widths."""
    centres, marginals = get_cell_centres(heatmaps), torch.stack([heatmaps.sum(2), heatmaps.sum(3)])
    deviations = centres - (marginals @ centres)[..., None]
    return (marginals * deviations**2).sum((0, 3)).sqrt()
