"""Reads `monotonic_cst`: the columns that a prediction may only rise with, or only fall with."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from densekit.errors import InputError
from densekit.spec.arrays import Array
from densekit.spec.record import Classes, Quantities
from densekit.spec.schema import Kind, Schema
from densekit.tables import Table
from densekit.tabular.options import TabularOptions

_OPTION = "monotonic_cst (--increasing, --decreasing)"


def column_directions(schema: Schema, options: TabularOptions, time: int | None = None) -> Array:
    """Return 1, −1 or 0 for each column. `time` is the place of a forecast's time."""
    given, names = options.monotonic_cst, [column.name for column in schema.columns]
    directions = np.zeros(len(names), int)
    if not options.is_monotone:
        return directions
    if schema.sparse_width:
        raise InputError(f"{_OPTION} cannot be used with a wide sparse matrix. Leave it out.")
    table = Table(pl.DataFrame(schema=names), schema.named)
    if isinstance(given, Mapping):
        for name, direction in given.items():
            # A position would be ambiguous, since a frame may also hold the target.
            found = table.require(str(name) if schema.named else name, f"for {_OPTION}")
            directions[names.index(found)] = direction
    elif len(given) == len(names):
        directions[:] = given
    else:
        raise InputError(
            f"monotonic_cst has {len(given)} values for {len(names)} columns. Give one for each, "
            "or name the columns, as in {'income': -1}."
        )
    for place in np.flatnonzero(directions):
        kind, name = schema.columns[place].kind, names[place]
        if place == time:
            raise table.error(f"it is the forecast's time, so leave it out of {_OPTION}.", name)
        if kind not in (Kind.NUMBER, Kind.IGNORED):
            problem = f"{_OPTION} needs a column of numbers, but this is read as a {kind}."
            remedy = "If its values have an order, give them as numbers and name it in numeric."
            raise table.error(f"{problem} {remedy}", name)
    return directions


def output_directions(
    schema: Schema, options: TabularOptions, target: Classes | Quantities
) -> Array:
    """The same for a network's output, which for two classes is the second's probability."""
    is_first = isinstance(target, Classes) and options.positive(target.labels) == 0
    return column_directions(schema, options) * (-1 if is_first else 1)
