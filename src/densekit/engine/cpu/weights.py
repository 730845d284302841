"""A network's parameters in the engine's layouts, with the copies derived from them."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod

from densekit.engine.cpu.kernel import KernelCall
from densekit.engine.cpu.kernels.copies import Pack
from densekit.engine.cpu.kernels.front import RampHeights
from densekit.engine.cpu.kernels.products import Transpose
from densekit.engine.cpu.memory import Matrix
from densekit.engine.cpu.target import Simd
from densekit.spec.architecture import Architecture
from densekit.spec.arrays import Array
from densekit.spec.operations import Product


def transpose_call(source: Matrix, out: Matrix, height: int, width: int) -> KernelCall:
    return Transpose()(source=source, out=out, height=height, width=width)


@dataclass
class PackedParameters:
    """The matrices by parameter name. A parameter that is absent from a dictionary has no copy.

    `untransposed` holds each parameter as it is, a vector as one row. `transposed` holds a layer's
    weights transposed, and `heights` the running sums of a ramp's increments.
    """

    simd: Simd
    untransposed: dict[str, Matrix]
    transposed: dict[str, Matrix]
    heights: dict[str, Matrix]
    zeros: Matrix  # Stands in for an absent bias or parameter.

    @classmethod
    def of_small_parameters(
        cls, architecture: Architecture, simd: Simd, n_slots: int
    ) -> "PackedParameters":
        """Make room for all but the layers' weights, whose layouts depend on the job."""
        untransposed, heights = {}, {}
        for name, shape in architecture.shapes.items():
            if not name.endswith(".weights"):
                untransposed[name] = Matrix.row_major(simd, prod(shape[:-1]), shape[-1], n_slots)
            if name.endswith(".increments"):
                heights[name] = Matrix.row_major(simd, *shape)
        widest = max(layer.n_outputs for layer in architecture.layers)
        return cls(simd, untransposed, {}, heights, Matrix.row_major(simd, 1, widest))

    def vector(self, name: str | None) -> Matrix:
        return self.zeros if name is None else self.untransposed[name]

    def add_weights(self, product: Product, *, untransposed: int, transposed: int) -> None:
        """Make room for a layer's weights, with the given number of slots in each orientation."""
        shape = product.n_inputs, product.n_outputs
        if untransposed:
            self.untransposed[product.weights] = Matrix.panelled(self.simd, *shape, untransposed)
        if transposed:
            self.transposed[product.weights] = Matrix.panelled(
                self.simd, shape[1], shape[0], transposed
            )

    def heights_call(self, name: str) -> KernelCall:
        increments = self.untransposed[name]
        return RampHeights()(
            increments=increments,
            heights=self.heights[name],
            width=increments.n_columns,
            pieces=increments.n_rows,
        )

    def trained(self, name: str) -> tuple[Matrix, Matrix | None]:
        """Return the copy that holds the optimiser's state, and the other if there is one."""
        untransposed, transposed = self.untransposed.get(name), self.transposed.get(name)
        if transposed and len(transposed.slots) > 1:
            return transposed, untransposed
        return self.untransposed[name], transposed

    def packing_calls(self, parameters: Mapping[str, Array]) -> list[KernelCall]:
        """Return calls that fill the untransposed matrices from plain, contiguous arrays."""
        calls = []
        for name, out in self.untransposed.items():
            source = parameters[name]
            sizes = {"height": out.n_rows, "width": out.n_columns}
            calls.append(Pack()(source=source, n_bytes=source.itemsize, out=out, **sizes))
        return calls

    def deriving_calls(self) -> list[KernelCall]:
        """Return calls that bring the mirrored weights and the heights up to date."""
        calls = [self.heights_call(name) for name in self.heights]
        for source, mirror in map(self.trained, self.transposed):
            if mirror:
                calls.append(transpose_call(source, mirror, source.n_rows, source.n_columns))
        return calls
