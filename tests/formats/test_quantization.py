from pathlib import Path

import torch
from safetensors import safe_open

from reangle.methods.depth import DepthNet
from reangle.weights import load_model, read_weights, save_model

FORMAT_2_PATH = Path(__file__).parents[1] / "samples" / "format-2" / "model.safetensors"


def test_quantized_file_is_small_and_accurate_to_half_a_step(tmp_path):
    model = DepthNet(DepthNet.Config(backbone="resnet18"))
    save_model(model, tmp_path / "full")
    save_model(model, tmp_path / "small", quantize=True)
    assert (tmp_path / "small").stat().st_size < 0.27 * (tmp_path / "full").stat().st_size
    versions = [read_weights(tmp_path / name)[1]["format_version"] for name in ("full", "small")]
    assert versions == ["1", "2"]
    loaded = load_model(tmp_path / "small").state_dict()
    for name, value in model.state_dict().items():
        assert (loaded[name] - value).abs().max() <= value.abs().max() / 253


def test_stored_format_2_file_has_its_original_values():
    with safe_open(FORMAT_2_PATH, "pt") as file:
        assert file.get_tensor("weight").dtype == torch.int8
    expected = torch.linspace(-1, 1, 250) * torch.arange(200)[:, None]
    state, _ = read_weights(FORMAT_2_PATH)
    assert state.keys() == {"weight", "bias"}
    torch.testing.assert_close(state["weight"], expected, atol=199 / 254, rtol=0)
