import pytest
import torch

from reangle.networks.discriminators import MultiscaleDiscriminator
from reangle.networks.pix2pixhd import Generator


@pytest.mark.parametrize("shortcuts", [True, False])
@pytest.mark.parametrize("size", [(3, 5), (37, 50)])
def test_generator_accepts_any_size(size, shortcuts):
    generator = Generator(7, 4, Generator.Config(shortcuts=shortcuts))
    assert generator(torch.rand(1, 7, *size)).shape == (1, 4, *size)


def test_published_configs_match_published_parameter_counts():
    with torch.device("meta"):
        networks = (
            Generator(3, 3, Generator.Config(64, 4, 9, 7, False)),
            MultiscaleDiscriminator(6, 64, 3),
        )
    parameter_counts_millions = [
        sum(p.numel() for p in network.parameters()) / 1e6 for network in networks
    ]
    assert parameter_counts_millions == pytest.approx([182.4, 3 * 2.77], rel=2e-3)
