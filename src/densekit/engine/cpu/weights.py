"""A network's parameters in the engine's layouts, with the copies derived from them."""

from collections.abc import Iterable, Mapping
from math import prod
from typing import NamedTuple

from densekit.engine.cpu.compiler.target import Simd
from densekit.engine.cpu.kernel import KernelCall
from densekit.engine.cpu.kernels.copies import Convert, Pack, Transpose, Unpack
from densekit.engine.cpu.kernels.front import RampHeights
from densekit.engine.cpu.memory import Matrix
from densekit.spec.architecture import Architecture
from densekit.spec.arrays import Array
from densekit.spec.operations import Product


class WeightCopy(NamedTuple):
    """A layer's weights as a product reads them, if that is not as the master has them."""

    name: str
    matrix: Matrix
    flipped: bool  # It is the master's transpose.

    def refresh(self, block: Matrix, row: int = 0, column: int = 0) -> KernelCall:
        """Return the call that brings the copy of the master's block at this corner up to date."""
        if self.flipped:
            return Transpose()(source=block, out=self.matrix.block(column, row))
        return Convert()(source=block, out=self.matrix.block(row, column))


class PackedParameters:
    """`masters` holds each parameter by name, a vector as one row, with its optimiser's state.

    The weights named in `transposed` are held as their transposes. `heights` holds the running
    sums of a ramp's increments.
    """

    def __init__(self, architecture: Architecture, simd: Simd, n_slots: int) -> None:
        """Make room for all but the layers' weights, whose layouts depend on the job."""
        self.simd, self._n_slots = simd, n_slots
        self.masters: dict[str, Matrix] = {}
        self.transposed: set[str] = set()
        self.heights: dict[str, Matrix] = {}
        self._copies: dict[tuple[str, bool, bool], WeightCopy] = {}
        for name, shape in architecture.shapes.items():
            if not name.endswith(".weights"):
                self.masters[name] = Matrix.row_major(simd, prod(shape[:-1]), shape[-1], n_slots)
            if name.endswith(".increments"):
                self.heights[name] = Matrix.row_major(simd, *shape)
        widest = max(layer.n_outputs for layer in architecture.layers)
        self._zeros = Matrix.row_major(simd, 1, widest)

    def vector(self, name: str | None) -> Matrix:
        """Zeros stand in for an absent bias or parameter."""
        return self._zeros if name is None else self.masters[name]

    def add_weights(self, product: Product, *, transposed: bool = False) -> None:
        n_rows, n_columns = product.n_inputs, product.n_outputs
        if transposed:
            self.transposed.add(product.weights)
            n_rows, n_columns = n_columns, n_rows
        self.masters[product.weights] = Matrix.panelled(self.simd, n_rows, n_columns, self._n_slots)

    def copy_of(self, name: str, *, transposed: bool, bfloat16: bool) -> WeightCopy | None:
        """Return a layer's weights in this form, or None if the master has it."""
        master, flipped = self.masters[name], transposed != (name in self.transposed)
        if not (flipped or bfloat16):
            return None
        key, height, width = (name, transposed, bfloat16), master.n_rows, master.n_columns
        if key not in self._copies:
            shape = (width, height) if flipped else (height, width)
            matrix = Matrix.panelled(self.simd, *shape, bfloat16=bfloat16)
            self._copies[key] = WeightCopy(name, matrix, flipped)
        return self._copies[key]

    def heights_call(self, name: str) -> KernelCall:
        return RampHeights()(increments=self.masters[name], heights=self.heights[name])

    def _upright(self, name: str, plain: Array) -> Matrix:
        """Return the master, or room for its transpose, to copy to or from a plain array."""
        master = self.masters[name]
        if plain.size != master.n_rows * master.n_columns or not plain.flags.c_contiguous:
            raise ValueError(f"{name} does not fit the network.")
        return Matrix.panelled(self.simd, *plain.shape) if name in self.transposed else master

    def packing_calls(self, parameters: Mapping[str, Array]) -> list[KernelCall]:
        """Return calls that fill the masters from plain, contiguous arrays."""
        calls = []
        for name, master in self.masters.items():
            plain, upright = parameters[name], self._upright(name, parameters[name])
            calls.append(Pack()(source=plain, n_bytes=plain.itemsize, out=upright))
            if upright is not master:
                calls.append(Transpose()(source=upright, out=master))
        return calls

    def unpacking_calls(self, arrays: Mapping[str, Array], slot: int = 0) -> list[KernelCall]:
        """Return calls that copy a slot of the masters to plain arrays of the same type."""
        calls = []
        for name, master in self.masters.items():
            plain, upright = arrays[name], self._upright(name, arrays[name])
            if plain.dtype != self.simd.dtype or not plain.flags.writeable:
                raise ValueError(f"{name} cannot be overwritten.")
            if upright is not master:
                calls.append(Transpose()(source=master.slot(slot), out=upright))
            source = master.slot(slot) if upright is master else upright
            calls.append(Unpack()(source=source, out=plain))
        return calls

    def deriving_calls(self, copies: Iterable[WeightCopy]) -> list[KernelCall]:
        """Return calls that bring the heights and these copies up to date."""
        refreshes = [copy.refresh(self.masters[copy.name]) for copy in copies]
        return [*map(self.heights_call, self.heights), *refreshes]
