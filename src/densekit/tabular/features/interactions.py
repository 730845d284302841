"""Finds useful crosses of categories, and ratios and differences of numbers.

Each fold gets its own, chosen on its training rows alone, so the held-out rows judge them fairly.
A candidate is scored by how much of an additive model's residual its cells explain.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from math import isqrt, prod
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from densekit.engine.cpu.inference.encoder import cross_cells, pair_values
from densekit.formulas.expression import trace
from densekit.spec.arrays import Array
from densekit.spec.features import Cross, Pair
from densekit.spec.schema import Kind
from densekit.tables import Columns
from densekit.tabular.features.layout import MANY_LEVELS, rounded_knots
from densekit.tabular.features.target_encoding import CategoryStats

_LEAST_SHARE, _LEAST_ERRORS = 0.002, 5  # Of the residual explained; standard errors beyond chance.
_FEWEST_ROWS, _CROSS_ROWS, _PAIR_ROWS = 200, 30_000, 3_000  # To search at all, and at the most.
_ADDITIVE_COLUMNS, _CROSS_COLUMNS, _PAIR_COLUMNS = 64, 10, 14  # Those that say most alone.
_MOST_CROSSES, _MOST_PAIRS, _MOST_TARGETS = 10, 8, 3
_SHRINKAGE = 0.5  # The share of what an interaction explains that is taken out of the residual.
_CELLS_PER_ROW, _MOST_CELLS = 4, 250_000  # Of a cross whose combinations are hashed.
_LIKE_SPREADS = 4  # Within this factor, two numbers may be in one unit.
_N_BINS, _BINNING_ROWS = 10, 500  # A number's cells, and the rows that place their edges.
_PAIR_KNOTS = 33  # Of the curve that turns a difference or a ratio into a normal score.
_DIFFERENCE, _RATIO = trace(lambda a, b: a - b, 2), trace(lambda a, b: a / b, 2)
_GOLDEN = (5**0.5 - 1) / 2  # Its multiples spread hashed cells evenly.


class Interaction(NamedTuple):
    """An input that is made from several columns. Equal ones from two folds share a `key`."""

    key: tuple[object, ...]
    feature: Cross | Pair
    out_of_fold: Array | None = None  # For a cross's target mean: (folds, cells).

    def inputs(self, values: Sequence[Array | None], folds: Array) -> Array:
        """Return the input for rows like the training rows of these folds."""
        feature = self.feature
        if isinstance(feature, Pair):
            return pair_values(feature, values)
        cells = cross_cells(feature, values)
        return feature.values[cells] if self.out_of_fold is None else self.out_of_fold[folds, cells]


@dataclass(frozen=True, eq=False)
class InteractionFinder:
    """`targets` are the encoding targets, and `folds` the folds, of the training `rows`."""

    columns: Columns
    rows: Array
    targets: Array
    folds: Array

    def find(self, usable: Array) -> list[Interaction]:
        """Choose on the training rows where `usable` is true."""
        kinds = [column.kind for column in self.columns.schema.columns]
        has_crosses = kinds.count(Kind.CATEGORY) > 1
        chosen = np.flatnonzero(usable)[: _CROSS_ROWS if has_crosses else _PAIR_ROWS]
        if len(chosen) < _FEWEST_ROWS:
            return []
        some = self.columns.take(self.rows[chosen])
        cells = {
            place: values if kinds[place] is Kind.CATEGORY else _bins(values)
            for place, values in enumerate(some.values)
            if values is not None and kinds[place] in (Kind.CATEGORY, Kind.NUMBER, Kind.DATE)
        }
        cells = {place: own for place, own in cells.items() if np.ptp(own)}
        residuals = self.targets[chosen, :_MOST_TARGETS].T.copy()
        ranked = sorted(cells, key=lambda place: -_explained(cells[place], residuals)[0])
        ranked = ranked[:_ADDITIVE_COLUMNS]
        for place in ranked:
            residuals -= _left_out_means(cells[place], residuals)
        categories = [place for place in ranked if kinds[place] is Kind.CATEGORY]
        numbers = [p for p in ranked if p not in categories and len(np.unique(cells[p])) > 3]
        found = list(self._crosses(some, categories[:_CROSS_COLUMNS], residuals))
        few = some.take(slice(_PAIR_ROWS))
        return found + list(_pairs(few, numbers[:_PAIR_COLUMNS], residuals[:, : len(few)]))

    def _crosses(self, some: Columns, places: list[int], residuals: Array) -> Iterator[Interaction]:
        """Add the best cross greedily. Each one makes its extensions by a column candidates too."""
        waiting: dict[tuple[int, ...], tuple[float, Cross]] = {}

        def offer(columns: Sequence[int]) -> None:
            cross = self._empty_cross(tuple(sorted(columns)))
            if cross.columns not in waiting:
                waiting[cross.columns] = _gain(cross_cells(cross, some.values), residuals), cross

        for pair in combinations(places, 2):
            offer(pair)
        n_found = 0
        while n_found < _MOST_CROSSES and waiting:
            stale, cross = max(waiting.values(), key=lambda entry: entry[0])
            cells = cross_cells(cross, some.values)
            if stale <= 0:
                return
            # Gains only fall as the residual shrinks, so just the best needs scoring again.
            waiting[cross.columns] = (gain := _gain(cells, residuals)), cross
            if gain > 0 and gain >= max(entry[0] for entry in waiting.values()):
                waiting[cross.columns], n_found = (0, cross), n_found + 1
                residuals -= _SHRINKAGE * _left_out_means(cells, residuals)
                for place in places if len(cross.columns) == 2 else ():
                    if place not in cross.columns:
                        offer((*cross.columns, place))
                yield from self._encoded(cross)

    def _empty_cross(self, places: tuple[int, ...]) -> Cross:
        """Every combination has a cell of its own if they are few. Otherwise they are hashed."""
        sizes = [self.columns.schema.columns[place].n_codes for place in places]
        room = min(_CELLS_PER_ROW * len(self.rows), _MOST_CELLS)
        if prod(sizes) <= room:
            multipliers, room = [prod(sizes[:n]) for n in range(len(sizes))], prod(sizes)
        else:
            room = next(
                n for n in range(room, 2 * room) if all(n % d for d in range(2, isqrt(n) + 1))
            )
            multipliers = [int(room * _GOLDEN) ** n % room for n in range(len(sizes))]
        return Cross(places, tuple(multipliers), np.broadcast_to(np.float32(0), room))

    def _encoded(self, cross: Cross) -> Iterator[Interaction]:
        cells = cross_cells(cross, self.columns.values)[self.rows]
        used, codes = np.unique(cells, return_inverse=True)
        targets = self.targets[:, :_MOST_TARGETS]
        # The last code stands for every cell that no training row is in.
        stats = CategoryStats.of(codes, len(used) + 1, self.folds, self.folds.max() + 1, targets)
        code_of_cell = np.full(len(cross.values), len(used))
        code_of_cell[used] = np.arange(len(used))
        tables = [*zip(stats.means(), stats.out_of_fold_means(), strict=True)]
        if len(used) > MANY_LEVELS:
            tables.append((stats.frequencies(), None))
        for number, (values, by_fold) in enumerate(tables):
            feature = replace(cross, values=values.astype(np.float32)[code_of_cell])
            out_of_fold = None if by_fold is None else by_fold[:, code_of_cell]
            yield Interaction((*cross.columns, number), feature, out_of_fold)


def _pairs(some: Columns, places: list[int], residuals: Array) -> Iterator[Interaction]:
    """A difference needs columns of one size. A ratio needs a divisor that keeps its sign."""
    x = {place: np.asarray(some.values[place]) for place in places}
    spreads = {place: np.subtract(*np.nanquantile(x[place], [0.9, 0.1])) for place in places}
    numbers = [place for place in places if some.schema.columns[place].kind is Kind.NUMBER]
    divisors = {place for place in numbers if np.mean(x[place] <= 0) < 0.1}
    candidates = []
    with np.errstate(all="ignore"):
        for a, b in combinations(sorted(places), 2):
            if 1 / _LIKE_SPREADS < spreads[a] / spreads[b] < _LIKE_SPREADS:
                candidates.append((a, b, _DIFFERENCE, x[a] - x[b]))
            if divisors & {a, b}:
                top, bottom = (a, b) if b in divisors else (b, a)
                candidates.append((top, bottom, _RATIO, x[top] / x[bottom]))
    scored = [(_gain(cells := _bins(each[3]), residuals), cells, each) for each in candidates]
    scored.sort(key=lambda entry: -entry[0])
    n_found = 0
    for stale, cells, (a, b, formula, values) in scored[: 4 * _MOST_PAIRS]:
        if stale > 0 and n_found < _MOST_PAIRS and _gain(cells, residuals) > 0:
            residuals -= _SHRINKAGE * _left_out_means(cells, residuals)
            known, n_found = np.sort(values[np.isfinite(values)]), n_found + 1
            shares = (np.arange(_PAIR_KNOTS) + 0.5) / _PAIR_KNOTS
            knots = rounded_knots(np.unique(known[(shares * len(known)).astype(int)]))
            below = sum(np.searchsorted(known, knots, side) for side in ("left", "right")) / 2
            scores = ndtri((below + 0.5) / (len(known) + 1))
            yield Interaction((a, b, formula), Pair((a, b), formula, knots, scores, 0.0))


def _bins(x: Array) -> Array:
    """Return even quantile bins. What is missing or infinite gets one of its own."""
    sample = np.sort(x[:_BINNING_ROWS])
    cuts = sample[np.arange(1, _N_BINS) * len(sample) // _N_BINS]
    bins: Array = (x > cuts[:, None]).sum(axis=0, dtype=np.uint8)
    bins[~np.isfinite(x)] = _N_BINS
    return bins


def _explained(cells: Array, residuals: Array) -> tuple[float, float]:
    """Return the share of the residuals' variance between cells, and its standard error by chance.

    Products of two different rows of a cell estimate it without bias, and their squares its error.
    """
    counts = np.bincount(cells)
    weights = 1 / (counts + 1.0)
    total = noise = size = 0.0
    for r in residuals:
        sums, squares = np.bincount(cells, r), np.bincount(cells, r * r)
        total += float(((sums**2 - squares) * weights).sum())
        noise += 2 * float(((squares**2 - np.bincount(cells, (r * r) ** 2)) * weights**2).sum())
        size += float(squares.sum())
    return total / (size or 1), max(noise, 0) ** 0.5 / (size or 1)


def _gain(cells: Array, residuals: Array) -> float:
    """Return the share that the cells explain, or zero if it is small or could be chance."""
    share, error = _explained(cells, residuals)
    return share if share > max(_LEAST_ERRORS * error, _LEAST_SHARE) else 0


def _left_out_means(cells: Array, residuals: Array) -> Array:
    """Return each row's estimate from the other rows of its cell, shrunk as the cells differ."""
    share = min(max(_explained(cells, residuals)[0], 1e-4), 0.9)
    others = np.bincount(cells)[cells] - 1 + (1 - share) / share
    return np.array([(np.bincount(cells, r)[cells] - r) / others for r in residuals])
