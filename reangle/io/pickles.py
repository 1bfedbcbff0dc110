"""A restricted unpickler for numeric data, which runs no code that the file references."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from reangle.errors import ReangleError
from reangle.io.validation import check_file_size

MAX_BYTES = 1 << 30


class _Placeholder:
    """A substitute for a pickled object, which only stores its state until `resolve`."""

    state: dict[str, Any]

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.state = state

    def resolve(self) -> Any:
        raise NotImplementedError


class _ChumpyPlaceholder(_Placeholder):
    def resolve(self) -> np.ndarray:
        return np.asarray(_resolve_placeholders(self.state["x"]))


class _ChumpySelectPlaceholder(_Placeholder):
    """A slice of another chumpy array, as `shapedirs` is in some of SMPL's releases."""

    def resolve(self) -> np.ndarray:
        selected = np.ravel(_resolve_placeholders(self.state["a"]))[self.state["idxs"]]
        return selected.reshape(self.state.get("preferred_shape", -1))


class _CscPlaceholder(_Placeholder):
    matrix_class = scipy.sparse.csc_matrix

    def resolve(self) -> scipy.sparse.spmatrix:
        arrays = self.state["data"], self.state["indices"], self.state["indptr"]
        matrix = self.matrix_class(arrays, shape=self.state["_shape"])
        matrix.check_format()  # SciPy's compiled routines do not check index bounds
        return matrix


class _CsrPlaceholder(_CscPlaceholder):
    matrix_class = scipy.sparse.csr_matrix


class _CooPlaceholder(_Placeholder):
    def resolve(self) -> scipy.sparse.spmatrix:
        coordinates = self.state.get("coords") or (self.state["row"], self.state["col"])
        return scipy.sparse.coo_matrix(
            (self.state["data"], coordinates), shape=self.state["_shape"]
        )


def _create_placeholder(placeholder_class: type[_Placeholder], *_: object) -> _Placeholder:
    return _Placeholder.__new__(placeholder_class)


# Keyed by top-level package and name, because submodule paths differ between library versions.
_ALLOWED_GLOBALS: dict[tuple[str, str], Any] = {
    ("numpy", "ndarray"): None,  # its constructor could read object pointers from the file
    ("numpy", "dtype"): np.dtype,
    ("numpy", "_reconstruct"): lambda *_: np.empty(0),
    ("numpy", "_frombuffer"): np.empty(0).__reduce_ex__(5)[0],
    ("numpy", "scalar"): np.float64().__reduce__()[0],
    ("scipy", "csc_matrix"): _CscPlaceholder,
    ("scipy", "csc_array"): _CscPlaceholder,
    ("scipy", "csr_matrix"): _CsrPlaceholder,
    ("scipy", "csr_array"): _CsrPlaceholder,
    ("scipy", "coo_matrix"): _CooPlaceholder,
    ("scipy", "coo_array"): _CooPlaceholder,
    ("chumpy", "Ch"): _ChumpyPlaceholder,
    ("chumpy", "Select"): _ChumpySelectPlaceholder,
    ("copyreg", "_reconstructor"): _create_placeholder,
    ("_codecs", "encode"): lambda text, _: text.encode("latin1"),  # bytes, in protocols 0 to 2
    ("builtins", "bytes"): bytes,
    ("builtins", "object"): object,
    ("builtins", "set"): set,
}
_PYTHON_2_MODULE_ALIASES = {"__builtin__": "builtins", "copy_reg": "copyreg"}


class _RestrictedUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        package = _PYTHON_2_MODULE_ALIASES.get(module, module).partition(".")[0]
        if (package, name) not in _ALLOWED_GLOBALS:
            raise pickle.UnpicklingError(f"it refers to {module}.{name}")
        return _ALLOWED_GLOBALS[package, name]


def _resolve_placeholders(value: Any) -> Any:
    if isinstance(value, _Placeholder):
        return value.resolve()
    if isinstance(value, dict):
        return {key: _resolve_placeholders(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(_resolve_placeholders, value))
    return value


def load_pickle(path: Path) -> Any:
    """Read containers, NumPy arrays and SciPy sparse matrices; chumpy objects become arrays."""
    try:
        check_file_size(path, MAX_BYTES, "expected a body model or a capture's cameras")
        with path.open("rb") as file:
            if path.suffix.lower() != ".npy":
                return _resolve_placeholders(_RestrictedUnpickler(file, encoding="latin1").load())
            np.lib.format.read_magic(file)  # `np.save` pickles a dict inside an array
            np.lib.format.read_array_header_1_0(file)
            return _RestrictedUnpickler(file, encoding="latin1").load().item()
    except ReangleError:
        raise
    except OSError as error:
        raise ReangleError(f"{path}: {error.strerror}") from None
    except Exception as error:  # a corrupt pickle can raise nearly any type
        raise ReangleError(
            f"{path}: not a pickle of plain arrays ({error}); download it again, "
            "or save its contents as NumPy arrays"
        ) from None
