"""Each column's distribution in training, and the made-up rows that explanations start from."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from densekit.engine.cpu.encoder import Encoder
from densekit.spec.arrays import Array
from densekit.spec.details import Marginal
from densekit.spec.features import Curve, Feature, PerLevel, columns_read, projection_groups
from densekit.spec.record import Record
from densekit.spec.schema import FIRST_LEVEL_CODE, Column, Kind, level_codes
from densekit.tables import Columns
from densekit.tables.schema.columns import empty_values

_N_VALUES = 256  # Of each marginal.
_LEAST_GROUP = 4  # No saved number stands for fewer rows.
_MOST_ROWS = 10_000
_HOUR, _DAY, _WEEK = 3_600.0, 86_400.0, 7 * 86_400.0
_SHUFFLES, _RECENT_COLUMNS = 32, 64  # Tried for each column, against so many earlier ones.


def fit_marginals(
    columns: Columns, rows: Array, counts: Mapping[int, Array]
) -> tuple[Marginal, ...]:
    """Numbers are judged by `rows`, which are in random order, and categories by their `counts`."""
    marginals = []
    for place, column in enumerate(columns.schema.columns):
        values = columns.values[place]
        if place in counts:
            marginals.append(Marginal(place, _quantiles(np.arange(column.n_codes), counts[place])))
        elif values is not None and column.kind in (Kind.NUMBER, Kind.DATE):
            x = values[rows[:_MOST_ROWS]]
            if len(known := x[~np.isnan(x)]):
                means = _summary(known)
                if column.kind is Kind.DATE:
                    means = _with_hours_of(known, means)
                elif column.whole:
                    means = np.round(means)
                marginals.append(Marginal(place, means, 1 - len(known) / len(x)))
    return tuple(marginals)


def fit_projected_marginals(
    features: Sequence[Feature], inputs: Array, rows: Array
) -> tuple[Marginal, ...]:
    """No text is saved, so a text column is known by the inputs that it is projected to.

    Those of one column move together. So each one's quantiles are put in the order of its means
    over the same small groups of rows, which have the rows' correlations.
    """
    marginals, groups = [], np.resize(rows, (_N_VALUES, _LEAST_GROUP + 1))
    for pairs in projection_groups(features).values():
        places = [place for place, _ in pairs]
        means = inputs[groups[..., None], places].mean(axis=1)
        ranks = means[means[:, 0].argsort(kind="stable")].argsort(axis=0).argsort(axis=0)
        for place, own in zip(places, ranks.T, strict=True):
            quantiles = _summary(inputs[rows[:_MOST_ROWS], place]).astype(np.float32)
            marginals.append(Marginal(place, quantiles[own]))
    return tuple(marginals)


class MadeRows(NamedTuple):
    """Made-up rows. Their texts are empty, and are stood in for by the projections in `inputs`."""

    columns: Columns
    inputs: Array


def marginal_rows(record: Record, n_rows: int, seed: int) -> MadeRows:
    """Return rows whose columns follow their marginals independently: a Latin hypercube sample."""
    schema, details = record.schema, record.tabular
    assert schema is not None
    shuffles = _uncorrelated_shuffles(n_rows, np.random.default_rng(seed))
    columns = Columns(empty_values(schema), 1, schema).take(np.zeros(n_rows, np.intp))
    for marginal in details.marginals or _inferred_marginals(record):
        _draw(marginal, next(shuffles), level_codes(columns.values[marginal.column]))
    dtype = record.members[0].network.dtype
    inputs = Encoder(record.features)(columns.values, range(n_rows), dtype)
    shared: dict[tuple[int, ...], Array] = defaultdict(lambda: next(shuffles))
    for marginal in details.projected_marginals:
        source = columns_read(record.features[marginal.column])
        _draw(marginal, shared[source], inputs[:, marginal.column])
    return MadeRows(columns, inputs)


def _draw(marginal: Marginal, shuffle: Array, out: Array) -> None:
    """Give each row the middle of its own stratum. The last strata stay empty."""
    n_known = len(out) - round(marginal.missing * len(out))
    rows = np.flatnonzero(shuffle < n_known)
    out[rows] = marginal.values[
        (2 * shuffle[rows] + 1) * len(marginal.values) // (2 * n_known or 1)
    ]


def _uncorrelated_shuffles(size: int, rng: np.random.Generator) -> Iterator[Array]:
    """Yield permutations, each the one among a few that correlates least with those before it."""
    earlier = np.empty((0, size), np.int64)
    while True:
        tried = rng.permuted(np.tile(np.arange(size), (_SHUFFLES, 1)), axis=1)
        centred = 2 * tried - (size - 1)  # Whole numbers, so every processor chooses alike.
        best = np.abs(centred @ earlier.T).max(axis=1, initial=0).argmin()
        earlier = np.vstack([earlier, centred[best]])[-_RECENT_COLUMNS:]
        yield tried[best]


def _quantiles(values: Array, weights: Array) -> Array:
    ends = np.cumsum(weights)
    levels = (np.arange(_N_VALUES) + 0.5) / _N_VALUES * ends[-1]
    return np.asarray(values[np.searchsorted(ends, levels)])


def _summary(x: Array) -> Array:
    """Return quantiles that are means of groups of rows (microaggregation), so none is a row's.

    A value that many rows share is a group of its own, and so stays as it is.
    """
    distinct, counts = np.unique(x, return_counts=True)
    size = max(len(x) / _N_VALUES, _LEAST_GROUP + 1)
    is_common = counts >= size
    is_first = np.diff((np.cumsum(counts) - counts) // size, prepend=-1) > 0
    starts = np.flatnonzero(is_first | is_common)
    sizes = np.add.reduceat(counts, starts)
    if sizes.max() < _LEAST_GROUP:
        starts, sizes = starts[:1], sizes.sum(keepdims=True)
    lengths = np.diff(starts, append=len(distinct))
    means = np.add.reduceat(distinct * (counts / sizes.repeat(lengths)), starts)
    return _quantiles(means, sizes * (sizes >= min(_LEAST_GROUP, sizes.max())))


def _with_hours_of(seconds: Array, means: Array) -> Array:
    """Give means of dates the rows' hours and weekdays, which averaging has lost."""
    period = next((p for p in (_WEEK, _DAY) if np.ptp(seconds) > 4 * p), None)
    if period is None:
        return means
    phases = np.resize(seconds % period // _HOUR * _HOUR, len(means))
    moved: Array = phases + period * np.round((means - phases) / period)
    moved += period * (moved < seconds.min() - _HOUR) - period * (moved > seconds.max())
    return moved


def _inferred_marginals(record: Record) -> Iterator[Marginal]:
    """Estimate the marginals that a file of version 1 lacks, from its features and its schema."""
    assert record.schema is not None
    features: dict[int, list[Feature]] = {}
    for feature in record.features:
        features.setdefault(columns_read(feature)[0], []).append(feature)
    for place, own in sorted(features.items()):
        column = record.schema.columns[place]
        if column.kind in (Kind.TEXT, Kind.SPARSE):
            continue
        if column.kind is Kind.CATEGORY:
            shares = _level_shares([f.values for f in own if isinstance(f, PerLevel)], column)
            yield Marginal(place, _quantiles(np.arange(column.n_codes), shares))
        elif curves := [f for f in own if isinstance(f, Curve) and len(f.knots) > 1]:
            yield Marginal(place, _quantiles(curves[-1].knots, _knot_shares(curves[-1].values)))
        else:
            yield Marginal(place, np.array([column.low, column.high]))


def _level_shares(tables: Sequence[Array], column: Column) -> Array:
    """A category's last table ranks its levels. With many, half their log counts come before it."""
    is_level = np.arange(column.n_codes) >= FIRST_LEVEL_CODE
    if len(tables) > 2:
        return np.asarray(np.exp(2 * tables[-2]) * (is_level | (tables[-1] > 0)))
    if tables and (ranks := tables[-1]).max() > 1:
        return np.asarray((ranks > 0) / np.maximum(ranks, 1))  # Zipf's law.
    return is_level if is_level.any() else ~is_level


def _knot_shares(values: Array) -> Array:
    """A curve gives each knot's rank among the rows, as a normal score or from 0 to 1."""
    ranks = np.vectorize(NormalDist().cdf)(values) if values.min() < 0 else values
    ranks = ranks.clip(0.5 / len(ranks) ** 2, 1 - 0.5 / len(ranks) ** 2)
    # A rank lies amid its knot's rows, so they reach no further than the nearer neighbour.
    gaps = np.diff(ranks, prepend=-ranks[0], append=2 - ranks[-1])
    reach = np.maximum(np.minimum(gaps[:-1], gaps[1:]), 1e-12)
    edges = ranks[:-1] + gaps[1:-1] * reach[:-1] / (reach[:-1] + reach[1:])
    return np.asarray(np.diff(edges, prepend=0, append=1))
