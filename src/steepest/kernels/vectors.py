"""SIMD types for kernels, and the padded arrays that they index.

A vector has eight float64 lanes: `array[slice_lanes(j)]` is entries j to j + 7 of a padded array.
Arithmetic broadcasts scalars, so one loop serves dense rows (eight columns per iteration) and
sparse rows (one). LLVM maps a vector to the registers that the processor has.

A register has its array's dtype and this processor's width. Its lanes are never summed together,
so the width affects the speed but not the result.
"""

import math
import operator
from collections.abc import Callable
from ctypes import addressof, c_char
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import config, extending, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

type Function = Callable[..., Any]
# Numba's annotations count the typing context as one of the caller's arguments.
intrinsic: Callable[[Function], Function] = extending.intrinsic
float_intrinsic: Callable[[Function], Callable[..., float]] = intrinsic

LANES = 8
INT32, DOUBLE = ir.IntType(32), ir.DoubleType()
DOUBLES = ir.VectorType(DOUBLE, LANES)
CPU_FEATURES = config.CPU_FEATURES  # type: ignore[attr-defined]
if CPU_FEATURES is None:
    CPU_FEATURES = binding.get_host_cpu_features().flatten()
REGISTER_BYTES = 64 if "+avx512f" in CPU_FEATURES else 32


def allocate_padded(*shape: int) -> np.ndarray:
    """Return zeros aligned to a cache line, with the last axis padded to a multiple of `LANES`."""
    shape = (*shape[:-1], shape[-1] + -shape[-1] % LANES)
    size = math.prod(shape)
    buffer = np.zeros(size + LANES)
    start = -addressof(c_char.from_buffer(buffer.data)) // 8 % LANES
    return buffer[start : start + size].reshape(shape)


def copy_padded(values: np.ndarray) -> np.ndarray:
    padded = allocate_padded(*values.shape)
    padded[..., : values.shape[-1]] = values
    return padded


def allocate_padded_params(column_count: int, *shape: int) -> np.ndarray:
    """Return zeros for padded coefficients and, as the last entry, an intercept.

    The intercept is in a separate vector, so storing it never stalls a load of coefficients.
    """
    return allocate_padded(*shape, column_count + -column_count % LANES + 1)


def pad_params(params: np.ndarray) -> np.ndarray:
    column_count = params.shape[-1] - 1
    padded = allocate_padded_params(column_count, *params.shape[:-1])
    padded[..., :column_count], padded[..., -1] = params[..., :-1], params[..., -1]
    return padded


def unpad_params(padded: np.ndarray, column_count: int) -> np.ndarray:
    return np.concatenate([padded[..., :column_count], padded[..., -1:]], axis=-1)


class VectorType(types.Type):
    def __init__(self, dtype: types.Float, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"{dtype}x{count}")


class LaneSliceType(types.Type):
    pass


def _make_vector_model(manager: Any, vector: VectorType) -> models.PrimitiveModel:
    element = manager.lookup(vector.dtype).get_value_type()
    return models.PrimitiveModel(manager, vector, ir.VectorType(element, vector.count))


VECTOR, LANE_SLICE = VectorType(types.float64, LANES), LaneSliceType("lanes")
register_model(VectorType)(_make_vector_model)
register_model(LaneSliceType)(lambda dmm, type_: models.PrimitiveModel(dmm, type_, ir.IntType(64)))


def emit_call(builder: Any, name: str, return_type: Any, *args: Any, **flags: Any) -> Any:
    signature = ir.FunctionType(return_type, [arg.type for arg in args])
    function = cgutils.get_or_insert_function(builder.module, signature, name)
    return builder.call(function, args, **flags)


def emit_pointer(
    context: Any, builder: Any, array_type: Any, array: Any, offset: Any, pointee: Any = DOUBLES
) -> Any:
    """Return the address of the entry at flat index `offset`, as a pointer to `pointee`."""
    data = context.make_array(array_type)(context, builder, array).data
    address = builder.gep(data, [offset], source_etype=context.get_data_type(array_type.dtype))
    return builder.bitcast(address, pointee.as_pointer())


def emit_broadcast(builder: Any, value: Any, count: int = LANES) -> Any:
    if isinstance(value.type, ir.VectorType):
        return value
    first = builder.insert_element(ir.VectorType(value.type, count)(None), value, INT32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(INT32, count)(None))


def _emit_masked_loads(builder: Any, pointers: list[Any], vector: Any, length: Any) -> list[Any]:
    """Load the LLVM type `vector` from each pointer, with zeros after the first `length` lanes."""
    count, slots = vector.count, [cgutils.alloca_once(builder, vector) for _ in pointers]
    # Arm emulates masked loads, so only the last vector of a row uses one.
    with builder.if_else(builder.icmp_signed(">=", length, length.type(count))) as (full, partial):
        with full:
            for pointer, slot in zip(pointers, slots, strict=True):
                builder.store(builder.load(pointer, align=1, typ=vector), slot)
        with partial:
            limit = emit_broadcast(builder, builder.trunc(length, INT32), count)
            mask = builder.icmp_signed("<", limit.type(list(range(count))), limit)
            name = f"llvm.masked.load.v{count}{vector.element.intrinsic_name}.p0"
            for pointer, slot in zip(pointers, slots, strict=True):
                value = emit_call(builder, name, vector, pointer, INT32(1), mask, vector(None))
                builder.store(value, slot)
    return [builder.load(slot) for slot in slots]


@intrinsic
def slice_lanes(_: Any, start: Any) -> Any:
    return LANE_SLICE(types.int64), lambda context, builder, signature, args: args[0]


@float_intrinsic
def make_zero_vector(_: Any) -> Any:
    return VECTOR(), lambda *_: DOUBLES(None)


@float_intrinsic
def load_masked(_: Any, array: Any, offset: Any, length: Any) -> Any:
    """Load up to `length` floats from flat index `offset`. The remaining lanes are zero."""

    def emit_code(context: Any, builder: Any, _: Any, args: Any) -> Any:
        vector = ir.VectorType(context.get_data_type(array.dtype), LANES)
        pointer = emit_pointer(context, builder, array, args[0], args[1], vector)
        return builder.fpext(_emit_masked_loads(builder, [pointer], vector, args[2])[0], DOUBLES)

    return VECTOR(array, types.int64, types.int64), emit_code


@intrinsic
def prefetch_entry(_: Any, array: Any, offset: Any) -> Any:
    """Prefetch the entry at flat index `offset`, which may be out of bounds."""

    def emit_code(context: Any, builder: Any, _: Any, args: Any) -> None:
        pointer = emit_pointer(context, builder, array, args[0], args[1], ir.IntType(8))
        emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, *map(INT32, (0, 3, 1)))

    return types.void(array, types.int64), emit_code


@float_intrinsic
def sum_lanes(_: Any, value: Any) -> Any:
    """Return the sum of a vector's lanes, or a scalar unchanged."""

    def emit_code(context: Any, builder: Any, _: Any, args: Any) -> Any:
        if value != VECTOR:
            return args[0]
        name = f"llvm.vector.reduce.fadd.v{LANES}f64"
        return emit_call(builder, name, DOUBLE, DOUBLE(-0.0), args[0], fastmath=("reassoc",))

    return types.float64(value), emit_code


def _emit_getitem(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    pointer = emit_pointer(context, builder, signature.args[0], *args)
    return builder.load(pointer, align=8, typ=DOUBLES)


def _emit_setitem(context: Any, builder: Any, signature: Any, args: Any) -> None:
    pointer = emit_pointer(context, builder, signature.args[0], *args[:2])
    builder.store(emit_broadcast(builder, args[2]), pointer, align=8)


def _emit_sqrt(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return emit_call(builder, f"llvm.sqrt.v{LANES}f64", DOUBLES, args[0])


type_callable(operator.getitem)(lambda _: lambda array, j: VECTOR if j == LANE_SLICE else None)
type_callable(operator.setitem)(lambda _: lambda a, j, x: types.void if j == LANE_SLICE else None)
type_callable(math.sqrt)(lambda _: lambda x: VECTOR if x == VECTOR else None)
lower_builtin(operator.getitem, types.Array, LaneSliceType)(_emit_getitem)
lower_builtin(operator.setitem, types.Array, LaneSliceType, types.Any)(_emit_setitem)
lower_builtin(math.sqrt, VectorType)(_emit_sqrt)


def _register_binary(function: Function, emit_operation: Function) -> None:
    """Overload a binary `function` for two vectors, or for a vector and a scalar."""

    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        count = signature.return_type.count
        return emit_operation(builder, *(emit_broadcast(builder, arg, count) for arg in args))

    def infer_type(a: types.Type, b: types.Type) -> VectorType | None:
        vector = a if isinstance(a, VectorType) else b
        if isinstance(vector, VectorType) and {a, b} <= {vector, vector.dtype}:
            return vector
        return None

    type_callable(function)(lambda _: infer_type)
    for pair in (VectorType, VectorType), (VectorType, types.Float), (types.Float, VectorType):
        lower_builtin(function, *pair)(emit_code)


def _make_emitter(opcode: str) -> Function:
    return lambda builder, a, b: getattr(builder, opcode)(a, b, flags=("contract",))


for _name, _opcode in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _register_binary(getattr(operator, _name), _make_emitter(_opcode))
    _register_binary(getattr(operator, f"i{_name}"), _make_emitter(_opcode))
_register_binary(max, lambda builder, a, b: builder.select(builder.fcmp_ordered(">", b, a), b, a))
_register_binary(min, lambda builder, a, b: builder.select(builder.fcmp_ordered("<", b, a), b, a))


def _get_register_type(array: Any) -> VectorType:
    return VectorType(array.dtype, REGISTER_BYTES * 8 // array.dtype.bitwidth)


@intrinsic
def load_register(_: Any, array: Any, offset: Any) -> Any:
    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        pointer = emit_pointer(context, builder, array, args[0], args[1], vector)
        return builder.load(pointer, align=1, typ=vector)

    return _get_register_type(array)(array, types.int64), emit_code


@intrinsic
def store_register(_: Any, array: Any, offset: Any, value: Any) -> Any:
    def emit_code(context: Any, builder: Any, _: Any, args: Any) -> None:
        pointer = emit_pointer(context, builder, array, args[0], args[1], args[2].type)
        builder.store(args[2], pointer, align=1)

    return types.void(array, types.int64, _get_register_type(array)), emit_code


@intrinsic
def fill_register(_: Any, array: Any, value: Any) -> Any:
    """Broadcast `value`, cast to the dtype of `array`, to every lane."""
    vector = _get_register_type(array)

    def emit_code(context: Any, builder: Any, _: Any, args: Any) -> Any:
        scalar = context.cast(builder, args[1], value, array.dtype)
        return emit_broadcast(builder, scalar, vector.count)

    return vector(array, value), emit_code


@intrinsic
def select_less(_: Any, a: Any, b: Any, if_less: Any, otherwise: Any) -> Any:
    def emit_code(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *args[:2]), *args[2:])

    return if_less(a, b, if_less, otherwise), emit_code


@intrinsic
def transpose_square(
    _: Any,
    X: Any,
    row: Any,
    max_row: Any,
    column: Any,
    origin: Any,
    out: Any,
    start: Any,
    step: Any,
) -> Any:
    """Store column j of a register-sized square of `X - origin` at `out.flat[start + j * step]`.

    The square starts at (`row`, `column`). Its row indices are clamped to `max_row`.
    """

    def emit_code(context: Any, builder: Any, _: Any, args: Any) -> None:
        matrix, row, max_row, column, center, tile, start, step = args
        vector = context.get_value_type(_get_register_type(X))
        source, count = context.make_array(X)(context, builder, matrix), vector.count
        width, itemsize = builder.extract_value(source.shape, 1), X.dtype.bitwidth // 8
        stride = builder.sdiv(builder.extract_value(source.strides, 0), width.type(itemsize))
        pointers = []
        for i in range(count):
            index = builder.add(row, row.type(i))
            index = builder.select(builder.icmp_signed("<", index, max_row), index, max_row)
            offset = builder.add(builder.mul(index, stride), column)
            pointers.append(emit_pointer(context, builder, X, matrix, offset, vector))
        pointer = emit_pointer(context, builder, origin, center, column, vector)
        shift = builder.load(pointer, align=1, typ=vector)
        rows = _emit_masked_loads(builder, pointers, vector, builder.sub(width, column))
        rows, half = [builder.fsub(values, shift) for values in rows], count // 2
        # Interleaving the two halves of the rows log2(count) times transposes them.
        masks = [
            ir.VectorType(INT32, count)([lane + i // 2 + i % 2 * count for i in range(count)])
            for lane in (0, half)
        ]
        for _ in range(count.bit_length() - 1):
            pairs = zip(rows[:half], rows[half:], strict=True)
            rows = [builder.shuffle_vector(a, b, mask) for a, b in pairs for mask in masks]
        for j, values in enumerate(rows):
            offset = builder.add(start, builder.mul(step, start.type(j)))
            pointer = emit_pointer(context, builder, out, tile, offset, vector)
            builder.store(values, pointer, align=1)

    int64 = types.int64
    return types.void(X, int64, int64, int64, origin, out, int64, int64), emit_code
