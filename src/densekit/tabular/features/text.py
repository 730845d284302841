"""Makes a column of text or vectors, or a sparse matrix, into bags, and learns inputs from them.

A text's bag is the TF-IDF of its hashed n-grams. The inputs are the bag's leading principal
components, as in latent semantic analysis, or a short vector's own elements, and a ridge score for
each output. The scores are cross fitted: a training row gets those of the other folds' regression.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array, vstack

from densekit.engine.cpu.inference.bags import Projector, hashed, text_blocks
from densekit.spec.arrays import Array
from densekit.spec.features import Projected, Projection
from densekit.spec.ngrams import BUCKET_COUNTS
from densekit.spec.schema import Kind, Note, Schema
from densekit.tables import Columns
from densekit.tables.io.memory import Budget
from densekit.tabular.features.ridge import BagMatrix, principal_axes, ridge
from densekit.tabular.options import TabularOptions
from densekit.tabular.problem.task import Classification, Multilabel, Task, known_means

MOST_BAG_ROWS, _MOST_BAG_ENTRIES = 500_000, 80_000_000  # Enough to learn a projection from.
_MOST_BAG_TARGETS = 4_000_000  # Rows times scores.
_BAG_ENTRY_BYTES, _BAG_ENTRIES_PER_SECOND = 32, 1_000_000  # Of a memory limit, and of a time limit.
FEWEST_BAG_ROWS = 100  # Whatever those limits say.
_MOST_BUCKETS = 2**16  # Up to this, there is one for each n-gram that is in two rows.
_CHARACTER_GAIN = 0.7  # Of a character n-gram, beside a word.
_MOST_SPARSE_COLUMNS = 2**17
_OUTSIZED_COLUMN = 3  # A sparse column is scaled down to this multiple of the median one.
_RIDGE_PENALTY = 2.0  # For rows of about unit length.
_BAG_ERRORS = 2  # Text whose scores are within this many standard errors of chance is left out.
_MOST_BAG_SCORES = 48  # More classes share so many random codes.
# A target of few outputs also gets scores for its residual, if that is at most this share of it.
_MOST_RESIDUAL_SCORES, _MOST_RESIDUAL_SHARE = 4, 0.8
_RESIDUAL_CELL_ROWS, _LEAST_RESIDUAL_GAIN = 20, 0.005  # For a cell, and a column, to count.
_MOST_COMPONENTS, _ROWS_PER_COMPONENT = 16, 50  # Principal ones.
_MOST_VECTOR_INPUTS = 64  # A longer vector is reduced to so many components.
_COMPONENT_SPREAD = 0.5  # The standard deviation of those inputs, where the scores' is 1.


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
    """Yield an encoding for each column of bags, unless it says nothing of the target."""
    places, most = rows.columns.schema.bag_places, float(_MOST_BAG_ENTRIES)
    if options.memory_limit is not None:
        most = min(most, Budget.of(options.memory_limit).limit / _BAG_ENTRY_BYTES)
    if options.time_limit is not None:
        most = min(most, options.time_limit * _BAG_ENTRIES_PER_SECOND / len(places))
    n_scores = min(task.n_outputs, _MOST_BAG_SCORES)
    rows = rows.take(slice(_MOST_BAG_TARGETS // n_scores))
    for place in places:
        sizes = np.cumsum(bag_sizes(rows.columns.values[place]))
        n_rows = max(int(np.searchsorted(sizes, most)), FEWEST_BAG_ROWS)
        if encoding := _learn(rows.take(slice(n_rows)), place, n_folds, task):
            yield encoding


def bag_sizes(values: Any) -> Array:
    """Return about how many entries each row's bag has."""
    if values.dtype.names:
        return 2 * np.fromiter(map(len, values["text"]), np.int64, len(values))
    if isinstance(values, np.ndarray):
        return np.full(len(values), values.shape[1])
    return np.asarray(np.diff(values.indptr))


def text_bags(values: Any) -> tuple[Any, Array, None]:
    """Return the TF-IDF rows, and each bucket's gain. The buckets are as few as the texts allow."""
    texts = values["text"].tolist()
    most = np.ones(BUCKET_COUNTS[-1], np.float32)
    counts = np.zeros(len(most), np.int64)
    for block in text_blocks(texts):
        counts += np.bincount(hashed(texts[block], most).indices, minlength=len(most))
    wanted = min(np.count_nonzero(counts > 1), _MOST_BUCKETS)
    size = next(n for n in BUCKET_COUNTS if n >= wanted)
    counts = counts.reshape(-1, size).sum(axis=0).clip(max=len(texts))
    gains = 1 + np.log((1 + len(texts)) / (1 + counts))
    gains[1::2] *= _CHARACTER_GAIN
    gains = gains.astype(np.float16)
    parts = []
    for block in text_blocks(texts):
        bags = hashed(texts[block], gains.astype(np.float32))
        arrays = bags.values.copy(), bags.indices.copy(), bags.starts.astype(np.int32)
        parts.append(csr_array(arrays, (len(bags.starts) - 1, size)))
    return vstack(parts, "csr"), gains, None


def sparse_bags(matrix: Any, schema: Schema) -> tuple[Any, Array, Array]:
    """Return the commonest columns, scaled so that rows have a length of about 1, and their gains.

    Columns keep their sizes, which may be TF-IDF weights, unless they are far above the others'.
    Those that are mostly filled are numbers of their own, and would drown the rest.
    """
    used, counts = np.unique(matrix.indices, return_counts=True)
    counts[np.isin(used, schema.sparse_numbers) & (2 * counts >= matrix.shape[0])] = 0
    commonest = np.argsort(-counts, kind="stable")[:_MOST_SPARSE_COLUMNS]
    used = np.sort(used[commonest[counts[commonest] > 0]]).astype(np.int32)
    bags = matrix[:, used]
    if not len(used):
        return bags, np.zeros(0), used
    sizes = np.sqrt(np.bincount(bags.indices, bags.data**2) / np.bincount(bags.indices))
    gains = 1 / np.maximum(sizes, _OUTSIZED_COLUMN * np.median(sizes) or 1)
    gains /= np.sqrt(np.square(bags.data * gains[bags.indices]).sum() / bags.shape[0]) or 1
    gains = gains.astype(np.float32)
    bags.data *= gains[bags.indices]
    return bags, gains, used


def _learn(rows: Labelled, place: int, n_folds: int, task: Task) -> BagEncoding | None:
    schema, values = rows.columns.schema, rows.columns.values[place]
    column, rng = schema.columns[place], np.random.default_rng(0)
    is_text = column.kind is Kind.TEXT
    bags, gains, used = text_bags(values) if is_text else sparse_bags(csr_array(values), schema)
    if not bags.nnz:
        return None
    matrix, weights = BagMatrix(bags), rows.weights / rows.weights.mean()
    targets = _targets(task, rows.values, rng)
    if targets.shape[1] <= _MOST_RESIDUAL_SCORES:
        targets = _with_residuals(targets, rows.columns)
    # The last regression leaves no fold out.
    shares = weights[:, None] * (rows.folds[:, None] != np.arange(n_folds + 1))
    coefficients = _regressions(matrix, targets, shares)
    scores = np.zeros_like(targets)
    for number, own in enumerate(coefficients[:-1]):
        scores[rows.folds == number] = BagMatrix(bags[rows.folds == number]).times(own)
    is_asked = column.note is Note.ASKED or not is_text
    if not (is_asked or _explains(scores, targets)):
        return None
    most = _MOST_VECTOR_INPUTS if column.means else _MOST_COMPONENTS
    count = int(np.clip(len(targets) // _ROWS_PER_COMPONENT, 1, most))
    is_short = 0 < len(column.means) <= most
    axes = np.eye(len(gains)) if is_short else principal_axes(matrix, count, rng)
    components = matrix.times(axes)
    centres = np.concatenate([scores.mean(axis=0), components.mean(axis=0)])
    of_scores = np.full(scores.shape[1], 1 / (scores.std() or 1))
    factors = np.concatenate([of_scores, _COMPONENT_SPREAD / components.std(axis=0).clip(1e-30)])

    def projection(table: Array) -> Projection:
        """Scale each input, and round its weights to a byte."""
        own = slice(table.shape[1])
        table, shifts = table * factors[own], (centres * factors)[own].astype(np.float64)
        scales = np.maximum(np.abs(table).max(axis=0), 1e-30).astype(np.float64) / 127
        return Projection(gains, np.rint(table / scales).astype(np.int8), scales, shifts, used)

    whole = projection(np.hstack([coefficients[-1], axes]))
    return BagEncoding(place, whole, tuple(map(projection, coefficients[:-1])))


def _targets(task: Task, values: Array, rng: np.random.Generator) -> Array:
    """Return a column for each quantity or class. Many classes get random codes instead."""
    if isinstance(task, Multilabel) and task.n_outputs <= _MOST_BAG_SCORES:
        means = known_means(values, np.ones(len(values)))
        return np.where(np.isnan(values), means, values).astype(np.float32)
    if type(task) is not Classification or task.n_outputs == 1:
        return task.encoding_targets(values).astype(np.float32)
    n_classes, most = task.n_outputs, _MOST_BAG_SCORES
    codes = np.eye(n_classes) if n_classes <= most else rng.choice([-1, 1], (n_classes, most))
    return np.asarray(codes[values[:, 0]], np.float32)


def _with_residuals(targets: Array, columns: Columns) -> Array:
    """Append what an additive model of the other columns leaves, if it explains much.

    Those columns hide a text's own effect. The model's cells are large, so no row's target leaks.
    """
    plain, least = columns.without_bags(), _RESIDUAL_CELL_ROWS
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
        if share > _LEAST_RESIDUAL_GAIN:
            residuals -= means
    left = residuals.var(axis=1).sum() / (targets.var(axis=0).sum() or 1)
    if not 1e-6 < left < _MOST_RESIDUAL_SHARE:
        return targets
    return np.hstack([targets, residuals.T / np.sqrt(left)], dtype=np.float32)


def _deciles(x: Array) -> Array:
    """NaN sorts last, and so shares a bin only with the greatest values, if it is rare."""
    cuts = np.sort(x)[np.arange(1, 10) * len(x) // 10]
    return np.searchsorted(cuts, x, "right").astype(np.uint8)


def _regressions(matrix: BagMatrix, targets: Array, weights: Array) -> Array:
    """Return (regressions, buckets, targets). Each has a column of `weights`."""
    width = targets.shape[1]
    means = weights.T @ targets / np.maximum(weights.sum(axis=0), 1e-30)[:, None]
    centred = (targets[:, None] - means.astype(np.float32)).reshape(len(targets), -1)
    shares = weights.astype(np.float32).repeat(width, axis=1)
    coefficients = ridge(matrix, centred, shares, _RIDGE_PENALTY)
    return coefficients.reshape(len(coefficients), -1, width).transpose(1, 0, 2)


def _correlation(scores: Array, targets: Array) -> float:
    scores, targets = (each - each.mean(axis=0, dtype=np.float64) for each in (scores, targets))
    return float(np.vdot(scores, targets) / (np.linalg.norm(scores) * np.linalg.norm(targets) or 1))


def _explains(scores: Array, targets: Array) -> bool:
    """Whether out-of-fold scores agree with the targets by more than chance would."""
    together = _correlation(scores, targets) * np.sqrt(scores.shape[1])
    alone = max(map(_correlation, scores.T, targets.T)) / np.sqrt(1 + np.log(scores.shape[1]) / 2)
    return bool(max(together, alone) * np.sqrt(len(scores)) > _BAG_ERRORS)
