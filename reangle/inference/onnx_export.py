"""Export of the `turn` and egocentric networks as ONNX files, checked against PyTorch."""

import dataclasses
import json
import logging
import warnings
from pathlib import Path
from typing import Any

import onnx_ir
import onnxruntime
import onnxscript.optimizer
import torch
from torch import Tensor, nn

from reangle.errors import ReangleError
from reangle.inference.default_turn_model import GRAPH_PATH, read_graph_weights
from reangle.inference.layer_network import TorchLayerNetwork
from reangle.inference.likeness import LayerPrediction
from reangle.methods.ego_densepose import EgoDPNet
from reangle.methods.ego_pose import EgoPoseNet
from reangle.methods.surround import SurroundNet
from reangle.networks.vit import find_vit_encoders
from reangle.outputs import OutputManifest
from reangle.starters import resolve_model_path, resolve_starter_name
from reangle.weights import load_model

MAX_RELATIVE_ERROR = 1e-3  # of an output's largest magnitude, or of 1 if that is smaller
GRAPH_OPSET = 18  # ONNX Runtime has only a slow AveragePool for later ones


def export_onnx(model: Path | str, out: Path | str) -> float:
    """Write `model` as the ONNX file `out`, and return its largest error relative to PyTorch.

    `model` is a run or model file of `surround`, `densepose` or `pose`, or the starter weights
    "turn", "turn_fast", "ego" or "ego_fast". The batch size is dynamic and the image size fixed.
    """
    out = Path(out).expanduser()
    if out.suffix != ".onnx":
        raise ReangleError(f"{out}: expected a file name that ends in .onnx")
    network = load_model(resolve_starter_name(model))
    if not isinstance(network, SurroundNet | EgoDPNet | EgoPoseNet):
        raise ReangleError(
            f"{model}: {type(network).__name__} has no ONNX export; expected a `surround`,"
            " `densepose` or `pose` model"
        )
    wrapper = _TurnOutputs(network) if isinstance(network, SurroundNet) else _EgoOutputs(network)
    out.parent.mkdir(parents=True, exist_ok=True)
    with OutputManifest(out.parent).write_file(out, "onnx") as temporary_path:
        inputs = wrapper.sample_inputs(batch_size=3)
        with torch.no_grad():
            expected = wrapper(**inputs)
        program = _convert_to_onnx(wrapper, wrapper.sample_inputs(batch_size=2), list(expected))
        program.model.metadata_props["config"] = json.dumps(dataclasses.asdict(network.config))
        program.save(temporary_path, external_data=False)
        session = onnxruntime.InferenceSession(temporary_path, providers=["CPUExecutionProvider"])
        actual = session.run(None, {name: tensor.numpy() for name, tensor in inputs.items()})
        errors = {
            name: float(abs(array - tensor.numpy()).max() / tensor.abs().max().clamp(min=1))
            for (name, tensor), array in zip(expected.items(), actual, strict=True)
        }
        for name, error in errors.items():
            if not error <= MAX_RELATIVE_ERROR:
                raise ReangleError(
                    f"{model}: ONNX output {name} differs from PyTorch's by {error:.2g} of its"
                    f" range; expected at most {MAX_RELATIVE_ERROR}"
                )
    return max(errors.values())


def write_turn_graph() -> None:
    """Write the graph of `OnnxLayerNetwork`, without the weights that it reads at run time."""
    model = load_model(resolve_model_path(None, "turn"))
    assert isinstance(model, SurroundNet)
    network, size = TorchLayerNetwork(model), model.config.size
    inputs = {"image": torch.zeros(2, size, size, 4).byte(), "exif_focal": torch.zeros(2)}
    output_names = [field.name for field in dataclasses.fields(LayerPrediction)]
    program = _convert_to_onnx(
        network, inputs, output_names, optimize=False, opset_version=GRAPH_OPSET
    )
    # The optimiser would fold initialisers into new tensors, so it gets the weights as inputs.
    graph, arrays = program.model.graph, read_graph_weights()
    weights = {name: graph.initializers.pop(name) for name in arrays}
    for weight in weights.values():
        weight.const_value = None
        graph.inputs.append(weight)
    onnxscript.optimizer.optimize(program.model)
    for name, weight in weights.items():
        graph.inputs.remove(weight)
        shape = onnx_ir.Shape(arrays[name].shape)
        weight.const_value = onnx_ir.ExternalTensor(
            "weights", None, None, onnx_ir.DataType.FLOAT, shape=shape, name=name
        )
        graph.register_initializer(weight)
    onnx_ir.save(program.model, GRAPH_PATH)


def _convert_to_onnx(
    network: nn.Module, inputs: dict[str, Tensor], output_names: list[str], **options: Any
) -> torch.onnx.ONNXProgram:
    """Convert `network` for any batch size. Its ViTs become fixed to the size of `inputs`."""
    for encoder in find_vit_encoders(network):
        encoder.fix_input_size(inputs["image"].shape[2])  # ONNX resamples differently
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            network.eval(),
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=output_names,
            dynamic_shapes=[{0: "batch"}] * len(inputs),
            verbose=False,
            **options,
        )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with the exporting machine's paths
    return program


class _TurnOutputs(nn.Module):
    """`SurroundNet.predict_output` with named tensors as its inputs and outputs."""

    def __init__(self, network: SurroundNet) -> None:
        super().__init__()
        self.network = network

    def sample_inputs(self, batch_size: int) -> dict[str, Tensor]:
        size, generator = self.network.config.size, torch.Generator().manual_seed(0)
        mask = torch.zeros(batch_size, 1, size, size)
        mask[..., size // 8 : -size // 8, size // 3 : -size // 3] = 1
        return {"image": torch.rand(batch_size, 3, size, size, generator=generator), "mask": mask}

    def forward(self, image: Tensor, mask: Tensor) -> dict[str, Tensor]:
        output = self.network.predict_output({"source_image": image, "source_mask": mask})
        names = "front", "span", "gap", "thickness", "camera"
        tensors = {name: getattr(output, name) for name in names} | output.colours._asdict()
        if output.joints is not None:
            tensors["joints"], tensors["joint_in_frame_logits"], _ = output.joints
        return tensors


class _EgoOutputs(nn.Module):
    """An egocentric network's IUV maps, and its joints if it has a pose head."""

    def __init__(self, network: EgoDPNet | EgoPoseNet) -> None:
        super().__init__()
        self.network = network

    @property
    def dense(self) -> EgoDPNet:
        return self.network.dense if isinstance(self.network, EgoPoseNet) else self.network

    def sample_inputs(self, batch_size: int) -> dict[str, Tensor]:
        shape = batch_size, 3, self.dense.size, self.dense.size
        generator = torch.Generator().manual_seed(0)
        return {"image": torch.randint(256, shape, generator=generator, dtype=torch.uint8)}

    def forward(self, image: Tensor) -> dict[str, Tensor]:
        output = self.network(image)
        tensors = {"maps": self.dense.predict_maps(output.features)}
        return tensors | ({"joints": output.joints} if self.dense is not self.network else {})
