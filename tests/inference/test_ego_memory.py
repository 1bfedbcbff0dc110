import numpy as np
import pytest
import torch
import torch.nn.functional as F

from reangle.body.chart import OPEN_CHART
from reangle.inference.ego import EgoResult
from reangle.inference.ego_cells import decode_cells
from reangle.inference.ego_memory import CONFIDENCE_HALF_LIFE_S, EgoMemory
from reangle.methods.ego_densepose import decode_iuv
from reangle.rendering.texture_stack import add_neighbour_mean, splat_image

RED, BLUE = (255, 0, 0), (0, 0, 255)


def update_memory(memory, part, colour, timestamp, tied_part_count=0):
    """Add a uniform frame at the UV centre of `part`, and return each part's centre texel.

    `tied_part_count` other parts have the same probability as `part`.
    """
    maps = torch.zeros(1, 73, 8, 8)
    maps[:, 0], maps[:, part], maps[:, 24 - tied_part_count : 24] = 20, 20.001, 20
    result = build_result(maps, np.full((16, 16, 3), colour, np.uint8))
    return memory.update(result, timestamp)[:, :, 15, 15]


def build_result(maps, image):
    return EgoResult(None, OPEN_CHART, maps, None, image)


def test_first_update_matches_differentiable_texture_extraction():
    torch.manual_seed(0)
    maps, image = 3 * torch.randn(1, 73, 40, 40), torch.randint(256, (40, 40, 3), dtype=torch.uint8)
    maps[:, 25:] /= 9  # most UV are inside the unit square
    labels = decode_iuv(maps)
    confidence = maps[:, :1].sigmoid() * maps[:, 1:25].softmax(1).amax(1)
    weighted = confidence * torch.cat([image / 255, torch.ones(40, 40, 1)], 2).permute(2, 0, 1)
    (sums,) = add_neighbour_mean(splat_image(weighted, labels["parts"], labels["uv"], 32))
    colour, gain = sums[:3] / sums[3].clamp(min=1e-6), sums[3:4] / sums[4].clamp(min=0.25)
    actual = EgoMemory().update(build_result(maps, image.numpy()), 0)
    errors = abs(actual - 255 * torch.cat([colour, gain]).numpy())
    assert errors[:, sums[3] > 1e-4].max() < 0.7
    assert not actual[:, sums[3] == 0].any()


@pytest.mark.parametrize("size", [8, 20, 32])
def test_decode_cells_matches_decoded_adaptive_pooling(size):
    torch.manual_seed(0)
    maps = torch.randn(1, 73, 20, 20)
    pooled = F.adaptive_avg_pool2d(maps, size)
    expected = decode_iuv(pooled)
    confidence = pooled[0, 0].sigmoid() * pooled[0, 1:25].softmax(0).amax(0) * (pooled[0, 0] > 0)
    actual = decode_cells(build_result(maps, None).get_map_array(), size)
    assert np.array_equal(actual.parts, expected["parts"][0])
    np.testing.assert_allclose(actual.uv, expected["uv"][0], atol=1e-5)
    np.testing.assert_allclose(actual.confidence, confidence, atol=1e-5)


def test_hidden_part_keeps_colour_and_loses_confidence():
    memory = EgoMemory()
    assert update_memory(memory, 1, RED, 0).T[:2].tolist() == [[*RED, 255], [0, 0, 0, 0]]
    first, second = update_memory(memory, 2, BLUE, CONFIDENCE_HALF_LIFE_S).T[:2]
    assert first.tolist() == pytest.approx([*RED, 128], abs=1)
    assert second.tolist() == [*BLUE, 255]


def test_low_confidence_observation_has_lower_weight():
    def measure_red(tied_part_count):
        update_memory(memory := EgoMemory(), 1, BLUE, 0)
        return update_memory(memory, 1, RED, 0.1, tied_part_count)[0, 0]

    assert update_memory(EgoMemory(), 1, RED, 0, tied_part_count=3)[3, 0] == pytest.approx(
        255 / 4, abs=1
    )
    assert 0 < measure_red(3) < measure_red(0) / 2


def test_update_is_nearly_independent_of_frame_rate():
    def measure_red(fps):
        update_memory(memory := EgoMemory(), 1, BLUE, 0)
        return [update_memory(memory, 1, RED, n / fps)[0, 0] for n in range(1, fps // 2 + 1)][
            -1
        ] / 255

    assert measure_red(60) == pytest.approx(measure_red(16), abs=0.06)
    assert 0.7 < measure_red(60) < 0.95
