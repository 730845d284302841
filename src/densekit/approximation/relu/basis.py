"""Polylines as ReLU networks: one unit for each change of slope."""

from typing import Any

import numpy as np

from densekit.engine.samples import require_finite
from densekit.errors import InputError
from densekit.formulas.activations import Relu
from densekit.network import MLP
from densekit.spec.arrays import Array
from densekit.spec.editing import LayerArrays
from densekit.validation import numbers

EPSILON = float(np.finfo(float).eps)
_GOLDEN_RATIO = (1 + 5**0.5) / 2
# Rounding errors, as shares of the range of ys: one that nobody sees, and one that is refused.
_UNSEEN, _UNBEARABLE = 1e-12, 1e-3


def interpolate(xs: Any, ys: Any) -> MLP:
    """Return the ReLU network through the points, with one hidden unit for each distinct x.

    It is straight between neighbours, and constant before the first point and after the last.
    `xs` is (n,), in any order. `ys` is (n,) or (n, outputs).
    """
    x, y, rows = _distinct_points(xs, ys)
    with np.errstate(all="ignore"):
        slopes = np.diff(y, axis=0) / np.diff(x)[:, None]
        steepness = (abs(slopes) / np.where(np.ptp(y, axis=0), np.ptp(y, axis=0), 1)).max(axis=1)
        # A steep piece is two large units that cancel, on the side that they face.
        right, left = EPSILON * steepness * (x[-1] - x[:-1]), EPSILON * steepness * (x[1:] - x[0])
    faces_left = right.max(initial=0) > max(_UNSEEN, 100 * left.max(initial=0))
    rounding = left if faces_left else right
    if not rounding.max(initial=0) <= _UNBEARABLE:
        worst = rounding.argmax()
        raise InputError(
            f"xs, rows {rows[worst]} and {rows[worst + 1]}: the step from x = {x[worst]} to "
            f"{x[worst + 1]} is too steep for a float64 network. Remove or average one of them."
        )
    bends = np.diff(slopes, axis=0, prepend=0, append=0) if len(x) > 1 else 0 * y
    facing = np.full(len(x), -1 if faces_left else 1)
    return _network(x, facing, bends, y[-1 if faces_left else 0], x.dtype)


def polyline_network(knots: Array, values: Array, anchor: int, dtype: np.dtype[Any]) -> MLP:
    """Return a network with one unit per segment, which holds from the first knot to the last.

    Units face away from segment `anchor`, so that those of a steep end are zero everywhere else.
    """
    slopes = np.diff(values, axis=0) / np.diff(knots)[:, None]
    facing = np.where(np.arange(len(slopes)) <= anchor, -1, 1)
    facing[0] = 1  # The first unit is the anchor's own line.
    bends = np.vstack([slopes[anchor], np.diff(slopes, axis=0)])
    level = values[anchor] - slopes[anchor] * (knots[anchor] - knots[0])
    order = np.arange(len(slopes))
    if dtype != np.float64:
        # Neighbours bend the same way, so their running sum grows large and rounds coarsely.
        order = np.argsort(order * _GOLDEN_RATIO % 1)[::-1]
    return _network(knots[order], facing[order], bends[order], level, dtype)


def _network(knots: Array, facing: Array, bends: Array, level: Array, dtype: np.dtype[Any]) -> MLP:
    """level + Σ bend · relu(±(x − knot)). With weights of ±1, x − knot is exact even near 1e9."""
    hidden = LayerArrays(facing[None], -facing * knots, Relu())
    return MLP._of([hidden, LayerArrays(bends, level)], dtype)


def _distinct_points(xs: Any, ys: Any) -> tuple[Array, Array, Array]:
    """Return rising xs, their (n, outputs) ys, and the rows that they came from."""
    x, y = np.atleast_1d(numbers(xs, "xs").astype(float), numbers(ys, "ys").astype(float))
    if x.shape[1:] not in ((), (1,)) or not len(x):
        raise InputError(
            f"xs has shape {x.shape}. Give one or more numbers. "
            "For points in several dimensions, use MLPRegressor(solver='lm')."
        )
    if y.ndim > 2 or len(y) != len(x) or not y.size:
        raise InputError(f"ys has shape {y.shape}. Give one value or row for each of {len(x)} xs.")
    require_finite(x, "xs", x.dtype)
    require_finite(y, "ys", y.dtype)
    distinct, rows, places = np.unique(x.ravel(), return_index=True, return_inverse=True)
    clashes = (y != y[rows[places]]).reshape(len(y), -1).any(axis=1)
    if clashes.any():
        second = clashes.argmax()
        first = rows[places[second]]
        raise InputError(
            f"xs, rows {first} and {second} both have x = {distinct[places[second]]}, but ys has "
            f"{y[first]} and {y[second]}. Remove one of them, or average them."
        )
    return distinct, y[rows].reshape(len(rows), -1), rows
