"""Dot products of 8-bit vectors on x86 with AVX2 or AVX-512, three times as fast as in float32.

`vpmaddubsw` multiplies unsigned by signed bytes and adds adjacent pairs into 16 bits. Widening each
result to 32 bits would halve the rate, so the sums stay in 16 bits and wrap around. They are still
exact if the final sum fits. Within a chunk of columns, one sum takes columns 0 and 1 of every four,
and another takes columns 2 and 3. Limiting the norms of these halves bounds both sums.
"""

import math
from itertools import batched
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from steepest.kernels.rows import Array
from steepest.kernels.vectors import (
    CPU_FEATURES,
    INT32,
    LANES,
    REGISTER_BYTES,
    VectorType,
    emit_broadcast,
    emit_call,
    emit_pointer,
    intrinsic,
)

IS_SUPPORTED = ("+avx512bw" if REGISTER_BYTES == 64 else "+avx2") in CPU_FEATURES
PAIR_SUM_NAMES = {  # by the bytes in a register and the bits in an entry
    (32, 8): "avx2.pmadd.ub.sw",
    (32, 16): "avx2.pmadd.wd",
    (64, 8): "avx512.pmaddubs.w.512",
    (64, 16): "avx512.pmaddw.d.512",
}
REGISTER_LANES = REGISTER_BYTES // 4
PANEL_ROWS, PANEL_CENTERS = 6, 2 * REGISTER_LANES  # the sums fill 12 registers
MAX_CHUNK_WIDTH = 256
ROW_OFFSET = 128  # makes a row's bytes unsigned
# The largest entry, and the largest norm of a half before rounding, which adds at most 5.7.
# So a pair of products is at most 2 * 255 * 64, and a sum 209.7 * 155.7. Both are below 2^15.
ROW_LIMITS, CENTER_LIMITS = (127.0, 204.0), (64.0, 150.0)


def choose_chunk_shape(column_count: int) -> tuple[int, int]:
    """Return the count and the width of equal chunks that cover the columns."""
    count = math.ceil(column_count / MAX_CHUNK_WIDTH)
    return count, LANES * math.ceil(column_count / (count * LANES))


def pack_panels(centers: Array) -> Array:
    """Rearrange int8 `centers` of shape (centres, chunks, width) for `multiply_panel`.

    The axes become (panel, chunk, group of four columns, centre), with four bytes in an int32. Each
    chunk starts with an extra group: the initial 16-bit sums, which cancel `ROW_OFFSET`.
    """
    groups = centers.view(np.int32)
    half_sums = [
        centers[..., i::4].sum(axis=2) + centers[..., i + 1 :: 4].sum(axis=2) for i in (0, 2)
    ]
    initial_sums = (-ROW_OFFSET * np.stack(half_sums, axis=2)).astype(np.int16).view(np.int32)
    groups = np.concatenate([initial_sums, groups], axis=2)
    return np.moveaxis(groups.reshape(-1, PANEL_CENTERS, *groups.shape[1:]), 1, 3).copy()


def _emit_pair_sums(builder: Any, a: Any, b: Any) -> Any:
    """Multiply two registers, and add adjacent products into lanes of twice the width."""
    bits = a.type.element.width
    result = ir.VectorType(ir.IntType(2 * bits), a.type.count // 2)
    return emit_call(builder, f"llvm.x86.{PAIR_SUM_NAMES[REGISTER_BYTES, bits]}", result, a, b)


@intrinsic
def multiply_panel(_: Any, rows: Any, first_row: Any, panels: Any, panel_index: Any) -> Any:
    """Return, for each of `PANEL_ROWS` rows, two float32 registers of products with the centres.

    `rows` is uint8, of shape (rows, chunks, width). `panels` is from `pack_panels`.
    """
    register = VectorType(types.float32, REGISTER_LANES)
    result = types.UniTuple(types.UniTuple(register, 2), PANEL_ROWS)
    bytes_, words = (ir.VectorType(ir.IntType(8 * n), REGISTER_BYTES // n) for n in (1, 2))
    floats, index = ir.VectorType(ir.FloatType(), REGISTER_LANES), ir.IntType(64)

    def emit_code(context: Any, builder: Any, _: Any, args: Any) -> Any:
        shape = context.make_array(rows)(context, builder, args[0]).shape
        _, chunk_count, width = cgutils.unpack_tuple(builder, shape)
        stride = builder.mul(chunk_count, width)
        # These facts let LLVM omit the loop's tests for a zero or odd count.
        group_count = builder.shl(builder.lshr(width, index(3)), index(1))
        builder.assume(builder.icmp_signed(">", group_count, index(0)))

        def load_centers(group: Any, vector: Any) -> list[Any]:
            start = builder.mul(group, index(PANEL_CENTERS))
            offsets = start, builder.add(start, index(REGISTER_LANES))
            pointers = (emit_pointer(context, builder, panels, args[2], j, vector) for j in offsets)
            return [builder.load(pointer, align=1, typ=vector) for pointer in pointers]

        def broadcast_entries(row: int, column: Any) -> Any:
            offset = builder.add(builder.mul(builder.add(args[1], index(row)), stride), column)
            pointer = emit_pointer(context, builder, rows, args[0], offset, INT32)
            entries = builder.load(pointer, align=1, typ=INT32)
            return builder.bitcast(emit_broadcast(builder, entries, REGISTER_LANES), bytes_)

        def multiply_chunk(chunk: Any) -> list[Any]:
            first_group = builder.add(builder.mul(args[3], chunk_count), chunk)
            first_group = builder.mul(first_group, builder.add(group_count, index(1)))
            sums = allocate_slots(load_centers(first_group, words) * PANEL_ROWS)
            with cgutils.for_range(builder, group_count) as loop:
                group = builder.add(first_group, builder.add(loop.index, index(1)))
                centers = load_centers(group, bytes_)
                column = builder.add(builder.mul(chunk, width), builder.shl(loop.index, index(2)))
                for n, slot in enumerate(sums):
                    pairs = _emit_pair_sums(
                        builder, broadcast_entries(n // 2, column), centers[n % 2]
                    )
                    builder.store(builder.add(builder.load(slot), pairs), slot)
            ones = words([1] * words.count)
            wide_sums = (_emit_pair_sums(builder, builder.load(slot), ones) for slot in sums)
            return [builder.sitofp(values, floats) for values in wide_sums]

        def allocate_slots(values: list[Any]) -> list[Any]:
            allocate: Any = cgutils.alloca_once_value
            return [allocate(builder, value) for value in values]

        totals = allocate_slots(multiply_chunk(index(0)))  # a single chunk stays in registers
        with cgutils.for_range(builder, chunk_count, start=index(1)) as loop:
            for total, values in zip(totals, multiply_chunk(loop.index), strict=True):
                builder.store(builder.fadd(builder.load(total), values), total)
        pairs = batched(map(builder.load, totals), 2, strict=True)
        return cgutils.pack_array(builder, [cgutils.pack_array(builder, pair) for pair in pairs])

    return result(rows, types.int64, panels, types.int64), emit_code
