"""A small generator that warps, relights and mattes a rendering of the textured body."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

_INITIAL_ALPHA_LOGIT = 6.0  # positive inside the silhouette, negative outside
_FLOW_SCALE_HALF_FRAMES = 0.03  # displacement per unit of predicted flow
_DILATION_GRID_SIZE = 48  # cells across the image; colours are dilated by one cell


class LightGenerator(nn.Module):
    """A U-Net from half resolution down, and two thin layers at full resolution.

    Clothes and hair extend beyond the body mesh, so the U-Net predicts a flow that warps the
    texture to the true silhouette; regressing those colours would blur them. There are no
    normalisation layers, since they would discard the brightness in the ego texture.
    """

    def __init__(self, input_channels: int, widths: Sequence[int], warp: bool) -> None:
        """`widths` are the channel counts at full resolution and at each downsampling stage."""
        super().__init__()
        width, *widths = widths
        self.embed = nn.Conv2d(input_channels, width, 1)
        self.down = nn.ModuleList(
            nn.Sequential(_build_conv_layer(fine, coarse, 2), _ResidualBlock(coarse))
            for fine, coarse in pairwise([width, *widths])
        )
        self.narrow = nn.ModuleList(nn.Conv2d(*pair, 1) for pair in pairwise(reversed(widths)))
        self.up = nn.ModuleList(map(_ResidualBlock, reversed(widths[:-1])))
        self.flow = _initialise_near_zero(nn.Conv2d(widths[0], 2, 3, padding=1)) if warp else None
        self.detail = nn.Conv2d(widths[0], 4 * width, 1)
        self.finish = _build_conv_layer(width, width)
        self.out = _initialise_near_zero(nn.Conv2d(width, 5, 3, padding=1))

    def forward(
        self, features: Float[Tensor, "b input_channels h w"]
    ) -> tuple[Float[Tensor, "b 3 h w"], Float[Tensor, "b 1 h w"]]:
        """Return colour in [-1, 1] and alpha logits.

        The first channel of `features` is the silhouette, and the last three are colour.
        """
        size, silhouette = features.shape[2:], features[:, :1]
        embedded = self.embed(features.contiguous(memory_format=torch.channels_last))
        context = self._compute_context_features(embedded)
        surface = torch.cat([silhouette, _dilate_colour(features[:, -3:], silhouette)], 1)
        if self.flow is not None:
            flow = F.interpolate(self.flow(context).float(), size, mode="bilinear")
            grid = _build_sampling_grid(size[0], size[1], flow.device)
            grid = grid + _FLOW_SCALE_HALF_FRAMES * flow.permute(0, 2, 3, 1)
            stacked = torch.cat([surface, embedded.float()], 1)
            stacked = F.grid_sample(stacked, grid, padding_mode="border", align_corners=False)
            surface, embedded = stacked[:, :4], stacked[:, 4:]
        detail = F.pixel_shuffle(self.detail(context), 2)[..., : size[0], : size[1]]
        residual, gain, alpha = self.out(self.finish(detail + embedded)).float().split([3, 1, 1], 1)
        colour = (surface[:, 1:] + 1) * (1 + gain) - 1 + residual
        return colour, _INITIAL_ALPHA_LOGIT * (alpha + 2 * surface[:, :1] - 1)

    def _compute_context_features(self, features: Tensor) -> Tensor:
        levels = []
        for layer in self.down:
            levels.append(features := layer(features))
        for projection, layer, skip in zip(
            self.narrow, self.up, reversed(levels[:-1]), strict=True
        ):
            coarse = F.interpolate(projection(features), skip.shape[2:], mode="bilinear")
            features = layer(coarse + skip)
        return features


class _ResidualBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.layer = _build_conv_layer(width, width)

    def forward(self, features: Tensor) -> Tensor:
        return torch.add(features, self.layer(features), alpha=0.5)


def _build_conv_layer(input_channels: int, output_channels: int, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(input_channels, output_channels, 3, stride, 1)
    nn.init.kaiming_normal_(convolution.weight)
    return nn.Sequential(convolution, nn.LeakyReLU(0.1, inplace=True))


def _initialise_near_zero(layer: nn.Conv2d) -> nn.Conv2d:
    """Scale `layer` by 0.01. Exact zeros would block the gradient at the first step."""
    for parameter in layer.parameters():
        parameter.data *= 0.01
    return layer


def _dilate_colour(
    colour: Float[Tensor, "b 3 h w"], silhouette: Float[Tensor, "b 1 h w"]
) -> Float[Tensor, "b 3 h w"]:
    """Extend `colour`, which is 0 outside `silhouette`, outwards with its local mean."""
    sums = F.avg_pool2d(
        torch.cat([silhouette, colour], 1), -(-colour.shape[-1] // _DILATION_GRID_SIZE)
    )
    sums = F.interpolate(F.avg_pool2d(sums, 3, 1, 1), colour.shape[2:], mode="bilinear")
    return colour + (1 - silhouette) * sums[:, 1:] / (sums[:, :1] + 1e-3)


def _build_sampling_grid(height: int, width: int, device: torch.device) -> Float[Tensor, "h w 2"]:
    x, y = (torch.linspace(1 / n - 1, 1 - 1 / n, n, device=device) for n in (width, height))
    return torch.stack(torch.meshgrid(x, y, indexing="xy"), 2)
