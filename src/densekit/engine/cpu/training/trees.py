"""Kernels that grow and apply oblivious decision trees (Kohavi, 1994), for gradient boosting.

Every node at one depth has the same split, so a row's leaf is a number with a bit for each depth.
Inputs are bytes, as (inputs, rows). Gradients and outputs are float32, as (rows, lanes): a lane for
each output, zeros, and last the curvature. Rows are padded to a multiple of `ROWS_AT_ONCE`.
"""

import ctypes
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from densekit.engine.cpu.compiler.code import Code
from densekit.engine.cpu.compiler.jit import address_of
from densekit.engine.cpu.compiler.target import Simd, current_target
from densekit.engine.cpu.compiler.values import BYTE, FLOAT, INT64, VOID, Number, Pointer
from densekit.spec.arrays import Array

ROWS_AT_ONCE = 64
MOST_OUTPUTS = 15
MOST_BINS = 127  # So that a bin and a leaf are the same whether or not a byte has a sign.
_WIDTH = 16  # Splits are scored this many sums at a time.
_APPLIED_ROWS = 1024  # These stay in the first-level cache while the trees go by.
_TYPE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)


def lanes_for(n_outputs: int) -> int:
    return 1 << n_outputs.bit_length()


def _descend(
    code: Code, bins: Pointer, split: Pointer, level: Number, leaves: Pointer, n_rows: Number
) -> None:
    """Set a bit of each row's leaf if its bin lies from split[1] to split[2]."""
    low, high, bit = (
        n.to(BYTE).spread(ROWS_AT_ONCE) for n in (split[1], split[2], code.integer(1) << level)
    )
    for row in code.range(0, n_rows, ROWS_AT_ONCE):
        own, place = ((start + row).cast(BYTE, ROWS_AT_ONCE) for start in (bins, leaves))
        outside = (own.load() < low) | (own.load() > high)
        before = level.equals(0).choose(low.like(0), place.load())
        place.store(before | outside.choose(0, bit))


def _add_leaf_values(
    code: Code, values: Pointer, leaves: Pointer, outputs: Pointer, n_rows: Number
) -> None:
    for row in code.range(0, n_rows):
        own = (values + leaves[row].to(INT64) * values.lanes).load()
        (outputs + row * outputs.lanes).add(own)


def _curvatures(sums: Number, lanes: int) -> Number:
    """Give each lane the last of its group."""
    return sums.shuffled(sums, [i | (lanes - 1) for i in range(sums.lanes)])


@dataclass(frozen=True)
class _Grow:
    """Grows the tree numbered by the first integer on a window of rows, and adds its values."""

    lanes: int

    def build(self, simd: Simd) -> Code:
        code, lanes = Code(simd, n_pointers=1, n_integers=3, result=VOID), self.lanes
        [words], (tree, first, stop) = code.pointers, code.integers
        bins, leaves = words.follow(0, BYTE), words.follow(1, BYTE)
        gradients, outputs, sums, values = (
            words.follow(i, FLOAT).cast(FLOAT, lanes) for i in (2, 3, 4, 5)
        )
        splits, inputs, offered = (words.follow(i, INT64) for i in (6, 7, 8))
        rate, penalty = (words.follow(9, FLOAT)[i] for i in (0, 1))
        n_rows, n_training, depth, n_offered = (words[i] for i in (10, 11, 12, 13))
        for level in code.range(0, depth):
            split, best = splits + (tree * depth + level) * 3, code.variable(penalty.like(-1))
            stride = (code.integer(lanes) << level).at_least(_WIDTH)  # Of one bin's sums.
            for turn in code.range(0, n_offered):
                chosen = offered[level * n_offered + turn]
                n_bins, is_category = inputs[2 * chosen], inputs[2 * chosen + 1]
                self._clear(code, sums, (n_bins + 1) * stride)
                own, mask = bins + chosen * n_rows, (code.integer(1) << level) - 1
                for row in code.range(first, stop):
                    place = own[row].to(INT64) * stride + (leaves[row].to(INT64) & mask) * lanes
                    (sums + place).add((gradients + row * lanes).load())
                for high, gain in self._gains(code, sums, n_bins, stride, is_category, penalty):
                    with code.when(gain > best.value):
                        best.value = gain
                        split[0], split[1], split[2] = chosen, high * is_category, high
            _descend(code, bins + split[0] * n_rows, split, level, leaves, n_rows)
        size = code.integer(lanes) << depth
        self._clear(code, sums, size)
        for row in code.range(0, n_training):
            (sums + leaves[row].to(INT64) * lanes).add((gradients + row * lanes).load())
        for i in code.range(0, size, lanes):
            total = (sums + i).load()
            step = total / (_curvatures(total, lanes) + penalty) * -rate
            is_output = code.integer(lanes - 1).first_lanes(lanes)
            (values + (tree * size + i)).store(is_output.choose(step, 0))
        _add_leaf_values(code, values + tree * size, leaves, outputs, n_rows)
        code.builder.ret_void()
        return code

    def _clear(self, code: Code, sums: Pointer, size: Number) -> None:
        wide = sums.cast(FLOAT, _WIDTH)
        for i in code.range(0, size, _WIDTH):
            (wide + i).store(code.integer(0).to(FLOAT).spread(_WIDTH))

    def _gains(
        self,
        code: Code,
        sums: Pointer,
        n_bins: Number,
        stride: Number,
        is_category: Number,
        penalty: Number,
    ) -> Iterator[tuple[Number, Number]]:
        """Yield each bin with Σ gradient² / curvature over the leaves, if it ends the left side.

        A category's left side is that bin alone.
        """
        wide, zeros = sums.cast(FLOAT, _WIDTH), penalty.like(0).spread(_WIDTH)
        totals = wide + n_bins * stride
        for i in code.range(0, stride, _WIDTH):
            running = code.variable(zeros)
            for number in code.range(0, n_bins):
                place = wide + (number * stride + i)
                running.value += place.load()
                place.store(is_category.equals(1).choose(place.load(), running.value))
            (totals + i).store(running.value)
        is_gradient = (code.integer(0).counting(_WIDTH) & (self.lanes - 1)) < self.lanes - 1
        for number in code.range(0, n_bins - 1 + is_category):
            gain = code.variable(zeros)
            for i in code.range(0, stride, _WIDTH):
                left = (wide + (number * stride + i)).load()
                for side in left, (totals + i).load() - left:
                    curvatures = _curvatures(side, self.lanes).at_least(0)
                    gain.value += side * side / (curvatures + penalty)
            yield number, is_gradient.choose(gain.value, 0).total()


@dataclass(frozen=True)
class _Apply:
    """Adds the values of trees to the outputs. The integers are the rows, trees and depth."""

    lanes: int

    def build(self, simd: Simd) -> Code:
        code, lanes = Code(simd, n_pointers=1, n_integers=3, result=VOID), self.lanes
        [words], (n_rows, n_trees, depth) = code.pointers, code.integers
        bins, splits = words.follow(0, BYTE), words.follow(1, INT64)
        values, outputs = (words.follow(i, FLOAT).cast(FLOAT, lanes) for i in (2, 3))
        leaves = code.scratch(_APPLIED_ROWS // 8).cast(BYTE)
        for first in code.range(0, n_rows, _APPLIED_ROWS):
            count = (n_rows - first).at_most(_APPLIED_ROWS)
            for tree in code.range(0, n_trees):
                for level in code.range(0, depth):
                    split = splits + (tree * depth + level) * 3
                    _descend(code, bins + (split[0] * n_rows + first), split, level, leaves, count)
                own = values + (tree << depth) * lanes
                _add_leaf_values(code, own, leaves, outputs + first * lanes, count)
        code.builder.ret_void()
        return code


def _compiled(routine: _Grow | _Apply) -> Callable[[int, int, int, int], None]:
    return _TYPE(address_of(routine, Simd(current_target(), np.dtype(np.float32))))


class TreeGrower:
    """Grows trees one by one. The caller fills in `gradients` for the first `n_training` rows.

    `inputs` has a row for each input: its number of bins, and whether it is a category. `splits`
    gets each tree's input and range of bins at each depth, and `values` its leaves' outputs.
    """

    def __init__(
        self,
        bins: Array,
        inputs: Array,
        n_training: int,
        n_outputs: int,
        shape: tuple[int, int, int],
        rate: float,
        penalty: float,
    ) -> None:
        """`shape` is the most trees, their depth, and the inputs that each depth chooses among."""
        (n_trees, depth, n_offered), lanes, n_rows = shape, lanes_for(n_outputs), bins.shape[1]
        fits = bins.dtype == np.uint8 and bins.flags.c_contiguous and not n_rows % ROWS_AT_ONCE
        fits = fits and (bins.max(axis=1) < inputs[:, 0]).all() and inputs[:, 0].max() <= MOST_BINS
        if not (fits and n_training <= n_rows and depth <= 7 and lanes <= _WIDTH):
            raise ValueError("The bins do not fit the trees.")
        self.gradients, self.outputs = np.zeros((2, n_rows, lanes), np.float32)
        self.splits = np.zeros((n_trees, depth, 3), np.int64)
        self.values = np.zeros((n_trees, 2**depth, lanes), np.float32)
        self.n_trees, self._n_training = 0, n_training
        self._offered = np.zeros((depth, n_offered), np.int64)
        self._arrays = (
            *(bins, np.zeros(n_rows, np.uint8), self.gradients, self.outputs),
            np.zeros((MOST_BINS + 1) * max(lanes * 2**depth, _WIDTH), np.float32),
            *(self.values, self.splits, np.ascontiguousarray(inputs, np.int64), self._offered),
            np.array([rate, penalty], np.float32),
        )
        addresses = [array.ctypes.data for array in self._arrays]
        self._words = np.array([*addresses, n_rows, n_training, depth, n_offered])
        self._grow = partial(_compiled(_Grow(lanes)), self._words.ctypes.data)

    def grow(self, offered: Array, first: int, stop: int) -> None:
        """Choose splits on these rows and among these inputs, and values on all training rows."""
        if not (self.n_trees < len(self.splits) and 0 <= first < stop <= self._n_training):
            raise ValueError("There is no room for this tree.")
        np.remainder(offered, len(self._arrays[0]), out=self._offered)
        self._grow(self.n_trees, first, stop)
        self.n_trees += 1


def add_tree_outputs(bins: Array, splits: Array, values: Array, outputs: Array) -> None:
    """Add the trees' values to outputs (rows, lanes). All the arrays are as a `TreeGrower`'s."""
    arrays = bins, splits, values, outputs
    fits = outputs.shape == (bins.shape[1], values.shape[2]) and not len(outputs) % ROWS_AT_ONCE
    fits = fits and splits[..., 0].max(initial=0) < len(bins)
    if not (fits and all(array.flags.c_contiguous for array in arrays)):
        raise ValueError("The bins do not fit the trees.")
    words = np.array([array.ctypes.data for array in arrays])
    _compiled(_Apply(values.shape[2]))(words.ctypes.data, len(outputs), *splits.shape[:2])
