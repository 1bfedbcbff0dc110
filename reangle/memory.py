"""Uniform reporting of allocation failures, for which each library raises a different error."""

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager

import cv2

from reangle.errors import ReangleError

# PyTorch's CPU, CUDA, cuBLAS, cuDNN and MPS allocators, OpenCV's, and C++'s own.
_ALLOCATION_FAILURE = re.compile(
    r"can't allocate memory|not enough memory|out of memory|ALLOC(ATION)?_FAILED"
    r"|Insufficient memory|bad.alloc"
)


@contextmanager
def report_out_of_memory(input_name: object) -> Iterator[None]:
    """Convert an allocation failure in the block into a `ReangleError` that names the input."""
    try:
        yield
    except (MemoryError, OSError, RuntimeError, cv2.error) as error:
        if not _is_allocation_failure(error):
            raise
        raise ReangleError(
            f"{input_name}: out of memory; reduce its resolution, or use --model fast or another"
            " --device"
        ) from None


def _is_allocation_failure(error: Exception) -> bool:
    if isinstance(error, MemoryError):
        return True
    if isinstance(error, OSError):
        return error.errno == errno.ENOMEM
    return _ALLOCATION_FAILURE.search(str(error)) is not None
