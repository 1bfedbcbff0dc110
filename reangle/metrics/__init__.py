"""Metrics, one value for each sample. docs/reference/metrics.md defines them."""

HIGHER_IS_BETTER_TOKENS = (
    *("ssim", "psnr", "iou", "delta", "ncc"),
    *("accuracy", "acc", "auc", "auroc", "dice", "f1", "precision", "recall"),  # in users' modules
)


def is_higher_better(name: str) -> bool:
    """Return whether the metric `name` has a token in `HIGHER_IS_BETTER_TOKENS`."""
    return any(token in HIGHER_IS_BETTER_TOKENS for token in name.rpartition("/")[2].split("_"))
