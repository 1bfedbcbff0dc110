"""A view pair in its compact form, which is also how `reangle generate views` stores it."""

from dataclasses import dataclass
from pathlib import Path
from typing import cast

import numpy as np
import torch
from jaxtyping import Float, UInt8
from torch import Tensor

from reangle.errors import ReangleError
from reangle.io.images import read_rgba, write_png
from reangle.io.validation import ARCHIVE_ERRORS
from reangle.storage import Arrays, write_atomically
from reangle.views import ViewPair

TARGET_LABELS = ("target_depth", "flow", "visible")


@dataclass(frozen=True)
class PackedPair:
    """8-bit RGBA images with the mask in alpha, and the labels of `ViewPair` by name."""

    images: dict[str, UInt8[np.ndarray, "h w 4"]]  # "source", and "target" if there is one
    labels: Arrays

    def to_tensors(self) -> ViewPair:
        """Convert to float32 tensors, with channels-first images in [0, 1] and binary masks."""
        arrays = {name: np.asarray(label, np.float32) for name, label in self.labels.items()}
        tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
        for name, image in self.images.items():
            rgba = torch.from_numpy(image.transpose(2, 0, 1).copy())
            tensors[f"{name}_image"], tensors[f"{name}_mask"] = unpack_rgba(rgba)
        return cast(ViewPair, tensors)

    def write(self, stem: Path) -> None:
        """Write the images, then the labels, whose `.npz` marks the pair as complete."""
        for name, image in self.images.items():
            write_png(stem.with_name(f"{stem.name}_{name}.png"), image)
        with write_atomically(stem.with_suffix(".npz")) as temporary_path:
            np.savez_compressed(temporary_path, allow_pickle=False, **self.labels)

    @staticmethod
    def read(stem: Path, targets: bool) -> "PackedPair":
        """Read the pair at `stem`. Unless `targets`, skip the target image and `TARGET_LABELS`."""
        path = stem.with_suffix(".npz")
        try:
            with np.load(path) as file:
                labels = {key: file[key] for key in file if targets or key not in TARGET_LABELS}
        except ARCHIVE_ERRORS:
            raise ReangleError(
                f"{path}: missing or corrupt; delete it and run `reangle generate views` again"
            ) from None
        names = ("source", "target") if targets else ("source",)
        return PackedPair(
            {name: read_rgba(stem.with_name(f"{stem.name}_{name}.png")) for name in names}, labels
        )


def unpack_rgba(
    rgba: UInt8[Tensor, "*b 4 h w"],
) -> tuple[Float[Tensor, "*b 3 h w"], Float[Tensor, "*b 1 h w"]]:
    """Return the image in [0, 1] on black, and its mask: 1 where alpha exceeds 127, else 0."""
    colour, alpha = rgba.split(3, dim=-3)
    mask = (alpha > 127).float()
    return colour * (mask / 255), mask
