"""Fits all of a surrogate's outputs: each on its own, or many through their principal components.

The outputs of a field move together, so a few components describe thousands of them. Each component
is fitted like one output, and a last linear layer lets every output share its units.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from densekit.approximation.surrogate.deadline import Deadline
from densekit.approximation.surrogate.ensemble import OutputModel, Surrogate
from densekit.approximation.surrogate.failures import failed_runs
from densekit.approximation.surrogate.gradients import doubtful
from densekit.approximation.surrogate.selection import SurrogateOptions, fit_output
from densekit.spec.arrays import Array
from densekit.spec.details import PrincipalComponents

# Between these counts, outputs share components if half of those hold this share of the variance.
_ALWAYS_APART, _NEVER_APART, _SHARED_VARIANCE = 20, 100, 0.99
_MOST_COMPONENTS, _USUAL_COMPONENTS = 64, 10
_NEGLIGIBLE = 0.05  # A component with this share of the squared error so far is not worth fitting.
_PROBES = 256  # Points at which that error is estimated.
_ROOM = 512  # Units in a layer, beyond which outputs get one network each, not a mean of several.
_CHECKED_COMPONENTS, _CHECKING_SHARE = 3, 0.2  # For failed runs, and their share of the time.


class Observations(NamedTuple):
    X: Array  # (runs, inputs), of which one must vary.
    Y: Array  # (runs, outputs)
    gradients: Array  # (runs, outputs, inputs), with NaN where unknown. With none, inputs is 0.

    @classmethod
    def of(cls, X: Array, Y: Array, gradients: Array | None = None) -> "Observations":
        return cls(X, Y, np.empty((*Y.shape, 0)) if gradients is None else gradients)

    def take(self, rows: Array) -> "Observations":
        return Observations(*(each[rows] for each in self))


def fit_runs(
    runs: Observations, options: SurrogateOptions, rng: np.random.Generator, deadline: Deadline
) -> tuple[Surrogate, Array, Array]:
    """Return a surrogate of a user's runs, the runs that failed, and (runs, outputs) of those
    whose gradients it leaves out.
    """
    rows, copies = _distinct(runs.X, runs.Y, rng)
    runs = runs.take(rows)
    axes = _principal_axes(runs.Y, rng)
    checked = runs.Y if axes is None else _normalised(runs.Y) @ axes[:, :_CHECKED_COMPONENTS]
    failed, checking = np.zeros(len(rows), bool), deadline.share(_CHECKING_SHARE)
    for y in checked.T:
        failed[~failed] = failed_runs(runs.X[~failed], y[~failed], checking)
        if checking.has_passed:
            break
    wrong = np.zeros(runs.Y.shape, bool)
    if failed.any():
        runs = runs.take(~failed)
        axes = _principal_axes(runs.Y, rng)
    if axes is not None:
        return _fit_together(runs, axes, options, rng, deadline), failed[copies], wrong[copies]
    for number, y in enumerate(runs.Y.T if runs.gradients.size else ()):
        if np.ptp(y) and not checking.has_passed:
            wrong[~failed, number] = doubtful(runs.X, y, runs.gradients[:, number], checking)
    runs = runs._replace(gradients=np.where(wrong[~failed, :, None], np.nan, runs.gradients))
    return fit_apart(runs, options, rng, deadline), failed[copies], wrong[copies]


def fit_apart(
    runs: Observations, options: SurrogateOptions, rng: np.random.Generator, deadline: Deadline
) -> Surrogate:
    """Fit each output on its own, and trust every run."""
    X, Y, gradients = runs.take(_distinct(runs.X, runs.Y, rng)[0])
    n_outputs, warps = Y.shape[1], options.max_width >= 2 * X.shape[1]
    room = min(options.max_width, _ROOM) / n_outputs
    options = replace(options, max_width=options.max_width / n_outputs, warps=warps)
    outputs = []
    for number, y in enumerate(Y.T):
        share = deadline.share(1 / (n_outputs - number))
        outputs.append(fit_output(X, y, gradients[:, number], options, room, rng, share)[0])
    return Surrogate(X.shape[1], outputs)


def _distinct(X: Array, Y: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Return the distinct runs in random order, and the place of each run among those.

    A run listed twice says nothing new, but would pass for proof that there is no noise.
    """
    places: dict[bytes, int] = {}
    keys = (x.tobytes() + y.tobytes() for x, y in zip(X, Y, strict=True))
    firsts = np.array([places.setdefault(key, row) for row, key in enumerate(keys)])
    rows = np.array(list(places.values()))
    rows = rng.permutation(rows[np.lexsort(X[rows].T[::-1])])  # The order given does not matter.
    order = np.empty(len(X), int)
    order[rows] = range(len(rows))
    return rows, order[firsts]


def _gains(Y: Array) -> Array:
    """Return 1 / each output's range. Unlike a standard deviation, it favours no rare spike."""
    ranges = np.ptp(Y, axis=0)
    return np.asarray(1 / np.where(ranges, ranges, np.inf))


def _normalised(Y: Array) -> Array:
    return np.asarray((Y - Y.mean(axis=0)) * _gains(Y))


def _principal_axes(Y: Array, rng: np.random.Generator) -> Array | None:
    """Return the leading axes of the normalised outputs, or None if those are better fitted apart.

    This is the randomised singular value decomposition of Halko, Martinsson and Tropp.
    """
    if Y.shape[1] <= _ALWAYS_APART:
        return None
    Y = _normalised(Y)
    basis = np.linalg.qr(Y @ rng.normal(size=(Y.shape[1], _MOST_COMPONENTS + 10)))[0]
    basis = np.linalg.qr(Y @ np.linalg.qr(Y.T @ basis)[0])[0]
    _, sizes, axes = np.linalg.svd(basis.T @ Y, full_matrices=False)
    shared = (sizes[: min(Y.shape) // 2] ** 2).sum()
    if Y.shape[1] <= _NEVER_APART and shared < _SHARED_VARIANCE * np.vdot(Y, Y):
        return None
    return np.asarray(axes[: min(_MOST_COMPONENTS, len(Y) // 2)].T)


def _fit_together(
    runs: Observations,
    axes: Array,
    options: SurrogateOptions,
    rng: np.random.Generator,
    deadline: Deadline,
) -> Surrogate:
    """Fit components in order, until the next would be lost among the errors of the others."""
    X, Y, models = runs.X, runs.Y, list[OutputModel]()
    centred, gains = _normalised(Y), _gains(Y)
    between, error, room = (X + rng.permutation(X))[:_PROBES] / 2, 0.0, float(_ROOM)
    for axis in axes.T:
        y, gradients = centred @ axis, (axis * gains) @ runs.gradients
        if models and (y.var() <= _NEGLIGIBLE * error or deadline.has_passed):
            break
        share = 1 / min(axes.shape[1] - len(models), _USUAL_COMPONENTS)
        model, width = fit_output(
            X, y, gradients, options, room * share, rng, deadline.share(share)
        )
        models.append(model)
        room -= width
        error += np.mean(model.std(between, np.zeros(len(between))) ** 2)
    scores = centred @ axes[:, : len(models)]
    inverse = np.linalg.pinv(scores)
    loadings = inverse @ centred
    # The components fit their own runs too well, so each run's rest is that of the others' fit.
    leverages = 1 / len(Y) + np.einsum("ij,ji->i", scores, inverse)
    rest = (centred - scores @ loadings) / np.maximum(1 - leverages, 1 / len(Y))[:, None]
    ranges = np.ptp(Y, axis=0)
    components = PrincipalComponents(Y.mean(axis=0), loadings * ranges, rest.std(axis=0) * ranges)
    return Surrogate(X.shape[1], models, components)
