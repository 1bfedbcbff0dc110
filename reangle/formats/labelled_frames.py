"""An egocentric image with its DensePose labels and joints, in memory and on disk."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from jaxtyping import Float, UInt8

from reangle.errors import ReangleError
from reangle.formats.iuv import IUV, read_iuv, write_iuv
from reangle.io.images import read_rgba, write_png
from reangle.io.validation import ARCHIVE_ERRORS
from reangle.storage import write_atomically
from reangle.views import EgoFrame


@dataclass(frozen=True)
class LabelledFrame:
    """One sample of a `reangle generate fisheye` dataset. `joints` are in metres."""

    image: UInt8[np.ndarray, "h w 3"]
    iuv: IUV
    joints: Float[np.ndarray, "15 3"]

    def to_tensors(self) -> EgoFrame:
        """Convert to channels-first tensors. The image and UVs remain uint8."""
        parts = torch.from_numpy(self.iuv.parts)
        return {
            "image": torch.from_numpy(self.image).permute(2, 0, 1),
            "parts": parts,
            "uv": torch.from_numpy(self.iuv.uv),
            "labelled": parts > 0,
            "joints": torch.from_numpy(self.joints).float(),
        }

    def write(self, stem: Path) -> None:
        """Write the image, IUV, mask and joints. The `.npz` is last and marks completion."""
        write_png(stem.with_suffix(".png"), self.image)
        write_iuv(Path(f"{stem}_IUV.png"), self.iuv)
        write_png(Path(f"{stem}_mask.png"), (self.iuv.parts > 0) * np.uint8(255))
        with write_atomically(stem.with_suffix(".npz")) as temporary_path:
            np.savez(temporary_path, joints=self.joints)

    @staticmethod
    def read(stem: Path, chart: str) -> "LabelledFrame":
        """Read the sample at `stem`, whose IUV image must be in `chart`."""
        try:
            with np.load(stem.with_suffix(".npz")) as labels:
                joints = labels["joints"]
        except (KeyError, *ARCHIVE_ERRORS):
            raise ReangleError(
                f"{stem}.npz: missing or corrupt; delete it and rerun `reangle generate`"
            ) from None
        image = read_rgba(stem.with_suffix(".png"))[..., :3]
        return LabelledFrame(image, read_iuv(Path(f"{stem}_IUV.png"), chart), joints)
