"""Post-training quantisation: a network of dense layers in 8-bit integers.

Each input and each hidden unit is a code from −128 to 127 on a grid of its own. The grids are
folded into the next layer, whose weights then get a scale for each unit. No step needs more than
32 bits, and the C code, the ONNX graph and `IntegerNetwork` give the same integers.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from densekit.formulas.activations import Activation, Identity, Relu
from densekit.formulas.arrays import compute
from densekit.formulas.expression import trace
from densekit.spec.architecture import Network
from densekit.spec.arrays import Array
from densekit.spec.editing import LayerArrays, layers_of

HALF, TOP = 128, 255  # A code plus HALF is a position from 0 to TOP.
SHIFT = 23  # A position keeps this many bits of fraction, which fills an int32.
# The most steps that a unit's sum can span before rounding, which may double it.
_MOST_STEPS = 2**29
# A grid reaches beyond its rows on each side, by this share of their range over √rows, to a limit.
_MARGIN, _MOST_MARGIN = 3, 0.25
_TAIL = 0.02  # Outliers are looked for among this share of the values at each end.
_FULL_TABLE, _MOST_ZOOMS = 0.75, 6  # A table narrows until it changes over this share of itself.
_UNEVEN = 4  # Columns get a table each, if one would use so many times less of a shared one.
_RIDGE = 0.02  # Below the variance of a code's rounding error, which is 1/12.
_ROWS_PER_INPUT = 2  # With fewer, a refit would learn the rows' own rounding.
_LEAST_SCALE = 1e-30  # Of a value that never changes. A float32 holds it in full.


class Grid(NamedTuple):
    """Column i's integer q stands for offsets[i] + scales[i] · q."""

    scales: Array
    offsets: Array

    def codes(self, values: Array) -> Array:
        """Return the nearest codes. A half rounds up."""
        with np.errstate(over="ignore"):
            steps = np.clip((values - self.offsets) / self.scales, -HALF, HALF - 1)
        return np.asarray(np.floor(steps + (HALF + 0.5)) - HALF, np.int8)

    def values(self, codes: Array) -> Array:
        return np.asarray(self.offsets + self.scales * codes.astype(self.scales.dtype))

    def narrowed(self) -> "Grid":
        return Grid(self.scales.astype(np.float32), self.offsets.astype(np.float32))


class IntegerLayer(NamedTuple):
    """Each unit takes a sum of codes · weights + bias.

    Without `limits`, its result is sum · multiplier. With them, the sum is first clipped to
    [0, limit] and the product shifted, which gives a position in `table` or among the codes.
    """

    weights: Array  # (inputs, units) of int8.
    biases: Array
    multipliers: Array
    limits: Array | None = None
    table: Array | None = None  # (1, 256) if the units share it, and otherwise (units, 256).

    def __call__(self, codes: Array) -> Array:
        # Floats multiply much faster, and hold these sums exactly.
        sums = (codes.astype(float) @ self.weights.astype(float)).astype(np.int64) + self.biases
        if self.limits is None:
            return np.asarray(sums * self.multipliers)
        positions = sums.clip(0, self.limits) * self.multipliers >> SHIFT
        if self.table is None:
            return np.asarray(positions - HALF)
        return np.asarray(self.table[np.arange(len(self.table)), positions])


class IntegerNetwork(NamedTuple):
    """The grids at its ends are float32."""

    inputs: Grid
    layers: tuple[IntegerLayer, ...]
    outputs: Grid

    def __call__(self, X: Array) -> Array:
        codes = self.inputs.codes(X.astype(np.float32))
        for layer in self.layers:
            codes = layer(codes)
        return self.outputs.values(codes)


def quantised(
    network: Network, X: Array, scores: bool, fence: float | None, refits: bool
) -> IntegerNetwork:
    """Fit each layer's grids to what the integer layers before it make of the rows X.

    `scores` says that the outputs will be compared with each other or with zero, so they need one
    scale and no offset. A value is an outlier, and is clipped, if it lies `fence` times the range
    of the usual values beyond them. For `refits`, see `_refitted`.
    """
    layers, X = _merged(layers_of(network)), X.astype(np.float32)
    ranges = _ranges(X.astype(float), fence)
    inputs = grid = _grid(*ranges, np.median(X, axis=0)).narrowed()
    codes, exact, integer_layers = inputs.codes(X), X.clip(*ranges), []
    for layer in layers:
        scales, offsets = (each.astype(float) for each in grid)
        z = exact @ layer.weights + layer.bias
        folded = layer.after_scaling(-offsets / scales, 1 / scales)
        folded = _refitted(folded, codes, z) if refits else folded
        if layer is layers[-1] and isinstance(layer.activation, Identity):
            integer, grid = _output_layer(folded, codes, scores)
        else:
            integer, grid = _hidden_layer(folded, codes, fence, _is_by_column(layer))
        integer_layers.append(integer)
        codes, [exact] = integer(codes), compute(trace(layer.activation.value), z)
    return IntegerNetwork(inputs, tuple(integer_layers), grid.narrowed())


def _merged(layers: Sequence[LayerArrays]) -> list[LayerArrays]:
    """Widen to float64, and fold each linear layer into the next unless that adds weights."""
    merged: list[LayerArrays] = []
    for layer in layers:
        layer = layer._replace(weights=layer.weights.astype(float), bias=layer.bias.astype(float))
        if merged and isinstance(merged[-1].activation, Identity):
            before = merged[-1].weights
            if len(before) * len(layer.bias) <= before.size + layer.weights.size:
                layer = layer.after(merged.pop())
        merged.append(layer)
    return merged


def _refitted(layer: LayerArrays, codes: Array, z: Array) -> LayerArrays:
    """Correct a layer by ridge regression, so that from the codes it comes nearer the true sums z.

    Correlated inputs then average out each other's rounding. This matters most where one unscaled
    column dominates every unit.
    """
    n_rows, n_inputs = codes.shape
    if n_rows < _ROWS_PER_INPUT * n_inputs:
        return layer
    mean, errors = codes.mean(axis=0), z - (codes @ layer.weights + layer.bias)
    centred = codes - mean
    gram = centred.T @ centred + _RIDGE * n_rows * np.eye(n_inputs)
    change = np.linalg.solve(gram, centred.T @ errors)
    return layer._replace(weights=layer.weights + change).rescaled(
        1, errors.mean(0) - mean @ change
    )


def usual_range(values: Array) -> Array:
    """Return each column's least and greatest value, leaving out those that may be outliers."""
    n_outer = int(_TAIL * len(values))
    return np.sort(values, axis=0)[[n_outer, -1 - n_outer]]


def _ranges(values: Array, fence: float | None) -> tuple[Array, Array]:
    """Return the ends of each column's values that are no outliers, with a margin."""
    if fence is not None:
        least, most = usual_range(values)
        reach = np.where(least < most, fence * (most - least), np.inf)  # A rare flag is no outlier.
        values = np.where((least - reach <= values) & (values <= most + reach), values, least)
    low, high = values.min(axis=0), values.max(axis=0)
    margin = min(_MARGIN / np.sqrt(len(values)), _MOST_MARGIN) * (high - low)
    return low - margin, high + margin


def _grid(low: Array, high: Array, exact: Array) -> Grid:
    """Cover these ranges, and put a point at `exact`, since many rows may share that value."""
    scales = np.maximum((high - low) / TOP, _LEAST_SCALE)
    return Grid(scales, exact + scales * (np.round((low - exact) / scales) + HALF))


def _is_by_column(layer: LayerArrays) -> bool:
    """Whether each unit transforms one column, as a clamp or a logarithm of the inputs does."""
    return bool(np.count_nonzero(layer.weights) == np.count_nonzero(layer.weights.diagonal()))


def _hidden_layer(
    layer: LayerArrays, codes: Array, fence: float | None, is_by_column: bool
) -> tuple[IntegerLayer, Grid]:
    """Return the integer layer, and the grid of its results. `layer` takes codes."""
    z = codes @ layer.weights + layer.bias
    (low, high), table = _ranges(z, fence), None
    if isinstance(layer.activation, Relu):
        # Clipping is all that ReLU does. A unit that these rows leave dead keeps some room.
        low, high = low.clip(0), np.maximum(high, z.std(axis=0))
    elif not isinstance(layer.activation, Identity):
        is_uneven = is_by_column and high.max() - low.min() > _UNEVEN * (high - low).min()
        spans = zip(low, high, strict=True) if is_uneven else [(low.min(), high.max())]
        tables = (_table(layer.activation, *span) for span in spans)
        low, high, table, *tabled = map(np.array, zip(*tables, strict=True))
    width = np.maximum((high - low) / TOP, _LEAST_SCALE)
    if table is None:
        width = np.maximum(width, _finest_steps(layer.rescaled(1, -low)))
    # With half a position added, the shift rounds to the nearest.
    integer = _rounded(layer.rescaled(1, width / 2 - low), codes, width / 2**SHIFT)
    limits = (2**31 - 1) // integer.multipliers
    grid = (width, low + HALF * width) if table is None else tabled
    scales, offsets = (np.broadcast_to(each, len(limits)) for each in grid)
    return integer._replace(limits=limits, table=table), Grid(scales, offsets)


def _table(activation: Activation, low: float, high: float) -> tuple[Array, ...]:
    """Tabulate an activation, except where it has levelled off at either end of the range.

    Return the ends that are left, the code at each position between them, and the codes' grid.
    """
    formula = trace(activation.value)
    for _ in range(_MOST_ZOOMS):
        z = np.linspace(low, high, TOP + 1)
        values = np.nan_to_num(compute(formula, z)[0], posinf=0, neginf=0)
        grid = _grid(values.min(), values.max(), values.min())
        changes = np.flatnonzero(np.diff(table := grid.codes(values)))
        if not len(changes) or changes[-1] - changes[0] > _FULL_TABLE * TOP:
            break
        low, high = z[changes[0]], z[changes[-1] + 1]
    return z[0], z[-1], table, *grid


def _output_layer(layer: LayerArrays, codes: Array, scores: bool) -> tuple[IntegerLayer, Grid]:
    """The results fill an int32, so none is ever clipped. Their scales are powers of two."""
    offsets = np.median(codes @ layer.weights + layer.bias, axis=0).astype(np.float32)
    offsets = np.zeros_like(offsets) if scores else offsets
    layer = layer.rescaled(1, -offsets)
    scales = 2 ** np.ceil(np.log2(_largest_sums(layer) / _MOST_STEPS + _LEAST_SCALE))
    scales = np.full_like(scales, scales.max()) if scores else scales
    return _rounded(layer, codes, scales), Grid(scales, offsets)


def _rounded(layer: LayerArrays, codes: Array, unit: Array) -> IntegerLayer:
    """Round a layer, so that its integer sums times its multipliers count in this unit.

    The multiplier is chosen first and the weights' scale follows, so the multiplier is exact.
    """
    multipliers = np.ceil(_finest_steps(layer) / unit).clip(1, 2**31 - 1)
    steps = np.maximum(multipliers * unit, _finest_steps(layer))
    weights = np.round(layer.weights / steps)
    # The bias takes up the mean effect of rounding the weights.
    biases = np.round(layer.bias / steps + codes.mean(axis=0) @ (layer.weights / steps - weights))
    return IntegerLayer(weights.astype(np.int8), biases.astype(int), multipliers.astype(int))


def _finest_steps(layer: LayerArrays) -> Array:
    """Return each unit's least scale at which its weights fit an int8, and any sum an int32."""
    by_weights = abs(layer.weights).max(axis=0) / (HALF - 1)
    return np.asarray(np.maximum(by_weights, _largest_sums(layer) / _MOST_STEPS))


def _largest_sums(layer: LayerArrays) -> Array:
    return np.asarray(abs(layer.bias) + HALF * abs(layer.weights).sum(axis=0))
