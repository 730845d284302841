"""A table's columns, as ONNX inputs, turned into a network's inputs.

Features of one kind are computed together, so the graph's size grows little with the columns.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from densekit.formats.export.common import Spellings, feature_groups, starts_of
from densekit.formats.export.onnx_graph import Graph, Tensor, join
from densekit.spec.features import Cross, Missing, Pair, PerLevel, Scaled, columns_read, slopes_of
from densekit.spec.record import Record
from densekit.spec.schema import UNSEEN_CODE


def table_inputs(
    graph: Graph, record: Record, names: dict[int, str], spellings: Spellings
) -> Tensor:
    """Declare an input for each column in `names`, and return the features in float64."""
    columns = {i: _column(graph, name, spellings.get(i)) for i, name in names.items()}
    groups, parts = feature_groups(record), []
    for group in groups:
        operands = zip(*map(columns_read, features := list(group.values())), strict=True)
        parts.append(_features(features, *(join([columns[c] for c in each]) for each in operands)))
    return join(parts).pick(np.argsort([position for group in groups for position in group]), 1)


def _column(graph: Graph, name: str, codes: dict[str, int] | None) -> Tensor:
    """Return numbers, or a category's codes, with shape (rows, 1)."""
    if codes is None:
        return graph.input(name, np.float64, ["rows"]).expand(1)
    encoded = graph.input(name, object, ["rows"]).then(
        "LabelEncoder",
        gives=np.int64,
        domain="ai.onnx.ml",
        keys_strings=list(codes),
        values_int64s=list(codes.values()),
        default_int64=UNSEEN_CODE,
    )
    return encoded.expand(1)


def _features(features: Sequence[Any], x: Tensor, *others: Tensor) -> Tensor:
    """`x` holds each feature's first column, and `others` any further ones."""
    first = features[0]
    if isinstance(first, PerLevel | Cross):
        tables = [f.values for f in features]
        cells = _cells([x, *others], features) if isinstance(first, Cross) else x
        return x.graph.constant(np.concatenate(tables), np.float64).pick(cells + starts_of(tables))
    if isinstance(first, Pair):
        x = x.through(first.formula, *others)
    # Where a pair is infinite, x − x is NaN too.
    missing = (x - x if isinstance(first, Pair) else x).then("IsNaN", gives=bool)
    if isinstance(first, Missing):
        return missing.cast(np.float64)
    if isinstance(first, Scaled):
        scaled = (x - [f.centre for f in features]) / [f.scale for f in features]
        present = scaled.through(first.formula)
    else:
        present = _curves(x.where(missing, 0), features)
    return present.where(missing, [f.fill for f in features])


def _cells(codes: Sequence[Tensor], crosses: Sequence[Cross]) -> Tensor:
    multipliers = zip(*(cross.multipliers for cross in crosses), strict=True)
    first, *others = (each * own for each, own in zip(codes, multipliers, strict=True))
    return sum(others, first).then("Mod", [len(cross.values) for cross in crosses])


def _curves(x: Tensor, curves: Sequence[Any]) -> Tensor:
    """Bisect for the last knot at or below x, in all the curves' knots laid end to end."""
    knots = x.like(np.concatenate([curve.knots for curve in curves]))
    values = x.like(np.concatenate([curve.values for curve in curves]))
    slopes = x.like(np.concatenate([slopes_of(curve) for curve in curves]))
    lengths = np.array([len(curve.knots) for curve in curves])
    found = x.graph.constant(starts_of([curve.knots for curve in curves]), np.int64)
    last = np.cumsum(lengths) - 1
    x = x.then("Max", [c.knots[0] for c in curves]).then("Min", [c.knots[-1] for c in curves])
    for power in reversed(range(int(lengths.max() - 1).bit_length())):
        ahead = (found + 2**power).then("Min", last)
        found = ahead.where(x < knots.pick(ahead), found)
    return (x - knots.pick(found)) * slopes.pick(found) + values.pick(found)
