"""A network that stands in for Gaussian processes, so that no model need hold the runs."""

from dataclasses import replace

import numpy as np

from densekit.approximation.surrogate.bayesian import BayesianFit, NetworkModel, PosteriorMode
from densekit.approximation.surrogate.deadline import Deadline
from densekit.approximation.surrogate.radial import RadialModel
from densekit.engine.samples import Samples
from densekit.spec.arrays import Array
from densekit.training.jacobian import ParameterJacobian

_MOST_ROUNDS = 12
_GOOD_MISFIT, _WORST_MISFIT = 0.02, 0.3  # Mean squared errors, in the teachers' variances.
_MOST_PRECISION = 1e6  # Of a point, as a multiple of the median.


def distilled(
    teachers: dict[RadialModel, float],
    start: PosteriorMode,
    runs: Samples,
    probes: Array,
    rng: np.random.Generator,
    deadline: Deadline,
) -> NetworkModel | None:
    """Train `start` on the teachers' weighted mean. Return None if it cannot follow them.

    Its error bars are those of its own posterior given the runs, scaled to the teachers' size.
    """
    X, weights = np.asarray(runs.inputs), np.array(list(teachers.values()))
    # Points between runs are dense where the runs are, so a cluster is learnt in detail.
    between = (X + rng.permutation(X))[: len(probes)] / 2
    points = np.vstack([probes, between, X])
    means = np.array([teacher.mean(points) for teacher in teachers])
    within = np.array([teacher.variance(points) for teacher in teachers])
    noise = float(weights @ [teacher.noise for teacher in teachers])
    variances = weights @ (within + (means - weights @ means) ** 2) + noise / len(runs)
    usual = np.median(variances[: len(probes)])
    precisions = usual / variances.clip(min=usual / _MOST_PRECISION)
    lessons = Samples.of(points, weights @ means, precisions, points.dtype)
    fit = BayesianFit(start, lessons, np.inf, usual * _GOOD_MISFIT**2)
    for _ in range(_MOST_ROUNDS):
        if fit.best.misfit < _GOOD_MISFIT * usual or deadline.has_passed:
            break
        fit.round(1)
    if fit.best is start or fit.best.misfit > _WORST_MISFIT * usual:
        return None
    outputs = ParameterJacobian(fit.best.network, X).outputs()
    noise += float(np.mean((outputs - lessons.targets[-len(X) :]) ** 2))
    student = replace(fit.best, noise=noise, misfit=noise).model(runs, rng)
    ratio = variances[: len(probes)].mean() / student.variance(probes).mean()
    return replace(student, draws=student.draws * np.float32(np.sqrt(ratio)))
