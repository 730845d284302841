"""A network as C functions. Networks of one architecture share them, each with its own weights."""

import numpy as np

from densekit.formats.export.c_source import Source, c_type, loop
from densekit.formats.export.common import ramp_starts, starts_of
from densekit.formulas.expression import trace
from densekit.spec.architecture import Block, Cosine, Layer, Lookup, Network, Ramps
from densekit.spec.arrays import Array

# Plain loops with fixed bounds, which compilers turn into vector code without reordering a sum.
_VECTOR_BYTES = 32
_TILE_BYTES = 256  # Enough independent sums to keep a processor busy, and few enough for registers.
_DOT_LANES = 8
# GCC would unroll a short inner loop, then turn the outer one into vector code, which is slower.
_KEEP_LOOP = "#if defined __GNUC__ && __GNUC__ >= 8\n#pragma GCC unroll 4\n#endif"


class NetworkCode:
    """Generated code calls the weights `w`, and the inputs `x`."""

    def __init__(self, source: Source, network: Network) -> None:
        self.source = source
        self.architecture = network.architecture
        self.real = c_type(network.dtype)
        self.lanes = _VECTOR_BYTES // network.dtype.itemsize
        self.tile = _TILE_BYTES // network.dtype.itemsize
        arrays = {name: network.parameters[name] for name in self.architecture.shapes}
        for number, block in enumerate(self.architecture.front):
            if isinstance(block, Ramps):
                arrays[f"block{number}.starts"] = ramp_starts(arrays[f"block{number}.increments"])
        # Each array starts on a vector boundary. The zeros at the end let a product overshoot.
        padded: list[Array] = [
            np.pad(a.ravel(), (0, -a.size % self.lanes)) for a in arrays.values()
        ]
        self.at = {
            name: f"(w + {start})" for name, start in zip(arrays, starts_of(padded), strict=True)
        }
        self.weights = source.array("weights", np.pad(np.concatenate(padded), (0, self.lanes)))

    def forward(self) -> str:
        """Return the name of a function that writes the network's outputs to y."""
        real = self.real
        signature = (
            f"void @(const {real} *restrict w, const {real} *restrict x, {real} *restrict y)"
        )
        return self.source.function("network", signature, *self.forward_lines("y"))

    def forward_lines(self, out: str, slopes: bool = False) -> list[str]:
        """With `slopes`, also keep each layer's φ′(z), for `backward_lines`."""
        lines, below = (self._front(), "front") if self.architecture.front else ([], "x")
        for number, layer in enumerate(self.architecture.layers):
            z, width = f"h{number}", layer.n_outputs
            lines.append(f"{self.real} {z}[{width}]{f', slope{number}[{width}]' * slopes};")
            lines.append(
                f"{self._product(layer)}({self.at[f'layer{number}.weights']}, {below}, {z});"
            )
            unit = [f"{z}[j] += {self.at[f'layer{number}.bias']}[j];"] if layer.bias else []
            if slopes:
                slope = self.source.formula("slope", trace(layer.activation.slope), self.real)
                unit.append(f"slope{number}[j] = {slope}({z}[j]);")
            below = out if number == len(self.architecture.layers) - 1 else z
            lines.append(loop("j", width, *unit, f"{below}[j] = {self._activated(number, layer)};"))
        return lines

    def backward_lines(self, gradient: str, out: str) -> list[str]:
        """Carry a gradient at the outputs, which is overwritten, back to the inputs."""
        lines = []
        for number, layer in reversed(list(enumerate(self.architecture.layers))):
            below, width = f"g{number}" if number else out, layer.n_outputs
            row = f"{self.at[f'layer{number}.weights']} + i * {width}"
            lines += [f"{self.real} {below}[{layer.n_inputs}];"] if number else []
            lines += [
                loop("j", width, f"{gradient}[j] *= slope{number}[j];"),
                loop("i", layer.n_inputs, f"{below}[i] = {self._dot(width)}({row}, {gradient});"),
            ]
            gradient = below
        return lines

    def _activated(self, number: int, layer: Layer) -> str:
        if layer.blended:
            blend = self.source.formula("blend", trace(layer.blend, 2), self.real)
            return f"{blend}(h{number}[j], {self.at[f'layer{number}.blend']}[j])"
        value = self.source.formula("activation", trace(layer.activation.value), self.real)
        return f"{value}(h{number}[j])"

    def _product(self, layer: Layer) -> str:
        """Return the name of a function that writes xW to z."""
        real, n_inputs, width = self.real, layer.n_inputs, layer.n_outputs

        def columns(first: str, count: int) -> list[str]:
            summed = count + -count % self.lanes
            return [
                f"{real} sums[{summed}] = {{0}};",
                loop(
                    "i",
                    n_inputs,
                    *[_KEEP_LOOP] * (summed <= 16),
                    loop("j", summed, f"sums[j] += x[i] * w[i * {width} + {first} + j];"),
                ),
                loop("j", count, f"z[{first} + j] = sums[j];"),
            ]

        tiles, rest = divmod(width, self.tile)
        body = [loop("tile", tiles, *columns(f"tile * {self.tile}", self.tile))] if tiles else []
        if width == 1:
            body = [f"z[0] = {self._dot(n_inputs)}(w, x);"]
        elif rest:
            body += columns(str(width - rest), rest)
        signature = (
            f"void @(const {real} *restrict w, const {real} *restrict x, {real} *restrict z)"
        )
        return self.source.function("product", signature, *body)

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
            body.append(
                loop("j", rest, f"total += a[{length - rest} + j] * b[{length - rest} + j];")
            )
        signature = f"{self.real} @(const {self.real} *a, const {self.real} *b)"
        return self.source.function("dot", signature, *body, "return total;")

    def _front(self) -> list[str]:
        width = self.architecture.layers[0].n_inputs
        lines, start = [f"{self.real} front[{width}] = {{0}};"], 0
        for number, block in enumerate(self.architecture.front):
            names = [*block.shapes(), *["starts"] * isinstance(block, Ramps)]
            parameters = "".join(f"const {self.real} *{name}, " for name in names)
            signature = f"void @({parameters}const {self.real} *x, {self.real} *restrict y)"
            function = self.source.function(
                type(block).__name__.lower(), signature, *self._block(block)
            )
            arguments = "".join(f"{self.at[f'block{number}.{name}']}, " for name in names)
            lines.append(f"{function}({arguments}x + {block.start}, front + {start});")
            start += block.width
        return [*lines, loop("j", width, f"front[j] *= {self.at['scale']}[j];")]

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
            wave = self.source.formula("wave", trace(block.wave, 3), real)
            mix = f"mix[(i * {block.size} + k) * {count} + j]"
            each = [
                f"const long at = i * {count} + j;",
                f"const {real} wave = {wave}(x[j], frequency[at], phase[at]);",
                loop("k", block.size, f"y[k * {count} + j] += {mix} * wave;"),
            ]
            return [loop("i", block.waves, loop("j", count, *each))]
        return [loop("j", count, "y[j] = x[j];")]
