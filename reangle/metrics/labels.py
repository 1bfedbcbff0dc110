"""Readable names of the metrics, for tables and figures."""

_LABELS = {
    "mse": "MSE",
    "mse_person": "Person MSE",
    "ssim": "SSIM",
    "psnr": "PSNR",
    "l1": "L1",
    "lpips_vgg": "LPIPS (VGG)",
    "lpips_alex": "LPIPS (AlexNet)",
    "lpips_squeeze": "LPIPS (SqueezeNet)",
    "flow_mse": "Flow MSE",
    "flow_delta_1.25": "Flow δ1.25",
    "flow_ncc": "Flow NCC",
    "iou": "IoU",
    "body_iou": "Body IoU",
    "part_iou": "Part IoU",
    "depth_l1_mm": "Depth L1 (mm)",
    "surface_error_cm": "Surface error (cm)",
    "mpjpe_mm": "MPJPE (mm)",
    "pa_mpjpe_mm": "PA-MPJPE (mm)",
}
_PROTOCOL_LABELS = {"": "", "_given_pose": ", given pose", "_end_to_end": ", end to end"}
_PROTOCOL_METRIC_LABELS = {
    name + suffix: label + protocol
    for name, label in _LABELS.items()
    for suffix, protocol in _PROTOCOL_LABELS.items()
}


def get_metric_label(name: str) -> str:
    """Return the label of the metric `name`, which is `name` itself for a user's metric."""
    return _PROTOCOL_METRIC_LABELS.get(name, name)
