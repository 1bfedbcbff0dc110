"""State dicts written by `torch.save`, read without running any code that the file names.

PyTorch's `weights_only` loader reads only the ZIP format of PyTorch 1.6 and later. The earlier
format is five pickles (magic number, protocol version, system information, the saved object and its
storage keys), followed by each storage's element count and bytes.
"""

import pickle
from collections import OrderedDict
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import torch
from torch import Tensor

_ZIP_SIGNATURE = b"PK\x03\x04"
_LEGACY_MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
_STORAGE_DTYPES = {
    "DoubleStorage": torch.float64,
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}


class _StorageReference(NamedTuple):
    key: str
    offset: int  # in elements


class _TensorReference(NamedTuple):
    storage: _StorageReference
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _LegacyUnpickler(pickle.Unpickler):
    """Builds references in place of tensors, so that the file cannot call into PyTorch."""

    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file, encoding="latin1")
        self.storage_dtypes: dict[str, torch.dtype] = {}

    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2":
                return lambda *arguments: _TensorReference(*arguments[:4])
            case "torch._utils", "_rebuild_parameter":
                return lambda tensor, *_: tensor
            case "torch" | "torch.cuda", _ if name in _STORAGE_DTYPES:
                return _STORAGE_DTYPES[name]
        raise pickle.UnpicklingError(f"refers to {module}.{name}")

    def persistent_load(self, persistent_id: Any) -> _StorageReference:
        _tag, dtype, key, _device, _element_count, view = persistent_id
        self.storage_dtypes[key] = dtype
        return _StorageReference(key, view[1] if view else 0)


def read_state_dict(path: Path) -> dict[str, Tensor]:
    """Return the tensors in `path` by name, on the CPU.

    Raises ValueError if the file is corrupt or holds anything other than a state dict.
    """
    with path.open("rb") as file:
        is_zip = file.read(len(_ZIP_SIGNATURE)) == _ZIP_SIGNATURE
        file.seek(0)
        try:
            if is_zip:
                return dict(torch.load(file, "cpu", weights_only=True).items())
            return _read_legacy_state_dict(file)
        except Exception as error:  # a corrupt pickle can raise nearly any type
            raise ValueError(f"{path}: not a PyTorch state dict ({error})") from error


def _read_legacy_state_dict(file: BinaryIO) -> dict[str, Tensor]:
    magic_number, _protocol, _system = (_LegacyUnpickler(file).load() for _ in range(3))
    if magic_number != _LEGACY_MAGIC_NUMBER:
        raise ValueError("incorrect magic number")
    unpickler = _LegacyUnpickler(file)
    references = unpickler.load()
    storage_keys = _LegacyUnpickler(file).load()
    storages = {key: _read_storage(file, unpickler.storage_dtypes[key]) for key in storage_keys}
    return {
        name: storages[storage.key].as_strided(shape, strides, storage.offset + offset)
        for name, (storage, offset, shape, strides) in references.items()
    }


def _read_storage(file: BinaryIO, dtype: torch.dtype) -> Tensor:
    byte_count = int.from_bytes(file.read(8), "little") * dtype.itemsize
    data = bytearray(file.read(byte_count))
    if len(data) != byte_count:
        raise EOFError(f"a storage has {len(data)} bytes, expected {byte_count}")
    return torch.frombuffer(data, dtype=dtype) if data else torch.empty(0, dtype=dtype)
