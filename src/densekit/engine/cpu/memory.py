"""Matrices in the engine's layouts. Padding is zero, and stays zero.

Element (r, c) lies at (c // panel)·panel_stride + r·row_stride + c % panel. With row_stride equal
to the panel width, each strip of columns is contiguous: the "panelled" layout that products read.
With panel_stride equal to it, the matrix is row-major.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from densekit.engine.cpu.target import Machine
from densekit.spec.architecture import Array

_LINE = 64


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def aligned_zeros(size: int, dtype: np.dtype[Any]) -> tuple[Array, int]:
    """Return zeros that have their cache lines to themselves, and their address."""
    raw = np.zeros(size + 2 * _LINE // dtype.itemsize, dtype)
    address = raw.ctypes.data
    skip = -address % _LINE
    return raw[skip // dtype.itemsize :][:size], address + skip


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
    def panelled(cls, machine: Machine, n_rows: int, n_columns: int, n_slots: int = 1) -> "Matrix":
        # Blocks of 16 rows, for transposing; an odd count, so that panels share no cache sets.
        panel_stride = (round_up(n_rows, 16) | 16) * machine.panel
        size = round_up(n_columns, machine.panel) // machine.panel * panel_stride
        return cls._zeros(machine, n_rows, n_columns, machine.panel, panel_stride, size, n_slots)

    @classmethod
    def row_major(cls, machine: Machine, n_rows: int, n_columns: int, n_slots: int = 1) -> "Matrix":
        row_stride = round_up(n_columns, machine.lanes)
        size = n_rows * row_stride + machine.panel  # A load may run past the last row.
        return cls._zeros(machine, n_rows, n_columns, row_stride, machine.panel, size, n_slots)

    @classmethod
    def _zeros(
        cls,
        machine: Machine,
        n_rows: int,
        n_columns: int,
        row_stride: int,
        panel_stride: int,
        size: int,
        n_slots: int,
    ) -> "Matrix":
        size = round_up(size, 16)
        values, address = aligned_zeros(n_slots * size, machine.dtype)
        slots = values.reshape(n_slots, size)
        return cls(n_rows, n_columns, machine.panel, row_stride, panel_stride, slots, address)

    @property
    def slot_stride(self) -> int:
        return int(self.slots.shape[1])

    def from_corner(self, row: int, column: int) -> "Matrix":
        """Return the part below and right of an element, for use as a kernel's argument.

        In a panelled matrix, the column must start a panel.
        """
        panels, rest = divmod(column, self.panel)
        offset = panels * self.panel_stride + row * self.row_stride + rest
        return Matrix(
            self.n_rows - row,
            self.n_columns - column,
            self.panel,
            self.row_stride,
            self.panel_stride,
            self.slots,
            self.address + offset * self.slots.itemsize,
        )

    def _panels(self, values: Array) -> Array:
        """View one slot's values as (rows, panels, columns of a panel)."""
        shape = self.n_rows, -(-self.n_columns // self.panel), self.panel
        strides = [values.itemsize * step for step in (self.row_stride, self.panel_stride, 1)]
        return np.ndarray(shape, values.dtype, values, strides=strides)

    def unpack(self, values: Array) -> Array:
        """Return one slot's values, or a copy's, as (rows, columns). The result may be a view."""
        return self._panels(values).reshape(self.n_rows, -1)[:, : self.n_columns]

    def pack(self, plain: Array, slot: int) -> None:
        panels = self._panels(self.slots[slot])
        whole, rest = divmod(self.n_columns, self.panel)
        split = whole * self.panel
        if whole:
            panels[:, :whole] = plain[:, :split].reshape(self.n_rows, whole, self.panel)
        if rest:
            panels[:, whole, :rest] = plain[:, split:]
