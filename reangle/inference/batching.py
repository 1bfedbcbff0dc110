"""Batch sizes, precision and host-device copies for inference on a sequence of frames."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch
from torch import Tensor

MAX_BATCH_SIZE = 16
# A GPU needs large batches to hide its launch overhead. On a CPU they overflow the cache.
_CUDA_BATCH_PIXELS, _DEFAULT_BATCH_PIXELS = 8 * 512**2, 512**2


def choose_batch_size(device: torch.device, image_size: int) -> int:
    """Return the batch size for a network whose input is `image_size` pixels square."""
    pixel_count = _CUDA_BATCH_PIXELS if device.type == "cuda" else _DEFAULT_BATCH_PIXELS
    return min(max(pixel_count // max(image_size, 1) ** 2, 1), MAX_BATCH_SIZE)


def autocast_batch(device: torch.device, batch_size: int) -> AbstractContextManager[object]:
    """Enable bfloat16 on a GPU that has it. One frame is launch-bound, so casts would slow it."""
    if device.type == "cuda" and batch_size > 1 and torch.cuda.get_device_capability(device)[0] > 7:
        return torch.autocast("cuda", torch.bfloat16)
    return nullcontext()


def upload_batch(arrays: Sequence[np.ndarray], device: torch.device) -> Tensor:
    """Stack `arrays` on `device`. The copy to a GPU is from pinned memory, and does not block."""
    if device.type != "cuda":
        return torch.from_numpy(np.stack(arrays) if len(arrays) > 1 else arrays[0][None]).to(device)
    dtype = torch.from_numpy(np.empty(0, arrays[0].dtype)).dtype
    batch = torch.empty((len(arrays), *arrays[0].shape), dtype=dtype, pin_memory=True)
    np.stack(arrays, out=batch.numpy())
    return batch.to(device, non_blocking=True)


class Download:
    """A float32 copy of `tensors` to the host. From a GPU it does not block until `wait`."""

    def __init__(self, *tensors: Tensor) -> None:
        device = tensors[0].device
        is_cuda = device.type == "cuda"
        self._tensors = [tensor.float().to("cpu", non_blocking=is_cuda) for tensor in tensors]
        self._event = torch.cuda.current_stream(device).record_event() if is_cuda else None

    def wait(self) -> list[Tensor]:
        """Return the copies once they are complete. Any thread may call this."""
        if self._event is not None:
            self._event.synchronize()
        return self._tensors
