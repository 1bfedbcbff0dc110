"""Joint coordinates from a feature map, by soft-argmax (Sun et al., 2018)."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

HIDDEN_CHANNELS = 256
UPSAMPLING_FACTOR = 4  # heatmap cells across one cell of the input


class JointOutput(NamedTuple):
    """Each joint's coordinates, its logit of being inside the image, and its log heatmap."""

    coordinates: Float[Tensor, "b j 3"]  # x and y in heatmap widths, and a relative depth
    in_frame_logits: Float[Tensor, "b j"]
    log_heatmaps: Float[Tensor, "b j h w"]


class JointHead(nn.Module):
    """Predicts a heatmap and a depth map for each joint, and takes their expectations."""

    def __init__(self, input_channels: int, joint_count: int) -> None:
        super().__init__()
        self.hidden = nn.Conv2d(input_channels, HIDDEN_CHANNELS, 3, padding=1)
        self.maps = nn.Conv2d(HIDDEN_CHANNELS, 2 * joint_count * UPSAMPLING_FACTOR**2, 1)
        self.in_frame = nn.Linear(HIDDEN_CHANNELS, joint_count)
        for parameter in self.maps.parameters():
            nn.init.zeros_(parameter)

    def forward(self, features: Float[Tensor, "b c h w"]) -> JointOutput:
        hidden = F.gelu(self.hidden(features))
        maps = F.pixel_shuffle(self.maps(hidden), UPSAMPLING_FACTOR).contiguous().float()
        logits, depth = maps.chunk(2, 1)
        log_heatmaps = logits.flatten(2).log_softmax(2).view_as(logits)
        heatmaps = log_heatmaps.exp()
        centres = get_cell_centres(heatmaps)
        x, y = ((heatmaps.sum(axis) * centres).sum(2) for axis in (2, 3))
        coordinates = torch.stack([x, y, (heatmaps * depth).sum((2, 3))], 2)
        return JointOutput(coordinates, self.in_frame(hidden.mean((2, 3))).float(), log_heatmaps)


def get_cell_centres(heatmaps: Float[Tensor, "b j size size"]) -> Float[Tensor, " size"]:
    """Return the centre of each row or column, from 0 to 1 across the heatmap."""
    size = heatmaps.shape[3]
    return (torch.arange(size, device=heatmaps.device) + 0.5) / size
