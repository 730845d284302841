"""Finds the keys of a table's series: the columns that tell the rows of one moment apart."""

import math
from collections.abc import Iterable

import numpy as np

from densekit.spec.arrays import Array
from densekit.spec.schema import Kind, Note
from densekit.tables import Columns

UNIQUE_SHARE = 0.95  # Of the rows, which the time and the keys must tell apart.
FEWEST_MOMENTS = 6  # For a trend.
MOST_COMBINATIONS = 1_000_000  # Of the keys' levels. The model has a table of them all.
_LEAST_DENSITY = 0.25  # A series has a row at this share of the moments from its first to its last.
_KEY_ROWS, _KEY_MOMENTS = 20_000, 50  # Enough to find the keys in.


def find_keys(columns: Columns, time_column: int) -> tuple[int, ...]:
    """Return the fewest categories and whole numbers that do so, or none if no set does.

    A key's values persist through time, which those of amounts and counts do not.
    """
    moments = combined([np.asarray(columns.values[time_column])])
    # Some of the moments, each with all its rows, show the keys as well as all would.
    stride = min(len(moments) // _KEY_ROWS, moments.max() // _KEY_MOMENTS) + 1
    some = np.flatnonzero(moments % stride == 0)
    moments, enough = moments[some] // stride, UNIQUE_SHARE * len(some)
    if moments.max() + 1 >= enough:
        return ()
    codes = {}
    for place, column in enumerate(columns.schema.columns):
        is_whole = column.kind is Kind.NUMBER and column.whole and column.note is not Note.ASKED
        if (is_whole or column.kind is Kind.CATEGORY) and place != time_column:
            codes[place] = combined([np.asarray(columns.values[place])[some]])
    densities = {place: _density(own, moments) for place, own in codes.items()}
    keys = [place for place in codes if densities[place] >= _LEAST_DENSITY]

    def are_enough(places: Iterable[int]) -> bool:
        return bool(combined([moments, *(codes[place] for place in places)]).max() + 1 >= enough)

    if not are_enough(keys):
        return ()
    for place in sorted(keys, key=lambda place: (densities[place], codes[place].max())):
        if are_enough(others := [key for key in keys if key != place]):
            keys = others
    series = combined([codes[key] for key in keys])
    is_short = FEWEST_MOMENTS * (series.max() + 1) > len(series)
    is_large = math.prod(int(codes[key].max()) + 1 for key in keys) > MOST_COMBINATIONS
    return () if is_short or is_large or _density(series, moments) < _LEAST_DENSITY else tuple(keys)


def combined(columns: list[Array]) -> Array:
    """Number the distinct combinations of the columns' values from 0, in sorted order."""
    numbers: Array = np.zeros(len(columns[0]), np.int64)
    for values in columns:
        distinct, own = np.unique(values, return_inverse=True)
        numbers = np.unique(numbers * len(distinct) + own, return_inverse=True)[1]
    return numbers


def _density(series: Array, moments: Array) -> float:
    """Return the share of the moments within each series' span at which it has a row."""
    first, last = np.full(series.max() + 1, moments.max()), np.zeros(series.max() + 1, np.int64)
    np.minimum.at(first, series, moments)
    np.maximum.at(last, series, moments)
    return float((combined([series, moments]).max() + 1) / (last - first + 1).sum())
