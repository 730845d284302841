"""Each column's distribution in training, and how the columns go together, with no row saved.

A column is known by its quantiles. Small groups of similar rows each get one quantile of every
column, by their own order in it, and so make up rows: an empirical copula of the groups.
"""

from collections.abc import Iterator, Mapping, Sequence
from statistics import NormalDist

import numpy as np

from densekit.engine.cpu.inference.encoder import Encoder
from densekit.spec.arrays import DAY, Array
from densekit.spec.details import N_MADE_ROWS, Marginal
from densekit.spec.features import Curve, Feature, PerLevel, Projected, columns_read
from densekit.spec.record import Record
from densekit.spec.schema import FIRST_LEVEL_CODE, Kind, level_codes
from densekit.tables import Columns
from densekit.tables.schema.columns import empty_values

_LEVELS = (np.arange(N_MADE_ROWS) + 0.5) / N_MADE_ROWS  # Those of the quantiles.
_GROUP, _LEAST_GROUP = 5, 4  # Rows that are averaged. No saved number stands for fewer.
_MOST_ROWS = 10_000  # Enough for the quantiles.
_POWER_ITERATIONS = 2
_HOUR, _WEEK = DAY / 24, 7 * DAY


def fit_marginals(
    columns: Columns, rows: Array, counts: Mapping[int, Array], features: Sequence[Feature]
) -> tuple[tuple[Marginal, ...], tuple[Marginal, ...]]:
    """Return the marginals of the columns, and of the inputs that texts are projected to.

    Numbers are judged by `rows`, which are in random order, and categories by their `counts`.
    """
    rows = rows[:_MOST_ROWS]
    some = columns.take(rows[: N_MADE_ROWS * _GROUP])
    inputs = Encoder(features)(some.values, range(len(some)), np.dtype(np.float32))
    groups, marginals = _similar_rows(inputs), []
    for place, column in enumerate(columns.schema.columns):
        cells = columns.values[place]
        if place in counts:
            codes = _quantiles(np.arange(column.n_codes), counts[place])
            ranks = _level_ranks(level_codes(cells)[rows[groups]], codes)
            marginals.append(Marginal(place, codes, ranks=ranks))
        elif cells is not None and column.is_measure:
            x = cells[rows]
            if len(known := x[~np.isnan(x)]):
                means = _microaggregated(known)
                if column.kind is Kind.DATE:
                    means = _with_hours_of(known, means)
                elif column.whole:
                    means = np.round(means)
                missing = 1 - len(known) / len(x)
                marginals.append(Marginal(place, means, missing, _ranks(x[groups], missing)))
    projected = (
        Marginal(place, _microaggregated(x).astype(np.float32), ranks=_ranks(x[groups], 0))
        for place, x in enumerate(inputs.T)
        if isinstance(features[place], Projected)
    )
    return tuple(marginals), tuple(projected)


def made_rows(record: Record, rows: Array) -> tuple[Columns, Array]:
    """Return these of the made-up rows, and their inputs, which alone stand for their texts."""
    schema, details = record.schema, record.tabular
    assert schema is not None
    columns = Columns(empty_values(schema), 1, schema).take(np.zeros(len(rows), np.intp))
    for marginal in details.marginals or _inferred_marginals(record):
        _draw(marginal, marginal.column, rows, level_codes(columns.values[marginal.column]))
    inputs = Encoder(record.features)(columns.values, range(len(rows)), record.dtype)
    for marginal in details.projected_marginals:
        source = columns_read(record.features[marginal.column])[0]
        _draw(marginal, source, rows, inputs[:, marginal.column])
    return columns, inputs


def _draw(marginal: Marginal, seed: int, rows: Array, out: Array) -> None:
    """Give each row the middle of its own stratum. The last strata stay empty."""
    ranks, values = marginal.ranks, marginal.values
    ranks = np.random.default_rng(seed).permutation(N_MADE_ROWS) if ranks is None else ranks
    ranks, n_strata = ranks[rows].astype(np.intp), N_MADE_ROWS
    if values.dtype.kind == "f" and len(np.unique(values)) > 2:
        # Fewer rows get wider strata. A level or a flag would be moved to the wrong row by that.
        ranks, n_strata = ranks.argsort().argsort(), len(rows)
    n_known = n_strata - round(marginal.missing * n_strata)
    is_known = ranks < n_known
    out[is_known] = values[(2 * ranks[is_known] + 1) * len(values) // (2 * n_known or 1)]


def _similar_rows(inputs: Array) -> Array:
    """Return a group of rows for each made-up row: the leaves of a principal-direction tree.

    No two groups overlap, so none can be subtracted from another. A small table's are repeated.
    """
    points = (inputs - inputs.mean(axis=0)) / inputs.std(axis=0).clip(1e-6)
    depth = max(len(points) // _GROUP, 1).bit_length() - 1
    groups = np.arange(len(points) >> depth << depth)[None]
    for _ in range(depth):
        centred = points[groups]
        centred -= centred.mean(axis=1, keepdims=True)
        scores = np.einsum("gi,gri->gr", centred[:, 0], centred)
        for _ in range(_POWER_ITERATIONS):
            direction = np.einsum("gr,gri->gi", np.sign(scores), centred)
            scores = np.einsum("gi,gri->gr", direction, centred)
        groups = np.take_along_axis(groups, scores.argsort(kind="stable"), axis=1)
        groups = groups.reshape(2 * len(groups), -1)
    return np.sort(groups[np.arange(N_MADE_ROWS) * len(groups) // N_MADE_ROWS])


def _ranks(cells: Array, missing: float) -> Array:
    """Rank groups, (groups, rows), by a blend of their rows' ranks. The emptiest come last.

    A mean alone would lose the spread within groups, such as that of a small difference between
    two columns. Adding the rows' deviations with alternating signs puts it back.
    """
    ranks, is_known = np.sort(cells, axis=None).searchsorted(cells), ~np.isnan(cells)
    sizes = is_known.sum(axis=1)
    means = (ranks * is_known).sum(axis=1) / sizes.clip(1)
    signs = (-1) ** np.arange(cells.shape[1]) * is_known
    blends = means + (signs * (ranks - means[:, None])).sum(axis=1) / np.sqrt(sizes.clip(1))
    blends[sizes.argsort(kind="stable")[: round(missing * N_MADE_ROWS)]] = np.inf
    return np.asarray(blends.argsort(kind="stable").argsort(), np.uint8)


def _level_ranks(cells: Array, codes: Array) -> Array:
    """Share the codes among the groups so that as many rows as can be have their group's level."""
    from scipy.optimize import linear_sum_assignment  # Slow to import, and only a fit needs it.

    matches = sum(own[:, None] == codes for own in cells.T)
    return np.asarray(linear_sum_assignment(matches, maximize=True)[1], np.uint8)


def _quantiles(values: Array, weights: Array) -> Array:
    ends = np.cumsum(weights)
    return np.asarray(values[np.searchsorted(ends, _LEVELS * ends[-1])])


def _microaggregated(x: Array) -> Array:
    """Return quantiles that are means of groups of rows (microaggregation), so none is a row's.

    A value that many rows share is a group of its own, and so stays as it is.
    """
    distinct, counts = np.unique(x, return_counts=True)
    size = max(len(x) / N_MADE_ROWS, _GROUP)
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
    period = next((p for p in (_WEEK, DAY) if np.ptp(seconds) > 4 * p), None)
    if period is None:
        return means
    phases = np.resize(seconds % period // _HOUR * _HOUR, len(means))
    moved: Array = phases + period * np.round((means - phases) / period)
    moved += period * (moved < seconds.min() - _HOUR) - period * (moved > seconds.max())
    distinct, counts = np.unique(seconds, return_counts=True)
    return np.where(np.isin(means, distinct[counts >= _GROUP]), means, moved)  # Those lost nothing.


def _inferred_marginals(record: Record) -> Iterator[Marginal]:
    """Estimate the marginals that a file of version 1 lacks, from each column's last feature."""
    ranking = {f.column: f for f in record.features if isinstance(f, Curve | PerLevel)}
    for place, column in enumerate(record.columns):
        feature = ranking.get(place)
        if column.kind is Kind.CATEGORY:
            shares: Array = np.arange(column.n_codes) >= min(FIRST_LEVEL_CODE, column.n_codes - 1)
            if feature and feature.values.max() > 1:  # It ranks the levels, so Zipf's law is used.
                shares = (feature.values > 0) / np.maximum(feature.values, 1)
            yield Marginal(place, _quantiles(np.arange(column.n_codes), shares))
        elif isinstance(feature, Curve):  # It gives ranks, as normal scores or from 0 to 1.
            ranks = feature.values
            ranks = np.vectorize(NormalDist().cdf)(ranks) if ranks.min() < 0 else ranks
            yield Marginal(place, np.interp(_LEVELS, ranks, feature.knots))
        elif column.is_measure:
            yield Marginal(place, np.array([column.low, column.high]))
