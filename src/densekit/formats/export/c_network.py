"""A network as C functions. Networks of one architecture share them, each with its own weights."""

from collections.abc import Callable

import numpy as np

from densekit.formats.export.c_source import FLASH, VECTORS, CFile, block, c_type, loop
from densekit.formats.export.common import ramp_starts, starts_of
from densekit.spec.architecture import Block, Copy, Cosine, Lookup, Network, Ramps
from densekit.spec.arrays import Array
from densekit.spec.operations import WAVE, Pointwise, Product, operations_of, unknown_operation

# Plain loops with fixed bounds, which compilers turn into vector code without reordering a sum.
_VECTOR_BYTES = 32
_TILE_BYTES = 256  # Enough independent sums to keep a processor busy, and few enough for registers.
_SCALAR_TILE = 4  # Without vectors, so many sums share each load of an input.
_DOT_LANES = 8
_LONG_ROW, _MANY_WEIGHTS = 256, 2**16  # From these, skipping a row repays a mispredicted branch.
# GCC would unroll a short inner loop, then turn the outer one into vector code, which is slower.
_KEEP_LOOP = "#if defined __GNUC__ && __GNUC__ >= 8\n#pragma GCC unroll 4\n#endif"


def _is_identity(weights: Array) -> bool:
    size, width = weights.shape
    return size == width == np.count_nonzero(weights) and bool((weights.diagonal() == 1).all())


def _tiled(columns: Callable[[str, int], list[str]], width: int, size: int) -> list[str]:
    """Cover a layer with tiles of `size` units and a smaller one, each `columns(first, count)`."""
    tiles, rest = divmod(width, size)
    whole = [loop("tile", tiles, *columns(f"tile * {size}", size))] if tiles else []
    return whole + (columns(str(width - rest), rest) if rest else [])


class NetworkCode:
    """Generated code calls the weights `w`, and the inputs `x`."""

    def __init__(self, source: CFile, network: Network) -> None:
        self.source = source
        self.operations = operations_of(network.architecture)
        self.real = c_type(network.dtype)
        self.stored = f"const {FLASH} {self.real}"  # The type of a weight.
        self.lanes = _VECTOR_BYTES // network.dtype.itemsize
        self.tile = _TILE_BYTES // network.dtype.itemsize
        arrays = {name: network.parameters[name] for name in network.architecture.shapes}
        for product, _ in self.operations.layers:
            if product.bias and _is_identity(arrays[product.weights]):  # As a scaler's offset has.
                del arrays[product.weights]
        for embed in self.operations.front:
            if isinstance(embed.block, Ramps):
                arrays[embed.prefix + "starts"] = ramp_starts(arrays[embed.prefix + "increments"])
        # Each array starts on a vector boundary. The zeros at the end let a product overshoot.
        padded = [np.pad(a.ravel(), (0, -a.size % self.lanes)) for a in arrays.values()]
        starts = zip(arrays, starts_of(padded), strict=True)
        self.at = {name: f"(w + {start})" for name, start in starts}
        weights = np.concatenate([*padded, np.zeros(self.lanes, network.dtype)])
        self.weights = source.array("weights", weights, FLASH)

    def forward(self) -> str:
        """Return the name of a function that writes the network's outputs to y."""
        return self._function("network", "y", self.forward_lines("y"))

    def _function(self, role: str, out: str, body: list[str]) -> str:
        arrays = f"{self.stored} *restrict w, const {self.real} *restrict x"
        return self.source.function(role, f"void @({arrays}, {self.real} *restrict {out})", *body)

    @property
    def is_differentiable(self) -> bool:
        """Whether `backward_lines` can carry a gradient back to the inputs."""
        steps = self.operations.steps
        learned = any(isinstance(step, Pointwise) and step.parameter for step in steps)
        return not (self.operations.front or learned)

    def forward_lines(self, out: str, slopes: bool = False) -> list[str]:
        """With `slopes`, also keep each pointwise map's derivative, for `backward_lines`."""
        lines, below = (self._front(), "front") if self.operations.front else ([], "x")
        steps = self.operations.steps
        for number, step in enumerate(steps):
            if isinstance(step, Product):
                z, width = f"h{number}", step.n_outputs
                lines.append(f"{self.real} {z}[{width}];")
                if weights := self.at.get(step.weights):
                    lines.append(f"{self._product(step)}({weights}, {below}, {z});")
                else:
                    lines.append(loop("j", width, f"{z}[j] = {below}[j];"))
                if step.bias:
                    lines.append(loop("j", width, f"{z}[j] += {self.at[step.bias]}[j];"))
            elif isinstance(step, Pointwise):
                z = out if number == len(steps) - 1 else below
                lines += self._pointwise(step, below, z, f"slope{number}" if slopes else None)
            else:
                raise unknown_operation(step, "The C export")
            below = z
        return lines

    def _pointwise(self, step: Pointwise, z: str, out: str, slopes: str | None) -> list[str]:
        learned = f", {self.at[step.parameter]}[j]" if step.parameter else ""
        value = self.source.formula("activation", step.formula, self.real)
        unit = f"{out}[j] = {value}({z}[j]{learned});"
        if slopes is None:
            return [loop("j", step.width, unit)]
        slope = self.source.formula("slope", step.slope, self.real)
        kept = f"{slopes}[j] = {slope}({z}[j]);"
        return [f"{self.real} {slopes}[{step.width}];", loop("j", step.width, kept, unit)]

    def backward_lines(self, gradient: str, out: str) -> list[str]:
        """Carry a gradient at the outputs, which is overwritten, back to the inputs."""
        lines = []
        for number, step in reversed(list(enumerate(self.operations.steps))):
            if isinstance(step, Pointwise):
                lines.append(loop("j", step.width, f"{gradient}[j] *= slope{number}[j];"))
                continue
            below, width = f"g{number}" if number else out, step.n_outputs
            lines += [f"{self.real} {below}[{step.n_inputs}];"] if number else []
            value = f"{gradient}[i]"
            if weights := self.at.get(step.weights):
                value = f"{self._dot(width)}({weights} + i * {width}, {gradient})"
            lines.append(loop("i", step.n_inputs, f"{below}[i] = {value};"))
            gradient = below
        return lines

    def _product(self, step: Product) -> str:
        """Return the name of a function that writes xW to z."""
        if step.n_outputs == 1:
            return self._function("product", "z", [f"z[0] = {self._dot(step.n_inputs)}(w, x);"])
        body = [f"#if {VECTORS}", *self._vector_product(step), "#else", *self._scalar_product(step)]
        return self._function("product", "z", [*body, "#endif"])

    def _vector_product(self, step: Product) -> list[str]:
        real, n_inputs, width = self.real, step.n_inputs, step.n_outputs

        def columns(first: str, count: int) -> list[str]:
            summed = count + -count % self.lanes
            add = loop("j", summed, f"sums[j] += x[i] * w[i * {width} + {first} + j];")
            return [
                f"{real} sums[{summed}] = {{0}};",
                loop("i", n_inputs, *[_KEEP_LOOP] * (summed <= 16), add),
                loop("j", count, f"z[{first} + j] = sums[j];"),
            ]

        if width < _LONG_ROW or n_inputs * width < _MANY_WEIGHTS:
            return _tiled(columns, width, self.tile)
        # Reading the weights is the limit, so they go by in order, without those of zeros.
        add = loop("j", width, f"z[j] += x[i] * w[i * {width} + j];")
        return [loop("j", width, "z[j] = 0;"), loop("i", n_inputs, block("if (x[i] != 0)", [add]))]

    def _scalar_product(self, step: Product) -> list[str]:
        """Multiply no padding. The sums have names, so they stay in registers even under -Os."""

        def columns(first: str, count: int) -> list[str]:
            row = f"{self.stored} *row = w + i * {step.n_outputs} + {first};"
            adds = [f"sum{j} += x[i] * row[{j}];" for j in range(count)]
            return [
                *(f"{self.real} sum{j} = 0;" for j in range(count)),
                loop("i", step.n_inputs, row, *adds),
                *(f"z[{first} + {j}] = sum{j};" for j in range(count)),
            ]

        return _tiled(columns, step.n_outputs, _SCALAR_TILE)

    def _dot(self, length: int) -> str:
        whole, rest = divmod(length, _DOT_LANES)
        body = [f"{self.real} total = 0;"]
        if whole:
            place = f"i * {_DOT_LANES} + j"
            body += [
                f"{self.real} sums[{_DOT_LANES}] = {{0}};",
                loop("i", whole, loop("j", _DOT_LANES, f"sums[j] += a[{place}] * b[{place}];")),
                loop("j", _DOT_LANES, "total += sums[j];"),
            ]
        if rest:
            place = f"{length - rest} + j"
            body.append(loop("j", rest, f"total += a[{place}] * b[{place}];"))
        signature = f"{self.real} @({self.stored} *a, const {self.real} *b)"
        return self.source.function("dot", signature, *body, "return total;")

    def _front(self) -> list[str]:
        width = sum(embed.block.width for embed in self.operations.front)
        lines = [f"{self.real} front[{width}] = {{0}};"]
        for embed in self.operations.front:
            block = embed.block
            names = [*embed.parameters, *(["starts"] if isinstance(block, Ramps) else [])]
            parameters = "".join(f"{self.stored} *{name}, " for name in names)
            signature = f"void @({parameters}const {self.real} *x, {self.real} *restrict y)"
            role = type(block).__name__.lower()
            function = self.source.function(role, signature, *self._block(block))
            arguments = "".join(f"{self.at[embed.prefix + name]}, " for name in names)
            lines.append(f"{function}({arguments}x + {block.start}, front + {embed.offset});")
        return lines

    def _block(self, block: Block) -> list[str]:
        """Return the body of a function that writes to y, which starts at zero."""
        real, count = self.real, block.count
        if isinstance(block, Lookup):
            last = block.levels - 1
            return [
                f"const long row = x[0] > 0 ? (x[0] < {last} ? (long)x[0] : {last}) : 0;",
                loop("k", block.size, f"y[k] = table[row * {block.size} + k];"),
            ]
        if isinstance(block, Ramps):
            pieces, place = block.pieces, f"piece * {block.width} + j * {block.size} + k"
            rise = f"increments[{place}] * (position - ({real})piece)"
            each = [
                f"const {real} position = (x[j] > 0 ? (x[j] < 1 ? x[j] : 1) : 0) * {pieces};",
                f"const long piece = position < {pieces} ? (long)position : {pieces - 1};",
                loop("k", block.size, f"y[j * {block.size} + k] = starts[{place}] + {rise};"),
            ]
            return [loop("j", count, *each)]
        if isinstance(block, Cosine):
            wave = self.source.formula("wave", WAVE, real)
            mix = f"mix[(i * {block.size} + k) * {count} + j]"
            each = [
                f"const long at = i * {count} + j;",
                f"const {real} wave = {wave}(x[j], frequency[at], phase[at]);",
                loop("k", block.size, f"y[k * {count} + j] += {mix} * wave;"),
            ]
            return [loop("i", block.waves, loop("j", count, *each))]
        if isinstance(block, Copy):
            return [loop("j", count, "y[j] = x[j];")]
        raise unknown_operation(block, "The C export")
