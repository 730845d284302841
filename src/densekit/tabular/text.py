"""Learns a few inputs from a column of text, or from a sparse matrix.

Both are sparse bags: a text's is the TF-IDF of its hashed n-grams. The inputs are the bag's leading
principal components, as in latent semantic analysis, and a ridge regression's score for each
output. The scores are cross fitted: a training row gets those of the other folds' regression.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from densekit.engine.cpu.bags import Projector
from densekit.spec.arrays import Array
from densekit.spec.features import Projected, Projection
from densekit.spec.record import Classes
from densekit.spec.schema import Kind, Note
from densekit.tables import Columns
from densekit.tables.io.memory import Budget
from densekit.tabular import portfolio
from densekit.tabular.bags import bag_places, bag_sizes, sparse_bags, text_bags
from densekit.tabular.options import TabularOptions
from densekit.tabular.ridge import BagMatrix, principal_axes, ridge
from densekit.tabular.task import Task


class Labelled(NamedTuple):
    """Rows to learn from, in random order."""

    columns: Columns
    values: Array  # As `Task.values` gives them.
    weights: Array
    folds: Array

    def take(self, rows: Array | slice) -> "Labelled":
        return Labelled(self.columns.take(rows), *(array[rows] for array in self[1:]))


@dataclass(frozen=True, eq=False)
class BagEncoding:
    """One column's projection for new rows, and the ridge scores' projection without each fold."""

    column: int
    projection: Projection
    out_of_fold: tuple[Projection, ...]

    @property
    def features(self) -> list[Projected]:
        count = len(self.projection.scales)
        return [Projected(self.column, self.projection, number) for number in range(count)]

    def cross_fitted(self, columns: Columns, rows: Array | slice, folds: Array) -> Array:
        """Return the scores of training rows, each from the regression that never saw its fold."""
        values: Any = columns.values[self.column]
        rows = np.arange(len(columns))[rows]
        scores = np.empty((len(folds), len(self.out_of_fold[0].scales)), np.float32)
        for number, projection in enumerate(self.out_of_fold):
            own = np.flatnonzero(folds == number)
            scores[own] = Projector(projection)(values[rows[own]])
        return scores


def learn_bags(
    rows: Labelled, n_folds: int, task: Task, options: TabularOptions
) -> Iterator[BagEncoding]:
    """Yield an encoding for each text or sparse column, unless it says nothing of the target."""
    places, most = bag_places(rows.columns.schema), float(portfolio.MOST_BAG_ENTRIES)
    if options.memory_limit is not None:
        most = min(most, Budget.of(options.memory_limit).limit / portfolio.BAG_ENTRY_BYTES)
    if options.time_limit is not None:
        most = min(most, options.time_limit * portfolio.BAG_ENTRIES_PER_SECOND / len(places))
    n_scores = min(task.n_outputs, portfolio.MOST_BAG_SCORES)
    rows = rows.take(slice(portfolio.MOST_BAG_TARGETS // n_scores))
    for place in places:
        sizes = np.cumsum(bag_sizes(rows.columns.values[place]))
        n_rows = max(int(np.searchsorted(sizes, most)), portfolio.FEWEST_BAG_ROWS)
        if encoding := _learn(rows.take(slice(n_rows)), place, n_folds, task):
            yield encoding


def _learn(rows: Labelled, place: int, n_folds: int, task: Task) -> BagEncoding | None:
    schema, values = rows.columns.schema, rows.columns.values[place]
    column, rng = schema.columns[place], np.random.default_rng(0)
    bags, gains, used = (
        text_bags(values) if column.kind is Kind.TEXT else sparse_bags(values, schema)
    )
    if not bags.nnz:
        return None
    matrix, weights = BagMatrix(bags), rows.weights / rows.weights.mean()
    targets = _targets(task, rows.values, rng)
    if targets.shape[1] <= portfolio.MOST_RESIDUAL_SCORES:
        targets = _with_residuals(targets, rows.columns)
    penalty = _best_penalty(matrix, targets, weights, rows.folds)
    # The last regression leaves no fold out.
    shares = weights[:, None] * (rows.folds[:, None] != np.arange(n_folds + 1))
    coefficients = _regressions(matrix, targets, shares, np.full(n_folds + 1, penalty))
    scores = np.zeros_like(targets)
    for number, own in enumerate(coefficients[:-1]):
        scores[rows.folds == number] = BagMatrix(bags[rows.folds == number]).times(own)
    is_asked = column.note is Note.ASKED or column.kind is Kind.SPARSE
    if not (is_asked or _explains(scores, targets)):
        return None
    count = int(np.clip(len(targets) // portfolio.ROWS_PER_COMPONENT, 1, portfolio.BAG_COMPONENTS))
    axes = principal_axes(matrix, count, rng)
    components = matrix.times(axes)
    centres = np.concatenate([scores.mean(axis=0), components.mean(axis=0)])
    factors = np.concatenate(
        [
            np.full(scores.shape[1], portfolio.SCORE_SPREAD / (scores.std() or 1)),
            portfolio.COMPONENT_SPREAD / components.std(axis=0),
        ]
    )

    def projection(table: Array) -> Projection:
        width = table.shape[1]
        return _rounded(gains, table * factors[:width], (centres * factors)[:width], used)

    whole = projection(np.hstack([coefficients[-1], axes]))
    return BagEncoding(place, whole, tuple(map(projection, coefficients[:-1])))


def _targets(task: Task, values: Array, rng: np.random.Generator) -> Array:
    """Return a column for each quantity or class. Many classes get random codes instead."""
    if not isinstance(task.target, Classes) or task.n_outputs == 1:
        return task.encoding_targets(values).astype(np.float32)
    n_classes, most = task.n_outputs, portfolio.MOST_BAG_SCORES
    codes = np.eye(n_classes) if n_classes <= most else rng.choice([-1, 1], (n_classes, most))
    return np.asarray(codes[values[:, 0]], np.float32)


def _with_residuals(targets: Array, columns: Columns) -> Array:
    """Append what an additive model of the other columns leaves, if it explains much.

    Those columns hide a text's own effect. The model's cells are large, so no row's target leaks.
    """
    plain, least = columns.without_bags(), portfolio.RESIDUAL_CELL_ROWS
    residuals = (targets - targets.mean(axis=0)).T.astype(np.float64)

    def fitted(cells: Array) -> tuple[Array, float]:
        """Return each row's cell's mean, and the share of the variance that is beyond chance."""
        counts = np.bincount(cells)
        sums = np.array([np.bincount(cells, each) for each in residuals])
        means = np.where(counts >= least, sums / np.maximum(counts, 1), 0)
        share = np.vdot(means, sums) / (np.vdot(residuals, residuals) or 1)
        return means[:, cells], share - 2 * np.count_nonzero(counts >= least) / len(cells)

    by_column = [
        values if column.kind is Kind.CATEGORY else _deciles(values)
        for column, values in zip(plain.schema.columns, plain.values, strict=True)
        if values is not None
    ]
    for cells in sorted(by_column, key=lambda cells: -fitted(cells)[1]):
        means, share = fitted(cells)
        if share > portfolio.LEAST_RESIDUAL_GAIN:
            residuals -= means
    left = residuals.var(axis=1).sum() / (targets.var(axis=0).sum() or 1)
    if not 1e-6 < left < portfolio.MOST_RESIDUAL_SHARE:
        return targets
    return np.hstack([targets, residuals.T / np.sqrt(left)], dtype=np.float32)


def _deciles(x: Array) -> Array:
    """NaN sorts last, and so shares a bin only with the greatest values, if it is rare."""
    cuts = np.sort(x)[np.arange(1, 10) * len(x) // 10]
    return np.searchsorted(cuts, x, "right").astype(np.uint8)


def _regressions(matrix: BagMatrix, targets: Array, weights: Array, penalties: Array) -> Array:
    """Return (regressions, buckets, targets). Each has a column of `weights`, and a penalty."""
    width = targets.shape[1]
    means = weights.T @ targets / np.maximum(weights.sum(axis=0), 1e-30)[:, None]
    centred = (targets[:, None] - means.astype(np.float32)).reshape(len(targets), -1)
    shares = weights.astype(np.float32).repeat(width, axis=1)
    coefficients = ridge(matrix, centred, shares, penalties.repeat(width))
    return coefficients.reshape(len(coefficients), -1, width).transpose(1, 0, 2)


def _best_penalty(matrix: BagMatrix, targets: Array, weights: Array, folds: Array) -> float:
    """Return that whose scores agree best with the targets of the rows in a third of the folds."""
    penalties, held = np.array(portfolio.RIDGE_PENALTIES), folds % 3 == 1
    if held.sum() < portfolio.FEWEST_BAG_ROWS:
        return float(np.median(penalties))
    targets = targets[:, : 16 // len(penalties)]
    shares = np.tile((weights * ~held)[:, None], len(penalties))
    fits = _regressions(matrix, targets, shares, penalties)
    agreements = [_correlation(matrix.times(own)[held], targets[held]) for own in fits]
    return float(penalties[np.argmax(agreements)])


def _correlation(scores: Array, targets: Array) -> float:
    scores, targets = (each - each.mean(axis=0, dtype=np.float64) for each in (scores, targets))
    return float(np.vdot(scores, targets) / (np.linalg.norm(scores) * np.linalg.norm(targets) or 1))


def _explains(scores: Array, targets: Array) -> bool:
    """Whether out-of-fold scores agree with the targets by more than chance would."""
    together = _correlation(scores, targets) * np.sqrt(scores.shape[1])
    alone = max(map(_correlation, scores.T, targets.T)) / np.sqrt(1 + np.log(scores.shape[1]) / 2)
    return bool(max(together, alone) * np.sqrt(len(scores)) > portfolio.BAG_ERRORS)


def _rounded(gains: Array, table: Array, centres: Array, columns: Array | None) -> Projection:
    """Round each component's weights to a byte."""
    scales = np.maximum(np.abs(table).max(axis=0), 1e-30).astype(np.float64) / 127
    weights = np.rint(table / scales).astype(np.int8)
    return Projection(gains, weights, scales, centres.astype(np.float64), columns)
