"""Shapley values of a table's columns, by antithetic permutation sampling (Mitchell et al., 2022).

A walk goes from a background row to the row that is explained, one column at a time, and credits
each column with the change in the prediction. Every background row has its own order of columns,
walked forwards and backwards. That is exact for effects of single columns and of pairs, and the
errors on higher interactions cancel across the background. Its few rows are weighted so that their
mean prediction is that of the many rows that they stand for.
"""

from collections.abc import Iterable, Iterator
from typing import Any
from weakref import WeakKeyDictionary, proxy

import numpy as np

from densekit.engine.cpu.inference.encoder import Encoder
from densekit.engine.threads import share_blocks, thread_count
from densekit.errors import InputError
from densekit.prediction.marginals import made_rows
from densekit.prediction.predictor import Predictor
from densekit.spec.arrays import Array
from densekit.spec.details import N_MADE_ROWS
from densekit.spec.features import Feature, columns_read
from densekit.spec.record import Classes, Record
from densekit.spec.schema import level_codes
from densekit.tables import Columns

_BACKGROUND_CELLS, _BACKGROUND_ROWS = 4_096, (16, 256)  # Wider tables get fewer rows.
_LEAST_GIVEN_ROWS = 100  # So many of the user's own rows are used, however wide the table.
_MADE_PENALTY, _GIVEN_PENALTY = 1e-4, 1e-11  # On the weights' tilt. Given rows must match exactly.
_LEAST_EFFECTIVE_ROWS = 8  # Where no weights reach the mean, they must not pile on one row.
_NEWTON_STEPS = 40
_BLOCK_VALUES = 2**21  # Held at a time, for a block of rows.
_PART_VALUES = 2**17  # Inputs that are gathered at a time, so that they stay in the cache.

_explainers: "WeakKeyDictionary[Predictor, Explainer]" = WeakKeyDictionary()


class Explainer:
    """Computes Shapley values against the `given` rows, or else against made-up ones."""

    def __init__(
        self, predictor: Predictor, n_background: int = 0, given: Iterable[Any] | None = None
    ) -> None:
        self.predictor, record = predictor, predictor.record
        self._runner, self._used = predictor.runner, used_columns(record)
        size = n_background or background_size(record)
        self.background, self._others, self.weights = (
            self._made_background(size)
            if given is None
            else self._given_background(max(size, _LEAST_GIVEN_ROWS), list(given))
        )
        self._walk_weights = self.weights.repeat(2) / 2
        self._starts = self._explained(self._runner(self._others, 1)).repeat(2, axis=0)
        self.base_values = self._walk_weights @ self._starts

        # (walks, columns): the step after which each column has the explained row's value.
        n_used, rng = len(self._used), np.random.default_rng(0)
        turns = rng.permuted(np.tile(np.arange(n_used), (len(self.background), 1)), axis=1)
        self._turns = np.stack([turns, n_used - 1 - turns], axis=1).reshape(-1, n_used)
        walks = np.arange(len(self._turns))[:, None]
        self._cells = walks // 2 * n_used + self._turns.argsort(axis=1)  # Replaced at each turn.
        self._credits = walks * n_used + self._turns  # The step that each column is credited with.
        reads = [np.searchsorted(self._used, columns_read(f)) for f in record.features]
        self._first_turns = np.column_stack([self._turns[:, own].min(axis=1) for own in reads])
        self._joints = {
            place: _JointFeature(record.features[place], self._turns[:, own], self.background)
            for place, own in enumerate(reads)
            if len(own) > 1
        }
        self._n_steps = len(self._turns) * (n_used - 1)  # Without the walks' ends.
        self._part = max(_PART_VALUES // record.n_inputs, 64)
        is_small = self._n_steps * record.n_inputs <= _BLOCK_VALUES
        self._kept_places = list(self._places()) if is_small else None

    @classmethod
    def of(cls, predictor: Predictor) -> "Explainer":
        """Return the predictor's own explainer, which works while the predictor lives."""
        if predictor not in _explainers:
            _explainers[predictor] = cls(proxy(predictor))
        return _explainers[predictor]

    def __call__(self, columns: Columns, inputs: Array | None = None) -> Array:
        """Return the values, (rows, columns, outputs). Made-up rows bring their own `inputs`."""
        outputs = self.predictor.outputs(columns) if inputs is None else self._runner(inputs, 1)
        predictions = self._explained(outputs)
        values = np.zeros((len(columns), len(columns.values), predictions.shape[1]))
        n_threads = max(min(thread_count(self.predictor.n_jobs), len(columns)), 1)
        n_mixed = sum(joint.n_states for joint in self._joints.values())
        per_row = self._n_steps * self._runner.n_outputs + self._others.size + n_mixed
        size = max(min(_BLOCK_VALUES // per_row, -(-len(columns) // n_threads)), 1)

        def work(starts: Iterator[int]) -> None:
            for start in starts:
                rows = slice(start, start + size)
                some = columns.take(rows)
                own = self.predictor.inputs(some) if inputs is None else inputs[rows]
                values[rows, self._used] = self._values(some, own, predictions[rows])

        share_blocks(range(0, len(columns), size), work, n_threads)
        return values

    def _made_background(self, size: int) -> tuple[Columns, Array, Array]:
        """Return rows, their inputs and their weights. Older files have no mean to weigh for."""
        record, weights = self.predictor.record, np.full(size, 1 / size)
        _, inputs = made_rows(record, np.arange(N_MADE_ROWS))
        columns, inputs = made_rows(record, _systematic_sample(self._runner(inputs, 1), size))
        if (mean := record.tabular.mean_outputs) is not None:
            weights = _calibrated(weights, self._runner(inputs, 1) - mean, _MADE_PENALTY)
        return columns, inputs, weights

    def _given_background(self, size: int, chunks: list[Columns]) -> tuple[Columns, Array, Array]:
        """Return about `size` of these rows, with their inputs and weights."""
        if not (n_rows := sum(map(len, chunks))):
            raise InputError("The background has no rows. Give at least one, or leave it out.")
        parts = zip(*(chunk.values for chunk in chunks), strict=True)
        values = [x[0] if len(x) == 1 or x[0] is None else np.concatenate(x) for x in parts]
        columns = Columns(values, n_rows, chunks[0].schema)
        if n_rows <= size:  # Each copy of a row is walked in another order of the columns.
            rows = np.arange(n_rows).repeat(size // n_rows)
            weights = np.full(len(rows), 1 / len(rows))
        else:  # The extreme rows bring the mean within the weights' reach.
            outputs = self.predictor.outputs(columns).astype(np.float64)
            extremes = np.union1d(outputs.argmin(axis=0), outputs.argmax(axis=0))
            rows = np.append(_systematic_sample(outputs, size), extremes)
            weights = np.repeat([1 / size, 1 / n_rows], [size, len(extremes)])
            weights = _calibrated(weights, outputs[rows] - outputs.mean(axis=0), _GIVEN_PENALTY)
        columns = columns.take(rows)
        return columns, self.predictor.inputs(columns), weights

    def _values(self, columns: Columns, inputs: Array, predictions: Array) -> Array:
        n_rows, (n_walks, n_used) = len(columns), self._turns.shape
        # Every input that a row's walks meet: its own, the background's, then the mixed ones.
        others = np.broadcast_to(self._others.ravel(), (n_rows, self._others.size))
        mixed = [joint.states(columns, self._runner.dtype) for joint in self._joints.values()]
        pools = np.hstack([inputs, others, *mixed])
        # (rows, walks, turns). A cell that equals the background's moves nothing, and is skipped.
        moves = self._differs(columns).reshape(n_rows, -1).take(self._cells, axis=1)
        is_run = moves[..., :-1].reshape(n_rows, self._n_steps)
        no_outputs = np.empty((0, self._runner.n_outputs), self._runner.dtype)
        outputs: list[list[Array]] = [[no_outputs] for _ in range(n_rows)]
        for steps, places in self._kept_places or self._places():
            for pool, chosen, own in zip(pools, is_run, outputs, strict=True):
                inputs = pool.take(places.compress(chosen[steps], axis=0), mode="wrap")
                own.append(self._runner(inputs, 1))

        values = np.empty((n_rows, n_used, predictions.shape[1]))
        for row, own in enumerate(outputs):
            found = self._explained(np.concatenate(own))
            points = np.concatenate([self._starts, predictions[row : row + 1], found])
            path = points.take(_path(moves[row]), axis=0)
            changes = (path[:, 1:] - path[:, :-1]).reshape(n_walks * n_used, -1)
            values[row] = np.tensordot(self._walk_weights, changes.take(self._credits, axis=0), 1)
        return values

    def _differs(self, columns: Columns) -> Array:
        """Return whether each cell differs from the background's, (rows, background, columns)."""
        differs = np.ones((len(columns), len(self.background), len(self._used)), bool)
        for number, place in enumerate(self._used):
            if not columns.schema.columns[place].is_bag:
                own = np.asarray(columns.values[place])[:, None]
                other = np.asarray(self.background.values[place])
                differs[..., number] = (own != other) & ~(np.isnan(own) & np.isnan(other))
        return differs

    def _places(self) -> Iterator[tuple[slice, Array]]:
        """Yield, for some steps at a time, where in a row's pool each of their inputs lies."""
        own = np.arange(self._runner.n_inputs)
        for start in range(0, self._n_steps, self._part):
            steps = slice(start, min(start + self._part, self._n_steps))
            walk, turn = np.divmod(np.arange(steps.start, steps.stop), len(self._used) - 1)
            is_background = self._first_turns[walk] > turn[:, None]
            places = own + is_background * (len(own) * (1 + walk[:, None] // 2))
            offset = len(own) + self._others.size
            for place, joint in self._joints.items():
                is_mixed, states = joint.state_numbers(walk, turn)
                places[is_mixed, place] = offset + states[is_mixed]
                offset += joint.n_states
            yield steps, places

    def _explained(self, outputs: Array) -> Array:
        """Turn the network's outputs into the numbers that are explained, (rows, outputs)."""
        target = self.predictor.record.target
        if not isinstance(target, Classes):
            return self.predictor.predictions_from(outputs).reshape(outputs.shape)
        chances = self.predictor.probabilities_from(outputs)
        return chances[:, [target.positive]] if target.is_binary else chances


def _systematic_sample(outputs: Array, size: int) -> Array:
    """Return rows at even steps in the order of their predictions."""
    order = np.lexsort((outputs.max(axis=1), outputs.argmax(axis=1)))
    return np.asarray(order[(2 * np.arange(size) + 1) * len(order) // (2 * size)])


def _calibrated(weights: Array, errors: Array, penalty: float) -> Array:
    """Tilt the weights just enough for `errors`, (rows, outputs), to have a mean of zero.

    This is entropy balancing (Hainmueller, 2012) with a ridge penalty, by damped Newton steps.
    """
    basis, lengths, _ = np.linalg.svd(errors / (np.abs(errors).mean() or 1), full_matrices=False)
    errors, tilt, weights = basis * lengths, np.zeros(len(lengths)), weights / weights.sum()
    for _ in range(_NEWTON_STEPS):
        centred = errors - weights @ errors
        hessian = centred.T * weights @ centred + penalty * np.eye(len(tilt))
        step = np.linalg.solve(hessian, weights @ errors + penalty * tilt)
        step /= max(np.abs(centred @ step).max(), 1)
        tilt, weights = tilt - step, weights * np.exp(-centred @ step)
        weights /= weights.sum()
        if weights @ weights > 1 / _LEAST_EFFECTIVE_ROWS:
            break
    return np.asarray(weights)


def _path(moves: Array) -> Array:
    """Return where each walk stands before its first turn and after each, (walks, turns + 1).

    The points are numbered so: the walks' starts, the prediction, then the steps that were run.
    """
    n_walks, is_run = len(moves), moves[:, :-1]
    path = np.empty((n_walks, moves.shape[1] + 1), np.intp)
    path[:, 0] = np.arange(n_walks)
    path[:, 1:-1] = is_run * (n_walks + is_run.cumsum().reshape(is_run.shape))
    np.maximum.accumulate(path[:, :-1], axis=1, out=path[:, :-1])
    path[:, -1] = n_walks
    return path


class _JointFeature:
    """A feature of several columns. Part-way along a walk, it reads some from each row."""

    def __init__(self, feature: Feature, turns: Array, background: Columns) -> None:
        """`turns` is (walks, the feature's columns)."""
        self._encoder, self._columns = Encoder([feature]), columns_read(feature)
        self._sorted_turns = np.sort(turns, axis=1)
        # A state for each walk and each number of columns that it has taken, short of all.
        taken = turns[:, None] <= self._sorted_turns[:, :-1, None]
        self._taken = taken.reshape(-1, turns.shape[1]).T
        self.n_states = self._taken.shape[1]
        n_copies = self.n_states // len(background)
        self._others = [level_codes(background.values[p]).repeat(n_copies) for p in self._columns]

    def state_numbers(self, walk: Array, turn: Array) -> tuple[Array, Array]:
        """Return whether the feature is mixed after these turns of these walks, and its state."""
        n_taken = (self._sorted_turns[walk] <= turn[:, None]).sum(axis=1)
        n_mixtures = len(self._columns) - 1
        return (n_taken > 0) & (n_taken <= n_mixtures), walk * n_mixtures + n_taken - 1

    def states(self, columns: Columns, dtype: np.dtype[np.floating]) -> Array:
        """Return the feature's input in each state, (rows, states)."""
        values: list[Array | None] = [None] * len(columns.values)
        for place, taken, others in zip(self._columns, self._taken, self._others, strict=True):
            own = level_codes(columns.values[place])
            values[place] = np.where(taken, own[:, None], others).ravel()
        inputs = self._encoder(values, range(len(columns) * self.n_states), dtype)
        return inputs.reshape(len(columns), self.n_states)


def used_columns(record: Record) -> Array:
    """Return the positions of the columns that some feature reads."""
    return np.unique([place for feature in record.features for place in columns_read(feature)])


def background_size(record: Record) -> int:
    return int(np.clip(_BACKGROUND_CELLS // len(used_columns(record)), *_BACKGROUND_ROWS))
