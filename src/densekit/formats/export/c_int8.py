"""An integer network as C. Nothing in it depends on the width of an int."""

import textwrap

from densekit.formats.export.c_source import FLASH, CFile, block, literals, loop
from densekit.formats.export.int8 import HALF, SHIFT, TOP, IntegerLayer, IntegerNetwork
from densekit.spec.arrays import Array

# Counting down needs one register fewer. A Cortex-M0 has too few to run this loop inlined.
_DOT = f"""\
#ifdef __GNUC__
__attribute__((noinline))
#endif
static int32_t @(const {FLASH} int8_t *w, const int8_t *x, int n) {{
    int32_t sum = 0;
    do {{
        n--;
        sum += w[n] * x[n];
    }} while (n);
    return sum;
}}"""


def grid_macros(prefix: str, network: IntegerNetwork) -> list[str]:
    """Return the header's scales and offsets. As macros they cost nothing unless they are used."""
    macros = []
    for end, grid in (("INPUT", network.inputs), ("OUTPUT", network.outputs)):
        for name, values in grid._asdict().items():
            macro = f"#define {prefix}_{end}_{name.upper()} {{{', '.join(literals(values))}}}"
            macros.append(" \\\n    ".join(textwrap.wrap(macro, 94, break_on_hyphens=False)))
    return macros


def integer_lines(source: CFile, network: IntegerNetwork) -> list[str]:
    """Return statements that take the codes in x through every layer, and write y."""
    lines, below = [], "x"
    for number, layer in enumerate(network.layers):
        width, out = len(layer.biases), "y" if layer is network.layers[-1] else f"h{number}"
        lines += [f"int8_t {out}[{width}];"] * (out != "y")
        lines.append(loop("j", width, *_unit(source, layer, below, f"{out}[j]")))
        below = out
    return lines


def _unit(source: CFile, layer: IntegerLayer, x: str, out: str) -> list[str]:
    def stored(role: str, values: Array, kind: str = "int32_t") -> str:
        return source.integers(role, values.ravel().tolist(), f"{FLASH} {kind}")

    n_inputs = len(layer.weights)
    weights = f"{stored('weights', layer.weights.T, 'int8_t')} + j * {n_inputs}"
    dot = f"{source.define('dot', _DOT)}({weights}, {x}, {n_inputs})"
    lines = [f"const int32_t sum = {stored('biases', layer.biases)}[j] + {dot};"]
    multiplier = f"{stored('multipliers', layer.multipliers)}[j]"
    if layer.limits is None:
        return [*lines, f"{out} = sum * {multiplier};"]
    code = f"(int8_t)(position - {HALF})"
    if layer.table is not None:
        start = f"j * {TOP + 1} + " if len(layer.table) > 1 else ""
        code = f"{stored('table', layer.table, 'int8_t')}[{start}position]"
    return [
        *lines,
        f"const int32_t limit = {stored('limits', layer.limits)}[j];",
        "const int32_t clipped = sum < 0 ? 0 : sum > limit ? limit : sum;",
        f"const int32_t position = (clipped * {multiplier}) >> {SHIFT};",
        f"{out} = {code};",
    ]


def float_lines(prefix: str, network: IntegerNetwork) -> list[str]:
    """Return statements that fill z from the floats in x, through the integer function."""
    n_inputs, n_outputs = len(network.layers[0].weights), len(network.layers[-1].biases)
    grids = [
        f"static const {FLASH} float {name}[] = {prefix.upper()}_{name.upper()};"
        for name in ("input_scales", "input_offsets", "output_scales", "output_offsets")
    ]
    encode = [
        "float steps = (x[i] - input_offsets[i]) / input_scales[i];",
        block("if (isnan(steps))", ["missing = steps;", "steps = 0;"]),
        f"steps = steps < -{HALF} ? -{HALF} : steps > {HALF - 1} ? {HALF - 1} : steps;",
        f"codes[i] = (int8_t)((int)(steps + {HALF + 0.5}f) - {HALF});",
    ]
    decode = "z[j] = output_offsets[j] + output_scales[j] * (float)results[j] + missing;"
    return [
        *grids,
        f"int8_t codes[{n_inputs}];",
        f"int32_t results[{n_outputs}];",
        "float missing = 0;",
        loop("i", n_inputs, *encode),
        f"{prefix}_predict_int8(codes, results);",
        loop("j", n_outputs, decode),
    ]
