"""A surrogate's record: fitting one to runs, and predicting from it. It loads no scikit-learn."""

import math
import time
from dataclasses import replace
from statistics import NormalDist
from typing import Any

import numpy as np

from densekit.approximation.surrogate.deadline import Deadline
from densekit.approximation.surrogate.ensemble import Surrogate
from densekit.approximation.surrogate.outputs import Observations, fit_runs
from densekit.approximation.surrogate.selection import SurrogateOptions
from densekit.approximation.surrogate.training_runs import Runs
from densekit.engine.threads import check_n_jobs
from densekit.messages import Notice, counted
from densekit.metrics import NumberTally
from densekit.prediction import Predictor
from densekit.prediction.predictor import column_names
from densekit.spec.arrays import Array
from densekit.spec.details import SurrogateDetails, Validation
from densekit.spec.record import Member, Quantities, Record
from densekit.spec.schema import Note, Schema
from densekit.validation import Seed, amount, generator

_FOLDS, _ENOUGH_HELD_OUT, _LEAST_VALIDATED = 5, 300, 10
_MOST_GRADIENTS = 2**13  # Runs × outputs, on which noise and importances are measured.
_MOST_NAMED_ROWS = 20
_FLOAT = np.dtype(float)


def fit_record(
    runs: Runs,
    time_limit: float | None,
    random_state: Seed,
    n_jobs: int | None,
    validate: bool = False,
) -> tuple[Record, tuple[Notice, ...]]:
    """Fit a surrogate, and return it with what the user should know of the runs that failed.

    With `validate`, its record holds each output's cross-validated error.
    """
    check_n_jobs(n_jobs)
    seconds = math.inf if time_limit is None else amount(time_limit, "time_limit", zero=False)
    options, rng = SurrogateOptions(n_jobs=n_jobs), generator(random_state)
    validate = validate and len(runs.X) >= _LEAST_VALIDATED
    deadline = Deadline(time.monotonic() + seconds)
    observed = Observations.of(runs.X, runs.Y, runs.gradients)
    surrogate, failed, wrong = fit_runs(observed, options, rng, deadline.share(1 - validate / 2))
    notices = _notices(runs.rows[failed], runs.rows[wrong.any(axis=1)])
    network, observed = surrogate.network(_FLOAT), observed.take(~failed)
    some = rng.permutation(observed.X)[: _MOST_GRADIENTS // len(surrogate.outputs)]
    noise = surrogate.std(some, network(some, n_jobs), only_noise=True)
    parameters: dict[str, Any] = {"time_limit": time_limit, "n_jobs": n_jobs}
    parameters["random_state"] = random_state if isinstance(random_state, int) else None
    asked = [c.name for c in runs.inputs.columns if c.has_codes and c.note is Note.ASKED]
    parameters["categorical"] = asked or None
    details = SurrogateDetails(
        inputs=runs.inputs,
        n_runs=len(observed.X),
        importances=_importances(surrogate, some, runs.inputs),
        noise=np.median(noise, axis=0),
        posterior=surrogate.to_details(),
        validations=_cross_validated(observed, options, rng, deadline) if validate else (),
        notices=tuple(notice.text for notice in (*runs.notices, *notices)),
        options=parameters,
        components=surrogate.components,
    )
    ones = np.ones(network.n_outputs)
    target = Quantities(0 * ones, ones, runs.flat, runs.output_names)
    members = (Member(network._network()),)
    return Record("SurrogateRegressor", members, target, details=details), notices


def _named(rows: Array) -> str:
    named = ", ".join(map(str, rows[:_MOST_NAMED_ROWS])) + ", …" * (len(rows) > _MOST_NAMED_ROWS)
    return f"row{'s' * (len(rows) > 1)} {named}"


def _notices(failed: Array, wrong: Array) -> tuple[Notice, ...]:
    """Tell of the rows that failed, and of those whose gradients are wrong."""
    of_runs = (
        f"Left out {counted(len(failed), 'run')} as failed, in {_named(failed)}: the output is far "
        "from what the other runs predict. Check it, and if it is right, add runs near it."
    )
    of_gradients = (
        f"Left out the gradients in {_named(wrong)}: they disagree with the values. Check their "
        "signs, their units and their order."
    )
    both = Notice(of_runs, "failed runs"), Notice(of_gradients, "wrong gradients")
    return tuple(notice for notice, rows in zip(both, (failed, wrong), strict=True) if len(rows))


def _importances(surrogate: Surrogate, X: Array, inputs: Schema) -> Array:
    """Return each column's share of the mean squared slopes, per standard deviation of it.

    This is the derivative-based sensitivity of Sobol and Kucherenko, averaged over the outputs. A
    category has no slope, so the spread of the predictions over its levels stands in.
    """
    network = replace(surrogate, components=None).network(_FLOAT)
    slopes, effects = network.jacobian(X, 1) * X.std(axis=0), []
    for column, places in zip(inputs.columns, inputs.one_hot_places, strict=True):
        if column.has_codes:
            moved, by_level = X.copy(), []
            for level in np.eye(len(places)):
                moved[:, places] = level
                by_level.append(network(moved, 1))
            effects.append(np.std(by_level, axis=0))
        else:
            effects.append(slopes[:, :, places[0]])
    slopes = np.stack(effects, axis=2)
    if surrogate.components:  # Each counts by its size, so a field is like one output.
        slopes = slopes.reshape(-1, 1, len(effects))
    sizes = abs(slopes).max(axis=(0, 2), keepdims=True)  # Squares of the slopes may overflow.
    squares = ((slopes / np.where(sizes, sizes, 1)) ** 2).sum(axis=0)
    shares = (squares / np.maximum(squares.sum(axis=1, keepdims=True), 1)).sum(axis=0)
    return np.asarray(shares / (shares.sum() or 1))


def _cross_validated(
    runs: Observations, options: SurrogateOptions, rng: np.random.Generator, deadline: Deadline
) -> tuple[Validation, ...]:
    """Refit without each fold in turn, until enough runs have been held out."""
    # Runs at the same inputs stay together, or one would give the other away.
    points = np.unique(runs.X, axis=0, return_inverse=True)[1].ravel()
    if points.max() + 1 < _LEAST_VALIDATED:
        return ()
    folds = rng.permutation(points.max() + 1)[points] % _FOLDS
    n_folds = min(_FOLDS, math.ceil(_FOLDS * _ENOUGH_HELD_OUT / len(folds)))
    tallies = [NumberTally() for _ in runs.Y.T]
    for fold in range(n_folds):
        held, share = folds == fold, deadline.share(1 / (n_folds - fold))
        surrogate = fit_runs(runs.take(~held), options, rng, share)[0]
        predicted = surrogate.network(_FLOAT)(runs.X[held], 1)
        for tally, y, guessed in zip(tallies, runs.Y[held].T, predicted.T, strict=True):
            tally.add(y, guessed)
    partly = f" ({n_folds} of the folds)" if n_folds < _FOLDS else ""
    method = f"by {_FOLDS}-fold cross-validation{partly}"
    n_held = int((folds < n_folds).sum())
    scores = [tally.result() for tally in tallies]
    return tuple(
        Validation("rmse", each["model"]["rmse"], each["constant"]["rmse"], method, n_held)
        for each in scores
    )


class SurrogatePredictor(Predictor):
    """A predictor with error bars. X is a matrix of finite numbers."""

    def __init__(self, record: Record, n_jobs: int | None = None) -> None:
        if not isinstance(record.details, SurrogateDetails) or len(record.members) != 1:
            raise ValueError("it lacks the details of a SurrogateRegressor")
        super().__init__(record, n_jobs)
        self.details = record.details
        self._surrogate = Surrogate.from_details(record.n_inputs, record.details)
        components = self.details.components
        n_modelled = len(components.loadings) if components else record.n_outputs
        sizes = sum(map(len, self.details.inputs.one_hot_places)), len(self._surrogate.outputs)
        if sizes != (record.n_inputs, n_modelled):
            raise ValueError("its posterior does not fit its network")

    def check(self) -> None:
        """Raise if the arrays of the posterior do not fit together, as in a damaged file."""
        inputs = self.details.inputs
        lows = [column.low for column in inputs.columns]
        X = np.repeat(lows, list(map(len, inputs.one_hot_places)))[None]
        self.std(X, self.predict(X))

    def std(self, X: Array, predicted: Array) -> Array:
        """Return the standard deviation of a new run, in the shape of the predictions."""
        outputs = predicted.reshape(len(X), self.record.n_outputs)
        return self._surrogate.std(X, outputs).reshape(predicted.shape)

    def columns(self, X: Any, coverage: float | None = None) -> dict[str, Array]:
        columns = super().columns(X)
        if coverage is not None:
            factor = NormalDist().inv_cdf(0.5 + amount(coverage, "coverage", 1, zero=False) / 2)
            middle = np.column_stack(list(columns.values()))
            reach = factor * self.std(X, middle)
            for stem, bounds in ("lower", middle - reach), ("upper", middle + reach):
                columns |= zip(column_names(self.record, stem), bounds.T, strict=True)
        return columns
