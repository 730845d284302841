"""bfloat16 storage, and the AVX-512 BF16 dot product, which adds two terms to each float32 sum.

A matrix in bfloat16 is laid out as any other. Values are rounded as they are stored, and a product
pairs two rows of its right operand in registers, so it can pair any two. Without the instructions
the same arithmetic is written out, so that any processor can test the rest.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from densekit.engine.cpu.compiler.code import Code
from densekit.engine.cpu.compiler.values import BFLOAT, FLOAT, INT16, INT32, Number, Pointer, call


def _seen_as(vector: Number, element: Any, lanes: int) -> Number:
    return Number(vector.builder, vector.builder.bitcast(vector.ir, ir.VectorType(element, lanes)))


class Bfloat16Pointer(Pointer):
    """The address of bfloat16 numbers, which loads and stores vectors of float32."""

    def __init__(self, code: Code, address: Pointer) -> None:
        super().__init__(code.builder, address.ir, INT16, code.lanes)
        self._native = code.simd.target.has("avx512bf16")

    def load(self, mask: Number | None = None) -> Number:
        return (super().load(mask).to(INT32) << 16).reinterpreted()

    def store(self, value: Number, mask: Number | None = None) -> None:
        """Round to nearest, with ties to even."""
        if self._native:
            kind, name = ir.VectorType(BFLOAT, 16), "llvm.x86.avx512bf16.cvtneps2bf16.512"
            converted = Number(self.builder, call(self.builder, name, kind, value.ir))
            rounded = _seen_as(converted, INT16, 16)
        else:
            bits = value.reinterpreted()
            rounded = ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).to(INT16)
        super().store(rounded, mask)

    def not_zero(self, lanes: int) -> Number:
        return (self.cast(INT16, lanes).load() & 0x7FFF).is_not_zero()


def broadcast_pair(code: Code, first: Pointer, second: Pointer) -> Number:
    """Return a vector with the two values in every lane. It reads two bytes beside each."""
    # Whole words are broadcast by the load unit alone.
    low, high = (place.cast(INT32)[0].spread(code.lanes) for place in (first, second + -1))
    size = 2 * code.lanes
    halves = _seen_as(low, INT16, size), _seen_as(high, INT16, size)
    pairs = Number.shuffled(*halves, [i + i % 2 * size for i in range(size)])
    return _seen_as(pairs, FLOAT, code.lanes)


def interleaved(first: Pointer, second: Pointer, columns: Sequence[int]) -> Number:
    """Return a vector whose lanes pair these columns of two rows."""
    size = len(columns) if max(columns) < len(columns) else 2 * len(columns)
    rows = first.cast(INT16, size).load(), second.cast(INT16, size).load()
    pairs = Number.shuffled(*rows, [column + row for column in columns for row in (0, size)])
    return _seen_as(pairs, FLOAT, len(columns))


def _unpacked_columns(lanes: int) -> list[int]:
    """Return the order in which VPUNPCKLWD, then VPUNPCKHWD, give two vectors' worth of columns."""
    return [i // 4 * 8 + half + i % 4 for half in (0, 4) for i in range(lanes)]


def paired_rows(
    code: Code, first: Pointer, second: Pointer, offsets: Sequence[Number | int]
) -> list[Number]:
    """Pair two rows, a vector for each offset. `in_column_order` undoes the order of the lanes."""
    lanes, order, vectors = code.lanes, _unpacked_columns(code.lanes), []
    for offset in offsets[:-1:2]:
        for half in order[:lanes], order[lanes:]:
            vectors.append(interleaved(first + offset, second + offset, half))
    if len(offsets) % 2:
        vectors.append(interleaved(first + offsets[-1], second + offsets[-1], range(lanes)))
    return vectors


def in_column_order(sums: Sequence[Number]) -> list[Number]:
    """Put one row's sums over `paired_rows` in the order of their columns."""
    lanes, ordered = sums[0].lanes, list(sums)
    places = np.argsort(_unpacked_columns(lanes)).tolist()
    for j in range(0, len(sums) - 1, 2):
        ordered[j] = sums[j].shuffled(sums[j + 1], places[:lanes])
        ordered[j + 1] = sums[j].shuffled(sums[j + 1], places[lanes:])
    return ordered


def add_pair_products(code: Code, x: Number, y: Number, total: Number) -> Number:
    """Return total + x₁y₁ + x₀y₀, for vectors with a pair in each lane."""
    if code.simd.target.has("avx512bf16"):
        pairs = (_seen_as(z, BFLOAT, 2 * z.lanes).ir for z in (x, y))
        name = "llvm.x86.avx512bf16.dpbf16ps.512"
        return Number(code.builder, call(code.builder, name, total.ir.type, total.ir, *pairs))
    for shift in (0, 16):
        a, b = ((z.reinterpreted() << shift & -0x10000).reinterpreted() for z in (x, y))
        total = a.multiply_add(b, total)
    return total
