"""A surrogate's record: fitting one to runs, and predicting from it. It loads no scikit-learn."""

import math
import time
from statistics import NormalDist
from typing import Any

import numpy as np

from densekit.approximation.surrogate.ensemble import Surrogate
from densekit.approximation.surrogate.selection import SurrogateOptions, fit_surrogate
from densekit.approximation.surrogate.training_runs import Runs
from densekit.engine.threads import check_n_jobs
from densekit.metrics import NumberTally
from densekit.network import MLP
from densekit.prediction import Predictor
from densekit.prediction.predictor import column_names
from densekit.spec.arrays import Array
from densekit.spec.details import SurrogateDetails, Validation
from densekit.spec.record import Member, Quantities, Record
from densekit.validation import Seed, amount, generator

_FOLDS, _ENOUGH_HELD_OUT, _LEAST_VALIDATED = 5, 300, 10
_FLOAT = np.dtype(float)


def fit_record(
    runs: Runs,
    time_limit: float | None,
    random_state: Seed,
    n_jobs: int | None,
    validate: bool = False,
) -> Record:
    """Fit a surrogate. With `validate`, its record holds each output's cross-validated error."""
    check_n_jobs(n_jobs)
    seconds = math.inf if time_limit is None else amount(time_limit, "time_limit", zero=False)
    options, rng = SurrogateOptions(n_jobs=n_jobs), generator(random_state)
    validate, deadline = validate and len(runs.X) >= _LEAST_VALIDATED, time.monotonic() + seconds
    surrogate = fit_surrogate(runs.X, runs.Y, options, rng, seconds / 2 if validate else seconds)
    network = surrogate.network(_FLOAT)
    fitted = network(runs.X, n_jobs)
    noise = [np.median(each.noise(y)) for each, y in zip(surrogate.outputs, fitted.T, strict=True)]
    parameters: dict[str, Any] = {"time_limit": time_limit, "n_jobs": n_jobs}
    parameters["random_state"] = random_state if isinstance(random_state, int) else None
    details = SurrogateDetails(
        inputs=runs.inputs,
        n_runs=len(runs.X),
        importances=_importances(network, runs.X),
        noise=np.array(noise) * (np.ptp(runs.Y, axis=0) > 0),
        posterior=surrogate.to_details(),
        validations=_cross_validated(runs, options, rng, deadline) if validate else (),
        notices=tuple(notice.text for notice in runs.notices),
        options=parameters,
    )
    ones = np.ones(network.n_outputs)
    target = Quantities(0 * ones, ones, runs.flat, runs.output_names)
    return Record("SurrogateRegressor", (Member(network._network()),), target, details=details)


def _importances(network: MLP, X: Array) -> Array:
    """Return each input's share of the mean squared slopes, per standard deviation of it.

    This is the derivative-based sensitivity of Sobol and Kucherenko, averaged over the outputs.
    """
    slopes = network.jacobian(X, 1) * X.std(axis=0)
    sizes = abs(slopes).max(axis=(0, 2), keepdims=True)  # Squares of the slopes may overflow.
    squares = ((slopes / np.where(sizes, sizes, 1)) ** 2).sum(axis=0)
    shares = (squares / np.maximum(squares.sum(axis=1, keepdims=True), 1)).sum(axis=0)
    return np.asarray(shares / (shares.sum() or 1))


def _cross_validated(
    runs: Runs, options: SurrogateOptions, rng: np.random.Generator, deadline: float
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
        held, seconds = folds == fold, (deadline - time.monotonic()) / (n_folds - fold)
        surrogate = fit_surrogate(runs.X[~held], runs.Y[~held], options, rng, seconds)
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
        self._surrogate = Surrogate.from_details(record.n_inputs, record.details.posterior)
        sizes = len(self.details.inputs.columns), len(self._surrogate.outputs)
        if sizes != (record.n_inputs, record.n_outputs):
            raise ValueError("its posterior does not fit its network")

    def check(self) -> None:
        """Raise if the arrays of the posterior do not fit together, as in a damaged file."""
        X = np.array([[column.low for column in self.details.inputs.columns]])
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
