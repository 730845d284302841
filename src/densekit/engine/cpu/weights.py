"""A network's parameters in the engine's layouts, with the copies derived from them."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod

from densekit.engine.cpu.kernel import Call
from densekit.engine.cpu.kernels.copies import Pack
from densekit.engine.cpu.kernels.front import RampHeights
from densekit.engine.cpu.kernels.products import Transpose
from densekit.engine.cpu.memory import Matrix
from densekit.engine.cpu.target import Machine
from densekit.spec.architecture import Architecture
from densekit.spec.arrays import Array
from densekit.spec.operations import Product


def transpose_call(source: Matrix, out: Matrix, height: int, width: int) -> Call:
    return Transpose()(source=source, out=out, height=height, width=width)


@dataclass
class Store:
    """The matrices by parameter name. A parameter that is absent from a dictionary has no copy.

    `upright` holds each parameter as it is, a vector as one row. `transposed` holds a layer's
    weights transposed, and `heights` the running sums of a ramp's increments.
    """

    machine: Machine
    upright: dict[str, Matrix]
    transposed: dict[str, Matrix]
    heights: dict[str, Matrix]
    zeros: Matrix  # Stands in for an absent bias or parameter.

    @classmethod
    def of_small_parameters(
        cls, architecture: Architecture, machine: Machine, n_slots: int
    ) -> "Store":
        """Make room for all but the layers' weights, whose layouts depend on the job."""
        upright, heights = {}, {}
        for name, shape in architecture.shapes.items():
            if not name.endswith(".weights"):
                upright[name] = Matrix.row_major(machine, prod(shape[:-1]), shape[-1], n_slots)
            if name.endswith(".increments"):
                heights[name] = Matrix.row_major(machine, *shape)
        widest = max(layer.n_outputs for layer in architecture.layers)
        return cls(machine, upright, {}, heights, Matrix.row_major(machine, 1, widest))

    def vector(self, name: str | None) -> Matrix:
        return self.zeros if name is None else self.upright[name]

    def add_weights(self, product: Product, *, upright: int, transposed: int) -> None:
        """Make room for a layer's weights, with the given number of slots in each orientation."""
        shape = product.n_inputs, product.n_outputs
        if upright:
            self.upright[product.weights] = Matrix.panelled(self.machine, *shape, upright)
        if transposed:
            self.transposed[product.weights] = Matrix.panelled(
                self.machine, shape[1], shape[0], transposed
            )

    def heights_call(self, name: str) -> Call:
        increments = self.upright[name]
        return RampHeights()(
            increments=increments,
            heights=self.heights[name],
            width=increments.n_columns,
            pieces=increments.n_rows,
        )

    def trained(self, name: str) -> tuple[Matrix, Matrix | None]:
        """Return the copy that holds the optimiser's state, and the other if there is one."""
        upright, transposed = self.upright.get(name), self.transposed.get(name)
        if transposed and len(transposed.slots) > 1:
            return transposed, upright
        return self.upright[name], transposed

    def packing_calls(self, parameters: Mapping[str, Array]) -> list[Call]:
        """Return calls that fill the upright matrices from plain, contiguous arrays."""
        calls = []
        for name, out in self.upright.items():
            source = parameters[name]
            sizes = {"height": out.n_rows, "width": out.n_columns}
            calls.append(Pack()(source=source, n_bytes=source.itemsize, out=out, **sizes))
        return calls

    def deriving_calls(self) -> list[Call]:
        """Return calls that bring the mirrored weights and the heights up to date."""
        calls = [self.heights_call(name) for name in self.heights]
        for source, mirror in map(self.trained, self.transposed):
            if mirror:
                calls.append(transpose_call(source, mirror, source.n_rows, source.n_columns))
        return calls
