"""The mask prediction network (Zhu et al., section 3.3)."""

from collections.abc import Sequence

from jaxtyping import Float
from torch import Tensor, nn

from reangle.geometry.flow import warp_image
from reangle.geometry.masks import compute_signed_distance
from reangle.methods.view_model import (
    VIEW_ENCODING_SIZE,
    concat_channels_last,
    encode_view_planes,
    get_flow_scale,
)
from reangle.networks.rednet import REDNet
from reangle.views import ViewPair


class MaskTransformer(nn.Module):
    """A spatial transformer that predicts each target pixel's offset into the source mask.

    It samples the mask's signed distance, which has the mask's sign but a gradient everywhere, and
    serves as a logit.
    """

    def __init__(self, conditioning_channels: int, widths: Sequence[int], layer_count: int) -> None:
        super().__init__()
        self.net = REDNet(1 + VIEW_ENCODING_SIZE + conditioning_channels, 2, widths, layer_count)

    def forward(self, batch: ViewPair, *conditioning: Tensor) -> Float[Tensor, "b 1 h w"]:
        mask = batch["source_mask"]
        inputs = concat_channels_last(mask, encode_view_planes(batch), *conditioning)
        offsets = self.net(inputs) * get_flow_scale(mask)
        return warp_image(compute_signed_distance(mask), offsets)


def apply_closing(mask: Float[Tensor, "b 1 h w"]) -> Float[Tensor, "b 1 h w"]:
    """Fill one-pixel gaps in `mask` by a 3x3 morphological closing."""
    from kornia.morphology import closing  # slow to import, and `turn` does not need it

    return closing(mask, mask.new_ones(3, 3))
