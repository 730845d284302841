"""Where a network's parameters, optimiser state and batch lie in its one block of device memory."""

from collections.abc import Mapping
from math import prod

from densekit.engine.cuda.records import DeviceMatrix
from densekit.spec.architecture import Architecture
from densekit.spec.arrays import Array, Parameters

_LINE = 32  # Values in a cache line, at most.


def _round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple


def _padded(width: int) -> int:
    return _round_up(width, _LINE if width > 2 * _LINE else 8 if width > 4 else 4)


class MemoryLayout:
    """Slot 0 holds the parameters, the next slots their state, and buffers follow.

    A layer's parameters are padded matrices. A block's are transposed, so that each column of the
    front has its entries side by side, and a ramp's increments are followed by its heights.
    """

    def __init__(self, architecture: Architecture, n_slots: int) -> None:
        self._shapes = architecture.shapes
        self.size = 0
        self.parameters: dict[str, DeviceMatrix] = {}
        self.heights: dict[str, int] = {}
        for name, shape in self._shapes.items():
            if name.startswith("block"):
                self.parameters[name] = DeviceMatrix(self._reserve(prod(shape)), shape[0])
            else:
                self.parameters[name] = self.add(prod(shape[:-1]), shape[-1])
            if name.endswith(".increments"):
                self.heights[name] = self._reserve(prod(shape))
        self.slot_size = self.size
        self.size *= n_slots

    def _reserve(self, size: int) -> int:
        start = self.size
        self.size += _round_up(size, _LINE)
        return start

    def add(self, n_rows: int, width: int, *, flips: bool = False) -> DeviceMatrix:
        """Make room for a matrix, or for two if one is filled while the other is in use."""
        padded = _padded(width)
        stride = 2 * padded if flips else padded
        return DeviceMatrix(self._reserve(n_rows * stride), stride, stride - padded)

    def pack(self, values: Mapping[str, Array], slot: Array) -> None:
        slot.fill(0)
        for name, shape in self._shapes.items():
            self._view(slot, name)[...] = values[name].reshape(shape)
        for name, start in self.heights.items():
            self._view(slot, name, start)[1:] = self._view(slot, name)[:-1].cumsum(axis=0)

    def unpack(self, slot: Array) -> Parameters:
        return {name: self._view(slot, name).copy() for name in self._shapes}

    def _view(self, slot: Array, name: str, start: int | None = None) -> Array:
        shape, matrix = self._shapes[name], self.parameters[name]
        rest = slot[matrix.start if start is None else start :]
        if name.startswith("block"):
            return rest[: prod(shape)].reshape(shape[::-1]).T
        rows = rest[: prod(shape[:-1]) * matrix.stride].reshape(*shape[:-1], matrix.stride)
        return rows[..., : shape[-1]]
