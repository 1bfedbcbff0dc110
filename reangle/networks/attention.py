"""Self-attention over a coarse feature map."""

import math
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn

ATTENTION_HEAD_WIDTH = 32


class GridAttention(nn.Module):
    """Global self-attention over a square feature map, which relates limbs to the whole body."""

    def __init__(self, width: int, grid_size: int, layer_count: int) -> None:
        super().__init__()
        self.places = nn.Parameter(0.2 * torch.randn(grid_size * grid_size, width))
        head_count = max(width // ATTENTION_HEAD_WIDTH, 1)
        self.layers = nn.Sequential()
        for _ in range(layer_count):
            layer = nn.TransformerEncoderLayer(
                width, head_count, 3 * width, dropout=0.0, batch_first=True, norm_first=True
            )
            nn.init.zeros_(layer.self_attn.out_proj.weight)  # so that it starts as the identity
            nn.init.zeros_(layer.linear2.weight)
            self.layers.append(layer)
        self.register_load_state_dict_pre_hook(_resample_positions)

    def forward(self, features: Float[Tensor, "b c h w"]) -> Float[Tensor, "b c h w"]:
        tokens = self.layers(features.flatten(2).mT + self.places)
        return tokens.mT.unflatten(2, features.shape[2:])


def _resample_positions(
    module: GridAttention, state: dict[str, Tensor], prefix: str, *_: Any
) -> None:
    """Resample a stored position embedding that was trained at another image size."""
    stored = state.get(f"{prefix}places")
    if stored is not None and len(stored) != len(module.places):
        from timm.layers import resample_abs_pos_embed  # slow to import

        size = [math.isqrt(len(module.places))] * 2
        (resampled,) = resample_abs_pos_embed(stored[None].float(), size, num_prefix_tokens=0)
        state[f"{prefix}places"] = resampled
