"""The default `turn` model in ONNX Runtime, which needs neither PyTorch nor timm."""

import os

import cv2
import numpy as np
import onnxruntime
from jaxtyping import Float32, UInt8
from safetensors.numpy import load_file

from reangle.formats.quantization import dequantize_state
from reangle.starters import STARTER_DIRECTORY, resolve_model_path
from reangle.storage import Arrays

# `make turn-graph` exports it from `TorchLayerNetwork`, without `read_graph_weights`.
GRAPH_PATH = STARTER_DIRECTORY / "turn_graph.onnx"


class OnnxLayerNetwork:
    """A `LayerNetwork` that runs the default weights on a CPU."""

    def __init__(self) -> None:
        weights, options = read_graph_weights(), onnxruntime.SessionOptions()
        options.intra_op_num_threads = _get_thread_count()
        options.enable_mem_pattern = False  # its second buffer saves no time
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # meshing is next
        values = [onnxruntime.OrtValue.ortvalue_from_numpy(array) for array in weights.values()]
        options.add_external_initializers(list(weights), values)
        self._session = onnxruntime.InferenceSession(GRAPH_PATH, options, ["CPUExecutionProvider"])
        self.size: int = self._session.get_inputs()[0].shape[1]

    def predict_arrays(
        self, image: UInt8[np.ndarray, "b s s 4"], exif_focal: Float32[np.ndarray, " b"]
    ) -> Arrays:
        """Return the outputs of `TorchLayerNetwork.forward`."""
        names = [output.name for output in self._session.get_outputs()]
        arrays = self._session.run(names, {"image": image, "exif_focal": exif_focal})
        return dict(zip(names, arrays, strict=True))


def read_graph_weights() -> Arrays:
    """Return the default weights that the graph names but does not contain, as float32.

    It contains the vectors, and the position embedding, which is resampled for its image size.
    """
    state = dequantize_state(load_file(resolve_model_path(None, "turn")))
    return {
        f"model.{name}": array.astype(np.float32, copy=False)
        for name, array in state.items()
        if array.ndim > 1 and not name.endswith("pos_embed")
    }


def _get_thread_count() -> int:
    """Return $OMP_NUM_THREADS, as PyTorch uses it, or else OpenCV's count of usable cores."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return int(limit) if limit.isdecimal() else cv2.getNumThreads()
