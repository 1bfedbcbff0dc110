"""A SIMD vector type for Numba kernels, lowered to LLVM vectors for any processor.

LLVM does not vectorise loops that are short or that index indirectly, as the renderer's do. `Lanes`
holds `LANE_COUNT` values and supports the operators in `_INSTRUCTIONS` and the functions in
`_INTRINSICS`. As in NumPy, a scalar operand takes the vector's type. No access checks its bounds.

Numba's cache does not track this file: after changing it, delete the package's `__pycache__`.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba.extending
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import lower_builtin, models, register_model, type_callable

from reangle.kernels import inline

LANE_COUNT = 4  # the rasteriser also holds a box's four sides in one vector

Lanes = Any  # for type hints: a value of a `LanesType`
LanesVector = tuple[Lanes, Lanes, Lanes]

intrinsic: Any = numba.extending.intrinsic

# The IRBuilder method for floats, and for integers and masks; or else a comparison's predicate.
_INSTRUCTIONS: dict[Callable[..., Any], tuple[str | None, str | None] | str] = {
    operator.add: ("fadd", "add"),
    operator.sub: ("fsub", "sub"),
    operator.mul: ("fmul", "mul"),
    operator.truediv: ("fdiv", None),
    operator.and_: (None, "and_"),
    operator.rshift: (None, "ashr"),
    operator.lt: "<",
    operator.gt: ">",
    operator.ge: ">=",
}
_INTRINSICS: dict[Any, str] = {
    abs: "fabs",
    np.ceil: "ceil",
    np.floor: "floor",
    np.log2: "log2",
    np.sqrt: "sqrt",
}


class LanesType(types.Type):
    """Numba's type for `LANE_COUNT` values of `dtype`. A boolean vector is a mask."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes_type: LanesType) -> None:
        element = manager.lookup(lanes_type.dtype).get_value_type()
        super().__init__(manager, lanes_type, ir.VectorType(element, LANE_COUNT))


def _promote_types(*operands: types.Type) -> LanesType | None:
    """Return the common type of `operands`, or None if none of them is a vector."""
    dtypes = [operand.dtype for operand in operands if isinstance(operand, LanesType)]
    if not dtypes:
        return None
    if any(isinstance(operand, types.Float) for operand in operands):
        dtypes.append(types.float32)
    return LanesType(max(dtypes, key=lambda dtype: (isinstance(dtype, types.Float), dtype)))


def _convert_value(context: Any, builder: Any, value: Any, source: Any, target: Any) -> Any:
    """Emit the conversion of a scalar or vector of type `source` to the vector type `target`."""
    vector_type = context.get_value_type(target)
    if not isinstance(source, LanesType):
        scalar = context.cast(builder, value, source, target.dtype)
        vector = builder.insert_element(vector_type(None), scalar, cgutils.int32_t(0))
        return builder.shuffle_vector(vector, vector, _build_constant([0] * LANE_COUNT))
    if source == target:
        return value
    match source.dtype, target.dtype:
        case types.Float(), types.Float():
            convert = builder.fpext if source.dtype < target.dtype else builder.fptrunc
        case types.Float(), _:
            convert = builder.fptosi
        case _, types.Float():
            convert = builder.sitofp
        case _ if source.dtype.bitwidth > target.dtype.bitwidth:
            convert = builder.trunc
        case _:
            convert = builder.sext if source.dtype.signed else builder.zext
    return convert(value, vector_type)


def _build_constant(values: list[int]) -> ir.Constant:
    return ir.Constant(ir.VectorType(cgutils.int32_t, LANE_COUNT), values)


def _register_binary_function(function: Any) -> None:
    instruction = _INSTRUCTIONS.get(function) or ("<" if function is min else ">")
    is_comparison = isinstance(_INSTRUCTIONS.get(function), str)

    def infer_type(a: types.Type, b: types.Type) -> LanesType | None:
        common = _promote_types(a, b)
        return LanesType(types.boolean) if common and is_comparison else common

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        common: Any = _promote_types(*signature.args)
        a, b = (
            _convert_value(context, builder, value, source, common)
            for value, source in zip(arguments, signature.args, strict=True)
        )
        is_float = isinstance(common.dtype, types.Float)
        if not isinstance(instruction, str):
            return getattr(builder, str(instruction[0 if is_float else 1]))(a, b)
        mask = (builder.fcmp_ordered if is_float else builder.icmp_signed)(instruction, a, b)
        return mask if is_comparison else builder.select(mask, a, b)  # a NaN in `a` selects `b`

    type_callable(function)(lambda context: infer_type)
    for operands in (LanesType, LanesType), (LanesType, types.Number), (types.Number, LanesType):
        lower_builtin(function, *operands)(emit)


def _register_unary_function(function: Callable[..., Any]) -> None:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        name = f"llvm.{_INTRINSICS[function]}.v{LANE_COUNT}f{signature.return_type.dtype.bitwidth}"
        return _call_intrinsic(builder, name, arguments[0].type, *arguments)

    type_callable(function)(lambda context: lambda lanes: _promote_types(lanes))
    lower_builtin(function, LanesType)(emit)


def _call_intrinsic(builder: Any, name: str, return_type: Any, *arguments: Any) -> Any:
    function_type = ir.FunctionType(return_type, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, function_type, name)
    return builder.call(function, arguments)


for _function in (*_INSTRUCTIONS, min, max):
    _register_binary_function(_function)
for _function in _INTRINSICS:
    _register_unary_function(_function)


@intrinsic
def get_lane_indices(typing_context: Any) -> Any:
    """Return 0 to `LANE_COUNT - 1` as int32."""
    return LanesType(types.int32)(), lambda *_: _build_constant(list(range(LANE_COUNT)))


@intrinsic
def cast_lanes(typing_context: Any, value: Any, dtype: Any) -> Any:
    """Convert a vector, or broadcast a scalar, to `dtype`. Floats are rounded towards zero."""
    result = LanesType(dtype.instance_type)
    return result(value, dtype), lambda context, builder, _, arguments: _convert_value(
        context, builder, arguments[0], value, result
    )


@intrinsic
def select_lanes(typing_context: Any, mask: Any, a: Any, b: Any) -> Any:
    """Return `a` where `mask` is set, and `b` elsewhere. Two scalars give float32."""
    result = _promote_types(a, b) or LanesType(types.float32)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(
            arguments[0],
            _convert_value(context, builder, arguments[1], a, result),
            _convert_value(context, builder, arguments[2], b, result),
        )

    return result(mask, a, b), emit


@intrinsic
def is_any_set(typing_context: Any, mask: Any) -> Any:
    """Return whether `mask` is set in any lane."""
    name = f"llvm.vector.reduce.or.v{LANE_COUNT}i1"
    return types.boolean(mask), lambda context, builder, _, arguments: _call_intrinsic(
        builder, name, cgutils.bool_t, *arguments
    )


def _compute_pointers(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    """Emit each lane's address in the array `arguments[0]`, at the index tuple `arguments[1]`."""
    array_type, index_types = signature.args[:2]
    array = context.make_array(array_type)(context, builder, arguments[0])
    index_lanes, base, offsets = (
        LanesType(types.int32),
        array.data,
        _build_constant([0] * LANE_COUNT),
    )
    item_size = context.get_constant(types.intp, array_type.dtype.bitwidth // 8)
    for axis, index_type in enumerate(index_types):
        index = builder.extract_value(arguments[1], axis)
        stride = builder.sdiv(builder.extract_value(array.strides, axis), item_size)
        if array_type.layout == "C" and axis == array_type.ndim - 1:
            stride = stride.type(1)
        if isinstance(index_type, LanesType):
            index = _convert_value(context, builder, index, index_type, index_lanes)
            stride = _convert_value(context, builder, stride, types.intp, index_lanes)
            offsets = builder.add(offsets, builder.mul(index, stride))
        else:
            index = context.cast(builder, index, index_type, types.intp)
            base = builder.gep(base, [builder.mul(index, stride)])
    lanes = map(cgutils.int32_t, range(LANE_COUNT))
    return [builder.gep(base, [builder.extract_element(offsets, lane)]) for lane in lanes]


@intrinsic
def gather_lanes(typing_context: Any, array: Any, index: Any) -> Any:
    """Return `array[index]` for each lane. `index` is a tuple of vectors and scalars."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        result = context.get_value_type(signature.return_type)(None)
        for lane, pointer in enumerate(_compute_pointers(context, builder, signature, arguments)):
            result = builder.insert_element(result, builder.load(pointer), cgutils.int32_t(lane))
        return result

    return LanesType(array.dtype)(array, index), emit


@intrinsic
def scatter_lanes(typing_context: Any, array: Any, index: Any, values: Any) -> Any:
    """Assign `array[index] = values` for each lane."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = _convert_value(context, builder, arguments[2], values, LanesType(array.dtype))
        for lane, pointer in enumerate(_compute_pointers(context, builder, signature, arguments)):
            builder.store(builder.extract_element(vector, cgutils.int32_t(lane)), pointer)

    return types.none(array, index, values), emit


@intrinsic
def load_lanes(typing_context: Any, array: Any, index: Any) -> Any:
    """Return `LANE_COUNT` consecutive elements, from the tuple of scalars `index` on."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _compute_pointers(context, builder, signature, arguments)[0]
        vector_type = context.get_value_type(signature.return_type)
        return builder.load(builder.bitcast(pointer, vector_type.as_pointer()), align=1)

    return LanesType(array.dtype)(array, index), emit


@intrinsic
def store_lanes(typing_context: Any, array: Any, index: Any, values: Any) -> Any:
    """Write `values` to consecutive elements, from the tuple of scalars `index` on."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = _compute_pointers(context, builder, signature, arguments)[0]
        vector = _convert_value(context, builder, arguments[2], values, LanesType(array.dtype))
        builder.store(vector, builder.bitcast(pointer, vector.type.as_pointer()), align=1)

    return types.none(array, index, values), emit


@intrinsic
def load_masked_lanes(typing_context: Any, array: Any, index: Any, mask: Any) -> Any:
    """Return `load_lanes(array, index)` where `mask` is set. The others are 0, and not read."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _compute_pointers(context, builder, signature, arguments)[0]
        vector_type = context.get_value_type(signature.return_type)
        prefix = "f" if isinstance(array.dtype, types.Float) else "i"
        name = f"llvm.masked.load.v{LANE_COUNT}{prefix}{array.dtype.bitwidth}.p0"
        alignment = cgutils.int32_t(1)
        return _call_intrinsic(
            builder, name, vector_type, pointer, alignment, arguments[2], vector_type(None)
        )

    return LanesType(array.dtype)(array, index, mask), emit


@inline
def gather_row(array: np.ndarray, index: Lanes) -> LanesVector:
    """Return the first three elements of `array[index]` for each lane."""
    return (
        gather_lanes(array, (index, 0)),
        gather_lanes(array, (index, 1)),
        gather_lanes(array, (index, 2)),
    )


@inline
def cast_vector(vector: LanesVector, dtype: type) -> LanesVector:
    """Apply `cast_lanes` to each component of `vector`."""
    return cast_lanes(vector[0], dtype), cast_lanes(vector[1], dtype), cast_lanes(vector[2], dtype)


@inline
def gather_from(indices: np.ndarray, start: int) -> Lanes:
    """Return `indices[start:]`. The last element repeats beyond the end."""
    return gather_lanes(indices, (min(get_lane_indices() + start, len(indices) - 1),))


@inline
def unravel_lanes(indices: Lanes, width: int) -> tuple[Lanes, Lanes]:
    """Return `divmod(indices, width)` as int32. Processors have no vector integer division."""
    rows = cast_lanes((cast_lanes(indices, np.float64) + 0.5) / width, np.int32)
    return rows, cast_lanes(indices, np.int32) - rows * width
