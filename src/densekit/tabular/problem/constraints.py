"""Reads `monotonic_cst`: the columns that a prediction may only rise with, or only fall with."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from densekit.errors import InputError
from densekit.spec.arrays import Array
from densekit.spec.schema import Kind, Schema
from densekit.tables import Table
from densekit.tables.preparation.roles import column_names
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
        for key, direction in given.items():
            # A position would be ambiguous, since a frame may also hold the target.
            for name in column_names(table, [str(key) if schema.named else key], _OPTION):
                if directions[place := names.index(name)] * direction < 0:
                    raise table.error(f"{_OPTION} gives it both directions. Choose one.", name)
                directions[place] = direction
    elif len(given) == len(names):
        directions[:] = given
    else:
        raise InputError(
            f"monotonic_cst has {len(given)} values for {len(names)} columns. Give one for each, "
            "or name the columns, as in {'income': -1}."
        )
    for place in np.flatnonzero(directions).tolist():
        kind, name = schema.columns[place].kind, names[place]
        if place == time:
            raise table.error(f"it is the forecast's time, so leave it out of {_OPTION}.", name)
        if kind not in (Kind.NUMBER, Kind.IGNORED):
            problem = f"{_OPTION} needs a column of numbers, but this is read as a {kind}."
            remedy = "If it has an order, give it as numbers and name it in numeric (--numeric)."
            raise table.error(f"{problem} {remedy}", name)
    return directions
