"""Compiled copies between plain parameter arrays and a learner's packed ones, for single steps."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from densekit.engine.cpu.kernel import Grid, IoBinding, Kernel, KernelCode
from densekit.engine.cpu.kernels.copies import FiniteCheck, Pack, Transpose
from densekit.engine.cpu.loops import RowLoop
from densekit.engine.cpu.memory import Matrix
from densekit.engine.cpu.values import Number, Pointer
from densekit.engine.cpu.weights import PackedParameters, WeightCopy
from densekit.spec.arrays import Array


@dataclass(frozen=True)
class CheckFinite(Kernel):
    """Notes whether any of `size` values, a whole number of vectors, is not finite."""

    def emit(self, code: KernelCode, values: Pointer, size: Number) -> None:
        check = FiniteCheck(code)
        for i in code.range(0, size, code.lanes):
            check.add((values + i).load())
        check.report()


@dataclass(frozen=True)
class Unpack(Kernel):
    """The reverse of Pack. It does nothing once a value that is not finite has been noted."""

    def emit(
        self, code: KernelCode, source: Grid, out: Pointer, height: Number, width: Number
    ) -> None:
        whole = width - width % code.lanes
        with code.when(code.binding[IoBinding.NOT_FINITE].equals(0)):
            for row in code.range(0, height):
                for column in code.range(0, whole, code.lanes):
                    (out + row * width + column).store(source.at(row, column).load())
                for column in code.range(whole, width):
                    out[row * width + column] = source.at(row, column)[0]


class Exchange:
    """`pack` reads the contiguous arrays of `parameters`, and `unpack` overwrites them."""

    def __init__(
        self,
        packed: PackedParameters,
        copies: Iterable[WeightCopy],
        parameters: Mapping[str, Array],
    ) -> None:
        self.parameters, simd = parameters, packed.simd
        inwards, checks, outwards = [], [], []
        for name, master in packed.masters.items():
            plain, flipped = parameters[name], name in packed.transposed
            if not (plain.flags.c_contiguous and plain.flags.writeable) or (
                (plain.dtype, plain.size) != (simd.dtype, master.n_rows * master.n_columns)
            ):
                raise ValueError(f"{name} does not fit the learner.")
            upright = Matrix.panelled(simd, *plain.shape) if flipped else master
            height, width = upright.n_rows, upright.n_columns
            sizes = {"height": height, "width": width}
            inwards.append(Pack()(source=plain, n_bytes=plain.itemsize, out=upright, **sizes))
            if flipped:
                inwards.append(Transpose()(source=upright, out=master, **sizes))
                outwards.append(Transpose()(source=master, out=upright, height=width, width=height))
            checks.append(CheckFinite()(values=master, size=master.slot_stride))
            outwards.append(Unpack()(source=upright, out=plain, **sizes))
        self._inwards = RowLoop(simd, inwards + packed.deriving_calls(copies), [], 1)
        self._outwards = RowLoop(simd, checks + outwards, [], 1)

    def pack(self) -> None:
        self._inwards.run_prologue()

    def unpack(self) -> bool:
        """Return false, having written nothing, if a parameter is not finite."""
        loop = self._outwards
        return not loop.run(loop.binding, loop.binding, 0, 0)
