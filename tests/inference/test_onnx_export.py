import cv2
import numpy as np
import onnxruntime
import pytest
import torch

from reangle.experiments.cli.main import main
from reangle.inference.default_turn_model import OnnxLayerNetwork
from reangle.inference.layer_network import TorchLayerNetwork
from reangle.methods.baselines import EncoderDecoder
from reangle.methods.surround import SurroundNet
from reangle.starters import resolve_model_path
from reangle.weights import load_model, save_model


def export_session(source, path):
    assert main(["export", str(source), "--onnx", "--out", str(path)]) == 0
    assert __file__.rpartition("tests")[0].encode() not in path.read_bytes()
    return onnxruntime.InferenceSession(path)


def sample_batch(size):
    generator = torch.Generator().manual_seed(1)
    image, noise = torch.rand(1, 4, size, size, generator=generator).split(3, 1)
    return {"source_image": image, "source_mask": (noise > 0.3).float()}


@torch.no_grad()
def test_exported_turn_network_matches_pytorch(tmp_path):
    torch.manual_seed(0)
    network = SurroundNet(SurroundNet.Config(32, "test_resnet.r160_in1k", heads="full")).eval()
    for parameter in network.parameters():  # output layers start at zero
        parameter += 0.02 * torch.randn_like(parameter)
    save_model(network, tmp_path / "model.safetensors")
    session, batch = export_session(tmp_path, tmp_path / "turn.onnx"), sample_batch(32)
    inputs = {"image": batch["source_image"].numpy(), "mask": batch["source_mask"].numpy()}
    front, colour, joints = session.run(["front", "colour", "joints"], inputs)
    expected = network.predict_output(batch)
    np.testing.assert_allclose(front, expected.front, atol=1e-4)
    np.testing.assert_allclose(colour, expected.colours.colour, atol=1e-4)
    np.testing.assert_allclose(joints, expected.joints.coordinates, atol=1e-4)


@torch.no_grad()
def test_exported_ego_network_matches_pytorch(tmp_path):
    session = export_session("ego_fast", tmp_path / "ego.onnx")
    network = load_model(resolve_model_path("fast", "ego"))
    image = (255 * sample_batch(network.dense.size)["source_image"]).byte()
    (joints,) = session.run(["joints"], {"image": image.numpy()})
    np.testing.assert_allclose(joints, network(image).joints, atol=1e-4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["edn.safetensors", "--out=a.onnx"], "EncoderDecoder has no ONNX export"),
        (["turn_fast", "--out=a.txt"], "ends in .onnx"),
        (["turn_fast", "--out=mine.onnx"], "no record of writing it"),
        (["turn_fast", "--out=a.onnx", "seed=1"], "takes no config keys"),
    ],
)
def test_export_rejects_invalid_arguments(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    save_model(EncoderDecoder(EncoderDecoder.Config(size=32)), tmp_path / "edn.safetensors")
    (tmp_path / "mine.onnx").write_text("a user's file")
    assert main(["export", "--onnx", *arguments]) == 1
    assert message in capsys.readouterr().err
    assert (tmp_path / "mine.onnx").read_text() == "a user's file"


def test_packaged_graph_matches_default_model_in_pytorch():
    """If this fails, run `make turn-graph`."""
    reference = TorchLayerNetwork(load_model(resolve_model_path(None, "turn")))
    size = reference.size
    image = np.random.default_rng(0).integers(256, size=(2, size, size, 4), dtype=np.uint8)
    ellipse = (size / 2, size / 2), (size / 3, 0.9 * size), 10
    image[..., 3] = cv2.ellipse(np.zeros((size, size), np.uint8), ellipse, 255, -1)
    exif_focal = np.array([0, 2], np.float32)
    actual, expected = (
        network.predict_arrays(image, exif_focal) for network in (OnnxLayerNetwork(), reference)
    )
    assert actual.keys() == expected.keys()
    for name, array in expected.items():  # rounding flips a threshold at a few pixels
        assert np.isclose(actual[name], array, atol=1e-3).mean() > 0.999, name
