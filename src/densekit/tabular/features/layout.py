"""Chooses the inputs that the networks share, and lays them out so that each kind is contiguous."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from densekit.formulas import Value, maximum, minimum, sqrt
from densekit.formulas.expression import trace
from densekit.prediction.marginals import fit_marginals
from densekit.spec.arrays import Array
from densekit.spec.details import Marginal
from densekit.spec.features import (
    Curve,
    Feature,
    Missing,
    PerLevel,
    Projected,
    Projection,
    Scaled,
    columns_read,
)
from densekit.spec.schema import MISSING_CODE, UNSEEN_CODE, Kind, level_codes
from densekit.tables import Columns
from densekit.tabular.features.calendar import calendar_views
from densekit.tabular.features.target_encoding import CategoryStats
from densekit.tabular.features.text import BagEncoding
from densekit.tabular.problem.problem import Views

_MOST_KNOTS, _ROWS_PER_KNOT = 257, 2  # Of the curves that give a number's position and rank.
_KNOT_ROWS = 100_000  # Rows enough to place the knots.
_MANY_CELLS = 5_000_000  # Beyond this, the third view of each number is not worth its memory.
MANY_LEVELS = 32  # Beyond this, a category is also target encoded.
_MOST_LEVELS = 2_000  # Rarer levels share a row of the embedding.
_LEAST_LEVEL_COUNT = 16  # Among many levels, a rarer one is known by its mean target alone.
RELEVANCE_ROWS, _RELEVANCE_BINS = 10_000, 6  # Enough to measure each input's `relevance`.


def _soft_clip(z: Value) -> Value:
    z = maximum(-1e9, minimum(z, 1e9))  # Its square must not overflow.
    return z / sqrt(1 + z * z * (1 / 9))


_SOFT_CLIP = trace(_soft_clip)
_SIGN = trace(lambda z: maximum(-1, minimum(z, 1)))


@dataclass(frozen=True)
class InputLayout:
    """The order of the inputs: direct ones, a code per category, then each view of the numbers.
    Any interactions come last.

    Direct inputs enter the first layer as they are: flags, target means, frequencies, and the
    projections of text.
    """

    features: tuple[Feature, ...]
    n_direct: int
    levels: tuple[int, ...]  # The rows of each category's table. Row 0 is for rare or new levels.
    n_numbers: int
    n_views: int
    offered: range = range(0)  # The interactions that a model reads, as further direct inputs.
    n_extra: int = 0  # Inputs that follow the features and are not among them.
    marginals: tuple[Marginal, ...] = ()  # Of the columns, for explanations.
    projected_marginals: tuple[Marginal, ...] = ()  # Direct inputs never change their places.

    @property
    def n_inputs(self) -> int:
        return len(self.features) + self.n_extra

    @property
    def interactions(self) -> range:
        return range(self.start("scaled") + self.n_views * self.n_numbers, len(self.features))

    def with_extra(self, count: int) -> "InputLayout":
        """Offer every interaction, and this many inputs that follow the features."""
        offered = range(self.interactions.start, len(self.features) + count)
        return replace(self, offered=offered, n_extra=count)

    def narrowed(
        self, n_views: int, numbers: Sequence[int], interactions: Sequence[int]
    ) -> tuple["InputLayout", Array]:
        """Keep these numbers' first views, and these interactions. Also return the old places."""
        n_views, first = min(n_views, self.n_views), self.start("scaled")
        viewed = [first + view * self.n_numbers + n for view in range(n_views) for n in numbers]
        places = [*range(first), *viewed, *interactions]
        features = tuple(self.features[place] for place in places)
        layout = replace(self, features=features, n_numbers=len(numbers), n_views=n_views)
        return replace(layout, offered=layout.interactions), np.array(places)

    @property
    def sources(self) -> Array:
        """The column that each input before the interactions is made from."""
        return np.array([columns_read(f)[0] for f in self.features[: self.interactions.start]])

    @property
    def n_distinct(self) -> int:
        """The inputs, with each number counted once."""
        return self.n_direct + len(self.levels) + self.n_numbers

    def start(self, view: str) -> int:
        """Return where a view begins. The first view stands in for one that was not made."""
        place = Views._fields.index(view) % self.n_views
        return self.n_direct + len(self.levels) + place * self.n_numbers


class ChosenFeatures(NamedTuple):
    layout: InputLayout
    out_of_fold: dict[int, Array]  # For each input that is a target mean: (folds, codes).
    bags: dict[int, BagEncoding]  # By the place of each one's first input.

    def cross_fit(self, inputs: Array, rows: Array | slice, columns: Columns, folds: Array) -> None:
        """Give these training rows their folds' target means and scores, not the saved ones."""
        for place, means in self.out_of_fold.items():
            [column] = columns_read(self.layout.features[place])
            codes = level_codes(columns.values[column])
            inputs[rows, place] = means[folds, codes[rows]]
        for place, bag in self.bags.items():
            scores = bag.cross_fitted(columns, rows, folds)
            inputs[rows, place : place + scores.shape[1]] = scores


def choose_features(
    columns: Columns,
    rows: Array,
    categories: Mapping[int, CategoryStats],
    n_rows: int,
    given: Mapping[int, Sequence[Views]],
    bags: Sequence[BagEncoding] = (),
) -> ChosenFeatures:
    """Choose the inputs for a table of `n_rows`, in memory or streamed.

    Numbers are judged by `rows`, which are in random order and may be a sample. Each category is
    judged by its statistics, which cover the whole table. A forecast's time has `given` views in
    place of its value's.
    """
    direct: list[Feature] = []
    codes: list[PerLevel] = []
    numbers: list[Views] = []
    out_of_fold: dict[int, Array] = {}
    for place, values in enumerate(columns.without_bags().values):
        if place in categories:
            stats = categories[place]
            if np.count_nonzero(stats.counts[UNSEEN_CODE:]) > 2:
                codes.append(_embedding_rows(place, stats.counts))
            else:
                direct += _category_flags(place, stats.counts)
            if np.count_nonzero(stats.counts) > MANY_LEVELS:
                out_of_fold |= dict(enumerate(stats.out_of_fold_means(), len(direct)))
                direct += [PerLevel(place, each) for each in (*stats.means(), stats.frequencies())]
        elif values is not None:
            is_date = columns.schema.columns[place].kind is Kind.DATE
            flags, views = _number_features(place, values[rows], is_date)
            direct += flags
            numbers += [*given[place], *views[1:]] if place in given else views
    starts = {}
    for bag in bags:
        starts[len(direct)] = bag
        direct += bag.features
    if not (direct or codes or numbers):
        direct.append(_zero_feature(columns))
    n_views = 3 if n_rows * len(columns.values) <= _MANY_CELLS else 2
    viewed = [views[view] for view in range(n_views) for views in numbers]
    levels = tuple(int(code.values.max()) + 1 for code in codes)
    layout = InputLayout((*direct, *codes, *viewed), len(direct), levels, len(numbers), n_views)
    counts = {place: stats.counts for place, stats in categories.items()}
    marginals, projected = fit_marginals(columns, rows, counts, layout.features)
    layout = replace(layout, marginals=marginals, projected_marginals=projected)
    return ChosenFeatures(layout, out_of_fold, starts)


def _number_features(place: int, x: Array, is_date: bool) -> tuple[list[Feature], list[Views]]:
    """A number with two values is a flag. So is a gap."""
    known = x[~np.isnan(x)]
    if not len(known):
        return [], []
    gaps: list[Feature] = [Missing(place)] if len(known) < len(x) else []
    low, high = float(known.min()), float(known.max())
    if ((known > low) & (known < high)).any():
        if len(known) > _KNOT_ROWS:
            known = np.append(known[:_KNOT_ROWS], [low, high])
        return gaps, [_views(place, known), *(calendar_views(place, known) if is_date else ())]
    if low < high:
        return [Scaled(place, low / 2 + high / 2, high / 2 - low / 2, _SIGN), *gaps], []
    return gaps, []


def _zero_feature(columns: Columns) -> Feature:
    """An input that is always zero, since a network needs one even if no column varies."""
    place = next(i for i, values in enumerate(columns.values) if values is not None)
    column = columns.schema.columns[place]
    if column.kind in (Kind.CATEGORY, Kind.TEXT):
        return PerLevel(place, np.zeros(column.n_codes))
    if column.is_bag:
        zero = np.zeros(1)
        weights, first = np.zeros((1, 1), np.int8), np.zeros(1, np.int32)
        return Projected(place, Projection(zero, weights, zero, zero, first), 0)
    return Curve(place, np.zeros(1), np.zeros(1), 0.0)


def _category_flags(place: int, counts: Array) -> Iterator[Feature]:
    """The same inputs as for a number with two values, so that yes/no and 1/0 give one model."""
    seen = UNSEEN_CODE + np.flatnonzero(counts[UNSEEN_CODE:])
    if len(seen) == 2:
        signs = np.zeros(len(counts))
        signs[seen] = -1, 1
        yield PerLevel(place, signs)
    if len(seen) and counts[MISSING_CODE]:
        yield PerLevel(place, (np.arange(len(counts)) == MISSING_CODE).astype(np.float64))


def _embedding_rows(place: int, counts: Array) -> PerLevel:
    commonest = np.argsort(-counts, kind="stable")[:_MOST_LEVELS]
    has_many = np.count_nonzero(counts) > MANY_LEVELS
    kept = commonest[counts[commonest] >= (_LEAST_LEVEL_COUNT if has_many else 1)]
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
    n_knots = int(np.clip(len(x) // _ROWS_PER_KNOT, 3, _MOST_KNOTS))
    kept = np.unique(np.searchsorted(position, np.linspace(0, 1, n_knots)))
    knots = rounded_knots(distinct[kept])
    centre, scale = _rounded(np.array([median, spread]), spread / 10).tolist()
    curves = []
    for values in position, normal:
        # The networks take float32, and a model file stores such values in half the space.
        at_knots = np.interp(knots, distinct, values).astype(np.float32).astype(np.float64)
        curves.append(Curve(place, knots, at_knots, float(np.interp(centre, knots, at_knots))))
    return Views(Scaled(place, centre, scale, _SOFT_CLIP), *curves)


def rounded_knots(knots: Array) -> Array:
    """Move rising knots to round numbers near them, so that none is a row's own value."""
    gaps = np.diff(knots) if len(knots) > 1 else np.abs(knots)
    nearest = np.minimum(np.append(gaps, np.inf), np.append(np.inf, gaps))[: len(knots)]
    return np.unique(_rounded(knots, nearest / 2))


def _rounded(values: Array, within: Array | float) -> Array:
    """Round to the greatest power of ten up to `within`."""
    step = 10.0 ** np.floor(np.log10(np.maximum(within, 1e-300)))
    return np.asarray(np.round(values / step) * step)


def relevance(layout: InputLayout, inputs: Array, targets: Array) -> Array:
    """Return the share of the encoding targets' variance, beyond chance, that each input explains.

    It is a hint for the scale at which a network starts each input.
    """
    targets = targets - targets.mean(axis=0)
    total = np.square(targets).sum() or 1
    first, n_leading = layout.start("position"), layout.start("scaled")
    shares = []
    for place in (*range(n_leading), *range(first, first + layout.n_numbers)):
        x = inputs[:, place]
        if place < layout.n_direct:
            x = np.clip(2 * x, -3, 3) + 3.5
        elif place >= n_leading:
            x = x * (_RELEVANCE_BINS - 0.01)
        bins = x.astype(np.int64)
        counts = np.bincount(bins)
        between = sum(np.bincount(bins, s) ** 2 for s in targets.T) @ (1 / np.maximum(counts, 1))
        # Chance alone gives 1 / rows for each bin after the first, give or take as much again.
        shares.append(max(between / total - 2 * (np.count_nonzero(counts) - 1) / len(inputs), 0))
    of_interactions = [max(shares)] * len(layout.interactions)
    return np.array(shares[:n_leading] + shares[n_leading:] * layout.n_views + of_interactions)
