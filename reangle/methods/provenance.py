"""An avatar's training provenance, stored in its state dict."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn


class TrainingProvenance(nn.Module):
    """An avatar's ego network and training cameras. Format-1 avatars have neither.

    The entries are optional and vary in length, so they are not buffers. That also keeps them on
    the CPU and out of DDP's broadcasts.
    """

    def __init__(self) -> None:
        super().__init__()
        self.ego_weights: bytes | None = None  # the ego network's complete model file
        self.camera_positions: Float[np.ndarray, "n 3"] | None = None  # metres, world frame

    @property
    def is_recorded(self) -> bool:
        return self.camera_positions is not None

    def record_training(
        self, ego_weights: bytes | None, camera_positions: Float[np.ndarray, "n 3"]
    ) -> None:
        """Set the ego network, and add `camera_positions` to those of any earlier training."""
        if self.camera_positions is not None:
            camera_positions = np.concatenate([self.camera_positions, camera_positions])
        self.ego_weights = ego_weights
        self.camera_positions = np.unique(camera_positions.astype(np.float32), axis=0)

    def load_entries(self, state: Mapping[str, Tensor], prefix: str) -> None:
        """Read this module's entries, whose keys start with `prefix`, from a larger state dict."""
        weights, positions = state.get(f"{prefix}ego_weights"), state.get(f"{prefix}cameras")
        self.ego_weights = None if weights is None else weights.numpy(force=True).tobytes()
        self.camera_positions = (
            None if positions is None else positions.reshape(-1, 3).numpy(force=True)
        )

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, *_: Any) -> None:
        # Both are flat, because `save_model` may lower the precision of matrices.
        if self.ego_weights is not None:
            content = bytearray(self.ego_weights)
            destination[f"{prefix}ego_weights"] = torch.frombuffer(content, dtype=torch.uint8)
        if self.camera_positions is not None:
            destination[f"{prefix}cameras"] = torch.tensor(self.camera_positions.ravel())

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *_: Any) -> None:
        self.load_entries(state_dict, prefix)
