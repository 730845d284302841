"""Fits one output: trains networks of several designs, and weighs them by their evidence.

The numbers that were tuned on test functions stand at the top of this file.
"""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import logsumexp, softmax

from densekit.approximation.surrogate.bayesian import (
    BayesianFit,
    NetworkModel,
    PosteriorMode,
    random_start,
)
from densekit.approximation.surrogate.deadline import Deadline
from densekit.approximation.surrogate.ensemble import OutputModel
from densekit.approximation.surrogate.gradients import reconsidered, usable, with_slopes
from densekit.approximation.surrogate.radial import fit_radial
from densekit.approximation.surrogate.student import distilled
from densekit.approximation.surrogate.transforms import choose_transforms
from densekit.engine.samples import Samples
from densekit.formulas.activations import Activation, Silu
from densekit.spec.architecture import Architecture
from densekit.spec.arrays import Array


class _Design(NamedTuple):
    widths: tuple[int, ...]  # For up to `_PLAIN_RUNS` runs.
    degrees: float  # Of freedom of the prior.
    first_noise: float  # As a share of the output's variance.


# The most useful come first. Deep ones suit exact runs, and small ones noisy runs.
_DESIGNS = (
    _Design((8, 6, 5), 2, 1e-3),
    _Design((8, 6), 0.3, 1e-3),
    _Design((6,), math.inf, 1e-2),
    _Design((8, 6, 5), math.inf, 2e-2),
    _Design((6, 4), math.inf, 1e-2),
    _Design((8, 6, 5), math.inf, 1e-3),
    _Design((16,), math.inf, 1e-2),
    _Design((10, 8), 2, 1e-3),
)
_LINEAR = _Design((), math.inf, 0.1)  # It needs one round, so no time limit is too short for it.
_STUDENT = _Design((14, 10), math.inf, 1e-3)
_PLAIN_RUNS, _WIDENING, _MOST_WIDENING = 200, 0.3, 2.6  # Widths grow as this power of the runs.
_MANY_INPUTS = 12  # Beyond, networks start from the inputs that the process favours.
_MOST_FIRST_WEIGHTS = 1200
_MANY_RUNS, _DESIGNS_FOR_MANY = 600, 5
_LEAST_ROUNDS, _MOST_ROUNDS, _PATIENCE = 8, 60, 6
_LEAST_GAIN = 0.1  # In temperatures, over `_PATIENCE` rounds.
# A time limit pays for about this many runs in one network each second. A short one gets fewer
# networks, and then fewer runs, since it is better to finish training those.
_RUNS_PER_SECOND = 3000
_MOST_ROWS = 10_000  # Values and slopes together. A slope costs as much as a run.
_SCREENING_SHARE, _TRAINING_SHARE = 0.3, 0.8  # Of the time left.
_MOST_TEACHING_RUNS, _TUNING_EVALUATIONS = 1000, 15  # Of a process that may have a student.
_PROBES = 800  # Points among the runs, where a student learns and their spacing is measured.
# A network has many equally good sets of weights, and the Laplace approximation counts only one.
_CREDIT_PER_PARAMETER = 0.45
# Evidence is too sure of itself, so it is divided by a temperature before it weighs the models.
_LEAST_TEMPERATURE, _TEMPERATURE_PER_RUN = 5.0, 0.1
_LEAST_WEIGHT, _MOST_MODELS = 0.05, 5
# The posterior takes its priors as known, which is far off with few runs for each input. And a
# network that stands alone has no others to disagree with.
_FEW_RUNS_INFLATION, _LONE_NETWORK_INFLATION = 4.0, 2.0

_Scores = dict[PosteriorMode | NetworkModel, float]  # Evidence over the temperature.


@dataclass(frozen=True)
class SurrogateOptions:
    """What `approximate` may ask beyond the estimator's defaults."""

    activation: Activation = field(default_factory=Silu)
    linear: bool = True  # Whether a model with no hidden layer is tried. Only SiLU can carry it.
    max_width: float = math.inf
    n_designs: int = len(_DESIGNS)
    least_noise: float = 1e-12  # As a share of the output's variance.
    n_jobs: int | None = 1
    warps: bool = True  # Whether there is room for the layers that take logarithms.


def fit_output(
    X: Array,
    y: Array,
    gradients: Array,
    options: SurrogateOptions,
    room: float,
    rng: np.random.Generator,
    deadline: Deadline,
) -> tuple[OutputModel, int]:
    """Fit y to X, whose runs are in random order. Return the model, and its units in a layer.

    `gradients` is (runs, inputs), with NaN where unknown, or else empty. Networks are averaged for
    as long as they fit side by side in `room` units.
    """
    affordable = _RUNS_PER_SECOND * deadline.seconds_left
    screening = deadline.share(_SCREENING_SHARE)
    transforms, processes = choose_transforms(X, y, screening, warps=options.warps)
    most_rows = int(min(max(affordable, _PLAIN_RUNS), _MOST_ROWS))
    X, y = X[:most_rows], y[:most_rows]
    slopes = usable(gradients[:most_rows], transforms.columns, most_rows - len(y))
    n_rows = len(y) + int(np.count_nonzero(~np.isnan(slopes)))

    def start(design: _Design) -> PosteriorMode:
        return _start(design, n_rows, processes[0].scales, options, rng)

    if n_rows > len(y):
        transforms = reconsidered(X, y, slopes, transforms, start(_DESIGNS[0]), screening)
        samples: Samples = with_slopes(X, y, slopes, transforms)
    else:
        samples = transforms.samples(X, y)
        if len(processes[0].centres) < n_rows <= _MOST_TEACHING_RUNS and not screening.has_passed:
            processes = [fit_radial(samples, processes[0].settings, _TUNING_EVALUATIONS, screening)]

    temperature = _LEAST_TEMPERATURE + _TEMPERATURE_PER_RUN * n_rows
    fits = [
        BayesianFit(start(design), samples, design.degrees, options.least_noise)
        for design in _designs(n_rows, affordable, options)
    ]
    _train(fits, temperature, options, deadline.share(_TRAINING_SHARE))
    scores: _Scores = {fit.best: _score(fit) / temperature for fit in fits}

    probes = _probes(inputs := transforms.scaled_inputs(X), rng)
    tempered = [process.evidence / temperature for process in processes]
    counts = logsumexp(tempered) > max(scores.values()) + math.log(_LEAST_WEIGHT)
    if counts and np.ptp(y) and len(processes[0].centres) == n_rows and not deadline.has_passed:
        teachers = dict(zip(processes, softmax(tempered), strict=True))
        if student := distilled(teachers, start(_STUDENT), samples, probes, rng, deadline):
            scores[student] = logsumexp(tempered)

    kept = _best_of(scores, room)
    models = [m if isinstance(m, NetworkModel) else m.model(samples, rng) for m in kept]
    weights = softmax([scores[each] for each in kept])
    inflation = _inflation(inputs, probes, weights)
    if not np.ptp(samples.targets):  # Then there is no error either.
        transforms = replace(transforms, output=replace(transforms.output, scale=np.zeros(1)))
    return OutputModel(transforms, models, weights, inflation), sum(map(_width, kept))


def _designs(n_runs: int, affordable: float, options: SurrogateOptions) -> list[_Design]:
    most = _DESIGNS_FOR_MANY if n_runs > _MANY_RUNS else len(_DESIGNS)
    designs = list(_DESIGNS[: int(min(options.n_designs, most, max(affordable / n_runs, 1)))])
    return [_LINEAR, *designs] if options.linear else designs


def _start(
    design: _Design, n_runs: int, scales: Array, options: SurrogateOptions, rng: np.random.Generator
) -> PosteriorMode:
    n_inputs = len(scales)
    widening = min(max(n_runs / _PLAIN_RUNS, 1) ** _WIDENING, _MOST_WIDENING)
    shares = scales**2 + (scales.max() / 100) ** 2 if n_inputs > _MANY_INPUTS else np.ones(n_inputs)
    widths = [int(min(round(widening * each), options.max_width)) for each in design.widths]
    widths[:1] = [min(width, _MOST_FIRST_WEIGHTS // n_inputs) for width in widths[:1]]
    if options.activation != Silu():  # Only SiLU lets networks of different depths merge.
        widths = (2 * widths)[:2]
    architecture = Architecture.chain([n_inputs, *widths, 1], options.activation)
    return random_start(architecture, shares / shares.sum(), design.first_noise, rng)


def _score(fit: BayesianFit) -> float:
    return fit.best.evidence + _CREDIT_PER_PARAMETER * fit.best.n_determined


def _train(
    fits: list[BayesianFit], temperature: float, options: SurrogateOptions, deadline: Deadline
) -> None:
    """Train in turns. A network stops once it stalls, or gains too slowly to count in the end."""
    active = fits
    for number in range(1, _MOST_ROUNDS + 1):
        for fit in active:
            fit.round(options.n_jobs)
            if deadline.has_passed:
                return
        if number >= _LEAST_ROUNDS:
            needed = max(map(_score, fits)) + temperature * math.log(_LEAST_WEIGHT)
            gains = {fit: fit.evidences[-1] - fit.evidences[-1 - _PATIENCE] for fit in active}
            active = [
                fit
                for fit, gain in gains.items()
                if gain > _LEAST_GAIN * temperature and _score(fit) + 3 * gain > needed
            ]


def _probes(X: Array, rng: np.random.Generator) -> Array:
    """Return random points in the box that the runs were probably drawn from."""
    margins = np.ptp(X, axis=0) / len(X)
    return rng.uniform(X.min(axis=0) - margins, X.max(axis=0) + margins, (_PROBES, X.shape[1]))


def _inflation(X: Array, probes: Array, weights: Array) -> float:
    """Return the factor for the posterior variances of networks with these weights.

    Runs that crowd together teach the priors what holds there, which may not hold elsewhere.
    Crowding is 1 if each run is the nearest to an equal share of the box.
    """
    counts = np.bincount(cdist(probes, X).argmin(axis=1))
    crowding = max(len(X) * float(counts @ (counts - 1)) / len(probes) ** 2, 1)
    few_runs = 1 + _FEW_RUNS_INFLATION * X.shape[1] / len(X)
    lone = 1 + _LONE_NETWORK_INFLATION * (weights @ weights) ** 2
    return float(math.sqrt(crowding) * few_runs * lone)


def _best_of(scores: _Scores, room: float) -> list[PosteriorMode | NetworkModel]:
    """Return the networks that count, and that fit side by side in `room` units."""
    best, *others = sorted(scores, key=lambda each: -scores[each])[:_MOST_MODELS]
    kept = [best]
    for each in others:
        counts = scores[each] >= scores[best] + math.log(_LEAST_WEIGHT)
        if counts and sum(map(_width, [*kept, each])) <= room:
            kept.append(each)
    return kept


def _width(model: PosteriorMode | NetworkModel) -> int:
    """Return the most units that a network takes in a layer. Carrying its output takes two."""
    return max(2, *(layer.n_outputs for layer in model.network.architecture.layers))
