import pytest
import torch
from torch.utils.data import default_collate

from reangle.datamodules.poser import PoserDataModule
from reangle.errors import ReangleError
from reangle.methods.baselines import (
    AppearanceFlow,
    CompletionConfig,
    EncoderDecoder,
    TransformationGrounded,
)
from reangle.methods.depth import DepthNet
from reangle.methods.extrapolation import Extrapolator, FlowMaskConfig
from reangle.methods.surround import SurroundNet
from reangle.weights import load_model, save_model

SIZE = 53  # no stride divides it
DOAFN = AppearanceFlow.Config(SIZE, visibility=True)
MODELS = {
    "ours": (Extrapolator, Extrapolator.Config(SIZE, DepthNet.Config(SIZE), FlowMaskConfig())),
    "learned": (
        Extrapolator,
        Extrapolator.Config(SIZE, None, FlowMaskConfig(learned_projection=True)),
    ),
    "surround": (SurroundNet, SurroundNet.Config(SIZE)),
    "edn": (EncoderDecoder, EncoderDecoder.Config(SIZE)),
    "vsap_m": (AppearanceFlow, AppearanceFlow.Config(SIZE, mask_transformer=True)),
    "tvsn": (
        TransformationGrounded,
        TransformationGrounded.Config(SIZE, DOAFN, CompletionConfig()),
    ),
}


def build_batch(size, count):
    data = PoserDataModule(PoserDataModule.Config(size=size, protocol="paper"))
    return default_collate([data.sample("train", index) for index in range(count)])


@pytest.mark.parametrize("name", MODELS)
def test_model_accepts_odd_size_and_round_trips_through_file(tmp_path, name):
    torch.manual_seed(0)
    model, batch = MODELS[name][0](MODELS[name][1]).eval(), build_batch(SIZE, 2)
    for parameter in model.parameters():
        parameter.data += 0.02 * torch.randn_like(parameter)
    save_model(model, tmp_path / "model.safetensors")
    expected, reloaded = model(batch), load_model(tmp_path)(batch)
    assert expected["image"].shape == (2, 3, SIZE, SIZE)
    assert all(torch.equal(expected[key], reloaded[key]) for key in expected)


def test_untrained_extrapolator_recovers_flow_from_true_depth():
    batch = build_batch(200, 4)
    model = Extrapolator(Extrapolator.Config(200, None, FlowMaskConfig())).eval()
    output = model.predict_flow_and_mask(batch, batch["source_depth"])
    error = (output.flow - batch["flow"]).norm(dim=1, keepdim=True)
    assert error[batch["visible"] > 0].median() < 0.5
    assert batch["target_mask"][output.known_mask > 0].mean() > 0.93


@pytest.mark.parametrize("content", [b"", b"not a model at all"])
def test_load_model_names_invalid_file(tmp_path, content):
    (tmp_path / "invalid.safetensors").write_bytes(content)
    with pytest.raises(ReangleError, match=r"invalid\.safetensors"):
        load_model(tmp_path / "invalid.safetensors")
