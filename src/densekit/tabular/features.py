"""Chooses the inputs that the networks share, and lays them out so that each kind is contiguous."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from densekit.formulas import Value, floor, maximum, minimum, sqrt
from densekit.formulas.expression import trace
from densekit.spec.arrays import Array
from densekit.spec.features import Curve, Feature, Missing, PerLevel, Scaled
from densekit.spec.schema import FIRST_LEVEL_CODE, MISSING_CODE, Kind
from densekit.tables import Columns
from densekit.tabular.level_means import MANY_LEVELS, level_features

_MANY_CELLS = 5_000_000  # Beyond this, the third view is not worth its memory.
_MOST_KNOTS = 257
_MOST_SORTED = 100_000  # Rows enough to place the knots.
_MOST_LEVELS = 2_000  # Rarer levels share a row of the table.
_LEAST_COUNT = 16  # Among many levels, a rarer one is known by its mean target alone.
_DAY = 86_400.0
_CYCLES = (_DAY, 7 * _DAY, 365.2425 * _DAY)


def _soft_clip(z: Value) -> Value:
    z = maximum(-1e9, minimum(z, 1e9))  # Its square must not overflow.
    return z / sqrt(1 + z * z * (1 / 9))


_SOFT_CLIP = trace(_soft_clip)
_SIGN = trace(lambda z: maximum(-1, minimum(z, 1)))
_PHASE = trace(lambda z: z - floor(z))
_CENTRED_PHASE = trace(lambda z: 3 * (z - floor(z)) - 1.5)


class Views(NamedTuple):
    """One number as the networks may see it."""

    scaled: Feature  # Centred on the median, with far values pulled in.
    position: Feature  # From 0 to 1, spreading out both the rows and the distinct values.
    normal: Feature  # Its rank, as a normal score.


@dataclass(frozen=True)
class Layout:
    """The inputs are the flags, a code per category, then each view of all the numbers in turn."""

    features: tuple[Feature, ...]
    n_flags: int
    levels: tuple[int, ...]  # The rows of each category's table. Row 0 is for rare or new levels.
    n_numbers: int
    n_views: int
    means: tuple[int, ...] = ()  # The flags that are mean signals, each category's in turn.

    @property
    def n_sources(self) -> int:
        return self.n_flags + len(self.levels) + self.n_numbers

    def start(self, view: str) -> int:
        """The first view stands in for one that was not made."""
        place = Views._fields.index(view) % self.n_views
        return self.n_flags + len(self.levels) + place * self.n_numbers


def choose_features(columns: Columns, rows: Array, signals: Array, n_views: int = 0) -> Layout:
    """Learn from these rows, in random order, and their `Goal.signals`."""
    n_views = n_views or (3 if len(rows) * len(columns.values) <= _MANY_CELLS else 2)
    flags: list[Feature] = []
    means: list[int] = []
    codes: list[PerLevel] = []
    numbers: list[Views] = []
    for place, column in enumerate(columns.schema.columns):
        if (values := columns.values[place]) is None:
            continue
        if column.kind is Kind.CATEGORY:
            counts = np.bincount(values[rows], minlength=column.n_codes)
            if np.count_nonzero(counts[FIRST_LEVEL_CODE:]) > 2:
                codes.append(level_code(place, counts))
            else:
                flags += _category_flags(place, counts)
            if np.count_nonzero(counts) > MANY_LEVELS:
                means += range(len(flags), len(flags) + signals.shape[1])
                flags += level_features(place, values[rows], column.n_codes, signals)
            continue
        x = values[rows]
        known = x[~np.isnan(x)]
        if not len(known):
            continue
        low, high = float(known.min()), float(known.max())
        if ((known > low) & (known < high)).any():
            sample = np.append(known[:_MOST_SORTED], [low, high][: 2 * (len(x) > _MOST_SORTED)])
            numbers.append(_views(place, sample))
            numbers += _cycles(place, sample) if column.kind is Kind.DATE else []
        elif low < high:
            flags.append(Scaled(place, low / 2 + high / 2, high / 2 - low / 2, _SIGN))
        if len(known) < len(x):
            flags.append(Missing(place))
    if not (flags or codes or numbers):
        flags.append(_nothing(columns))
    viewed = [views[view] for view in range(n_views) for views in numbers]
    levels = tuple(int(code.values.max()) + 1 for code in codes)
    return Layout(
        (*flags, *codes, *viewed), len(flags), levels, len(numbers), n_views, tuple(means)
    )


def _nothing(columns: Columns) -> Feature:
    """An input that is always zero, since a network needs one even if no column varies."""
    place = next(i for i, values in enumerate(columns.values) if values is not None)
    column = columns.schema.columns[place]
    if column.kind is Kind.CATEGORY:
        return PerLevel(place, np.zeros(column.n_codes))
    return Curve(place, np.zeros(1), np.zeros(1), 0.0)


def _category_flags(place: int, counts: Array) -> Iterator[Feature]:
    """The same inputs as for a number with two values, so that yes/no and 1/0 give one model."""
    seen = FIRST_LEVEL_CODE + np.flatnonzero(counts[FIRST_LEVEL_CODE:])
    if len(seen) == 2:
        signs = np.zeros(len(counts))
        signs[seen] = -1, 1
        yield PerLevel(place, signs)
    if len(seen) and counts[MISSING_CODE]:
        yield PerLevel(place, (np.arange(len(counts)) == MISSING_CODE).astype(np.float64))


def level_code(place: int, counts: Array) -> PerLevel:
    commonest = np.argsort(-counts, kind="stable")[:_MOST_LEVELS]
    least = _LEAST_COUNT if np.count_nonzero(counts) > MANY_LEVELS else 1
    kept = commonest[counts[commonest] >= least]
    table_rows = np.zeros(len(counts))
    table_rows[kept] = 1 + np.arange(len(kept))
    return PerLevel(place, table_rows)


def _views(place: int, x: Array) -> Views:
    lower, median, upper = map(float, np.quantile(x, [0.25, 0.5, 0.75]))
    distinct, counts = np.unique(x, return_counts=True)
    spread = upper - lower or float(distinct[-1] / 2 - distinct[0] / 2)
    below = (np.cumsum(counts) - counts / 2) / len(x)
    position = below + np.linspace(0, 1, len(distinct))
    position = (position - position[0]) / (position[-1] - position[0])
    normal = ndtri(below)
    normal -= np.average(normal, weights=counts)
    kept = np.unique(np.searchsorted(position, np.linspace(0, 1, _MOST_KNOTS)))
    knots = distinct[kept]
    curves = [
        Curve(place, knots, values[kept], float(np.interp(median, knots, values[kept])))
        for values in (position, normal)
    ]
    return Views(Scaled(place, median, spread, _SOFT_CLIP), *curves)


def _cycles(place: int, seconds: Array) -> Iterator[Views]:
    """The time of day, of the week and of the year, where the dates go round and vary in it."""
    for period in _CYCLES:
        if np.ptp(seconds) > 1.5 * period and np.ptp(seconds % period) > period / 4:
            # Half a second early, so that no whole second lies where the phase wraps round.
            centred = Scaled(place, -0.5, period, _CENTRED_PHASE)
            yield Views(centred, Scaled(place, -0.5, period, _PHASE, 0.5), centred)
