"""Matrices in the engine's layouts. Padding is zero, and stays zero.

Element (r, c) lies at (c // panel)·panel_stride + r·row_stride + c % panel. With row_stride equal
to the panel width, each strip of columns is contiguous: the "panelled" layout that products read.
With panel_stride equal to it, the matrix is row-major.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from densekit.engine.cpu.compiler.target import Simd
from densekit.spec.arrays import Array

BFLOAT16 = np.dtype(np.uint16)  # NumPy has no such float, so arrays hold its bits.
_LINE = 64
_LEAST_ALIGNED = 10_000


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def aligned_zeros(size: int, dtype: np.dtype[Any]) -> tuple[Array, int]:
    """Return zeros that have their cache lines to themselves, and their address."""
    raw = np.zeros(size + 2 * _LINE // dtype.itemsize, dtype)
    address = raw.ctypes.data
    skip = -address % _LINE
    return raw[skip // dtype.itemsize :][:size], address + skip


def plain_array(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """Return room for a parameter. A large one starts a cache line, which speeds single rows up."""
    if (size := math.prod(shape)) < _LEAST_ALIGNED:
        return np.empty(shape, dtype)
    return aligned_zeros(size, dtype)[0].reshape(shape)


def plain_copy(values: Array, dtype: np.dtype[Any] | None = None) -> Array:
    """Copy a parameter into a `plain_array`."""
    copy = plain_array(values.shape, dtype or values.dtype)
    copy[...] = values
    return copy


def _zeroed_slots(n_slots: int, size: int, dtype: np.dtype[Any]) -> tuple[Array, int]:
    values, address = aligned_zeros(n_slots * round_up(size, 16), dtype)
    return values.reshape(n_slots, -1), address


@dataclass(eq=False)
class Matrix:
    """`slots` holds one or more copies of the layout: a parameter, then its optimiser state."""

    n_rows: int
    n_columns: int
    panel: int
    row_stride: int
    panel_stride: int
    slots: Array
    address: int

    @classmethod
    def panelled(
        cls, simd: Simd, n_rows: int, n_columns: int, n_slots: int = 1, bfloat16: bool = False
    ) -> "Matrix":
        # Blocks of 16 rows, for transposing; an odd count, so that panels share no cache sets.
        panel_stride = (round_up(n_rows, 16) | 16) * simd.panel
        size = round_up(n_columns, simd.panel) // simd.panel * panel_stride
        memory = _zeroed_slots(n_slots, size, BFLOAT16 if bfloat16 else simd.dtype)
        return cls(n_rows, n_columns, simd.panel, simd.panel, panel_stride, *memory)

    @classmethod
    def row_major(cls, simd: Simd, n_rows: int, n_columns: int, n_slots: int = 1) -> "Matrix":
        row_stride = round_up(n_columns, simd.lanes)
        size = n_rows * row_stride + simd.panel  # A load may run past the last row.
        memory = _zeroed_slots(n_slots, size, simd.dtype)
        return cls(n_rows, n_columns, simd.panel, row_stride, simd.panel, *memory)

    @classmethod
    def unpadded(cls, simd: Simd, plain: Array) -> "Matrix":
        """Share a contiguous (rows, columns) array. It has no padding for a kernel to read."""
        n_rows, n_columns = plain.shape
        return cls(n_rows, n_columns, simd.panel, n_columns, simd.panel, plain, plain.ctypes.data)

    @property
    def is_bfloat16(self) -> bool:
        return bool(self.slots.dtype == BFLOAT16)

    @property
    def slot_stride(self) -> int:
        return int(self.slots.shape[1])

    def block(self, row: int, column: int, height: int = 0, width: int = 0) -> "Matrix":
        """Return the part from an element on, by default to the edges, as a kernel's argument.

        In a panelled matrix, the column must start a panel.
        """
        panels, rest = divmod(column, self.panel)
        offset = panels * self.panel_stride + row * self.row_stride + rest
        shape = height or self.n_rows - row, width or self.n_columns - column
        address = self.address + offset * self.slots.itemsize
        return Matrix(*shape, self.panel, self.row_stride, self.panel_stride, self.slots, address)

    def slot(self, number: int) -> "Matrix":
        """Return one slot, as a kernel's argument."""
        return replace(self, address=self.address + number * self.slots.strides[0])

    def _panels(self) -> Array:
        """Return a view of shape (slots, rows, panels, columns of a panel)."""
        shape = len(self.slots), self.n_rows, -(-self.n_columns // self.panel), self.panel
        steps = self.slot_stride, self.row_stride, self.panel_stride, 1
        strides = [self.slots.itemsize * step for step in steps]
        return np.ndarray(shape, self.slots.dtype, self.slots, strides=strides)

    def copy_of_first_slot(self) -> "Matrix":
        """The copy is for unpacking, not for kernels."""
        return replace(self, slots=self.slots[:1].copy(), address=0)

    def paired_with(self, plain: Array, slot: int) -> Iterator[tuple[Array, Array]]:
        """Yield matching views of a slot and of a (rows, columns) array, to copy either way."""
        whole, rest = divmod(self.n_columns, self.panel)
        split, panels = whole * self.panel, self._panels()
        if not plain.flags.c_contiguous:  # NumPy transposes quickly only what fits in the cache.
            for number, start in enumerate(range(0, split, self.panel)):
                yield panels[slot, :, number], plain[:, start : start + self.panel]
        elif whole:
            shape = self.n_rows, whole, self.panel
            yield panels[slot, :, :whole], plain[:, :split].reshape(shape)
        if rest:
            yield panels[slot, :, whole, :rest], plain[:, split:]
