"""Columns that alone predict the target almost perfectly, and so were probably made from it."""

import numpy as np

from densekit.messages import quoted
from densekit.spec.arrays import Array
from densekit.spec.schema import Kind, Schema
from densekit.tables.preparation.targets import Target
from densekit.tables.schema.columns import Columns

_FEWEST_ROWS, _MOST_ROWS = 30, 5_000
_LARGEST_ERROR = 0.005  # As a share of the error between rows paired at random.


def find_giveaways(columns: Columns, schema: Schema, target: Target) -> list[str]:
    """One sentence for each such column. Both arguments cover the same rows."""
    rows = np.random.default_rng(0).permutation(np.flatnonzero(target.present))[:_MOST_ROWS]
    labelled, outcomes = target.task == "classification", []
    for y in target.values[rows].reshape(len(rows), -1).T:
        known_rows, y = rows[~np.isnan(y)], y[~np.isnan(y)]
        if len(y) >= _FEWEST_ROWS:  # Ranks, so that a few huge targets decide nothing.
            outcomes.append((known_rows, y if labelled else np.searchsorted(np.sort(y), y)))
    # A series follows its own time and key closely, and those are known for every forecast.
    has_time = any(column.is_time or column.kind is Kind.DATE for column in schema.columns)
    known = (Kind.DATE, Kind.CATEGORY) if has_time and not labelled else ()
    return [
        f"Column {quoted(column.name)} alone gives the target away. If it will not be known when "
        "you predict, leave it out with --ignore (ignore= in Python)."
        for column, values in zip(schema.columns, columns.values, strict=True)
        if values is not None
        and not (column.is_time or column.kind in known)
        and any(_predicts(values[own], y, column.kind, labelled) for own, y in outcomes)
    ]


def _predicts(values: Array, outcomes: Array, kind: Kind, labelled: bool) -> bool:
    """Whether rows that are neighbours in this column have nearly the same target."""
    order = np.argsort(values, kind="stable")
    ordered, steps = values[order], np.diff(outcomes[order])
    if kind is Kind.CATEGORY:
        steps = steps[ordered[1:] == ordered[:-1]]
    chance = np.diff(outcomes)
    if labelled:
        steps, chance = steps != 0, chance != 0
    if 2 * len(steps) < len(values) or np.count_nonzero(chance) < 10:
        return False
    error = np.square(steps, dtype=np.float64).sum()
    if labelled and kind is not Kind.CATEGORY:
        error -= len(np.unique(outcomes)) - 1  # The steps from each class to the next.
    return bool(error / len(steps) <= _LARGEST_ERROR * np.square(chance, dtype=np.float64).mean())
