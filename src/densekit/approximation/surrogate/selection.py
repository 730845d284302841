"""Fits a surrogate: chooses each output's transforms, trains models, and weighs them by evidence.

The numbers that were tuned on test functions stand at the top of this file.
"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import product
from typing import NamedTuple

import numpy as np

from densekit.approximation.scaling import WarpedScaling, log_knees
from densekit.approximation.surrogate import radial
from densekit.approximation.surrogate.bayesian import BayesianFit, NetworkModel, random_start
from densekit.approximation.surrogate.ensemble import OutputModel, Surrogate, Transforms
from densekit.approximation.surrogate.radial import RadialModel, first_settings, fit_radial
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
_PLAIN_RUNS, _WIDENING, _MOST_WIDENING = 200, 0.3, 2.6  # Widths grow as this power of the runs.
_MANY_INPUTS = 12  # Beyond, networks start from the inputs that the radial model favours.
_MOST_FIRST_WEIGHTS = 1200
_MANY_RUNS, _DESIGNS_FOR_MANY = 600, 5
_LEAST_ROUNDS, _MOST_ROUNDS, _PATIENCE = 8, 60, 6
_LEAST_GAIN = 0.1  # In temperatures, over `_PATIENCE` rounds.
# The radial model chooses transforms on so many runs, is tuned on so many, and takes so many.
_SCREENING_RUNS, _TUNING_RUNS, _MOST_RADIAL_RUNS = 200, 1000, 5000
_SCREENING_EVALUATIONS, _TUNING_EVALUATIONS = 40, 15  # Many inputs raise both screening counts.
_LENGTHS = (1.35, 0.5, 4.0)  # Where the radial model's searches start.
_SAME_MAXIMUM = 0.1  # Two of them have met if their evidence differs by less.
_WARP_COST = 2.0  # The evidence that a logarithm must gain.
# A network has many equally good sets of weights, and the Laplace approximation counts only one.
_CREDIT_PER_PARAMETER = 0.45
# Evidence is too sure of itself, so it is divided by a temperature before it weighs the models.
_LEAST_TEMPERATURE, _TEMPERATURE_PER_RUN = 5.0, 0.1
_LEAST_WEIGHT, _MOST_MODELS = 0.05, 5
# The posterior takes its priors as known, which is far off with few runs for each input. And a
# network that stands alone has no others to disagree with.
_FEW_RUNS_INFLATION, _LONE_NETWORK_INFLATION = 4.0, 2.0


@dataclass(frozen=True)
class SurrogateOptions:
    """What `approximate` may ask beyond the estimator's defaults."""

    activation: Activation = field(default_factory=Silu)
    radial: bool = True  # Whether the network may have radial units, whose weights can cancel.
    max_width: float = math.inf
    n_designs: int = len(_DESIGNS)
    least_noise: float = 1e-12  # As a share of the output's variance.
    n_jobs: int | None = 1
    clock: Callable[[], float] = time.monotonic


def fit_surrogate(
    X: Array,
    Y: Array,
    options: SurrogateOptions,
    rng: np.random.Generator,
    seconds: float = math.inf,
) -> Surrogate:
    """Fit each column of Y, (runs, outputs), to X, (runs, inputs), of which one must vary."""
    # A run listed twice says nothing new, but would pass for proof that there is no noise.
    rows = rng.permutation(np.unique(np.hstack([X, Y]), axis=0, return_index=True)[1])
    X, Y, end = X[rows], Y[rows], options.clock() + seconds
    warps = options.max_width >= 2 * X.shape[1]
    options = replace(options, max_width=options.max_width / Y.shape[1])
    outputs = []
    for number, y in enumerate(Y.T):
        now = options.clock()
        deadline = now + (end - now) / (Y.shape[1] - number)
        outputs.append(_fit_output(X, y, options, warps, rng, deadline))
    return Surrogate(X.shape[1], outputs)


def _fit_output(
    X: Array,
    y: Array,
    options: SurrogateOptions,
    warps: bool,
    rng: np.random.Generator,
    deadline: float,
) -> OutputModel:
    transforms, radials = _choose_transforms(X, y, warps)
    samples = _scaled(X, y, transforms)
    temperature = _LEAST_TEMPERATURE + _TEMPERATURE_PER_RUN * len(y)
    scores: dict[RadialModel | BayesianFit, float] = {}
    if options.radial and len(y) <= _MOST_RADIAL_RUNS:
        if len(y) > len(radials[0].centres):
            some = _scaled(X[:_TUNING_RUNS], y[:_TUNING_RUNS], transforms)
            radials = [fit_radial(some, radials[0].settings, _TUNING_EVALUATIONS)]
        if len(y) > _TUNING_RUNS:
            radials = [radial.radial_with(samples, radials[0].settings)]
        scores |= {model: model.evidence for model in radials}
    if np.ptp(y) or not scores:
        fits = _start_networks(samples, radials[0].scales, options, rng)
        _train(fits, max(scores.values(), default=-math.inf), temperature, options, deadline)
        scores |= {fit: _score(fit) for fit in fits}

    kept = _best_of(scores, temperature, options.max_width)
    models: list[RadialModel | NetworkModel] = [
        each if isinstance(each, RadialModel) else each.model(rng) for each in kept
    ]
    weights = np.array(list(kept.values())) / sum(kept.values())
    concentration = weights**2 @ [isinstance(model, NetworkModel) for model in models]
    inflation = 1 + _FEW_RUNS_INFLATION * len(transforms.columns) / len(y)
    inflation *= 1 + _LONE_NETWORK_INFLATION * concentration**2
    return OutputModel(transforms, models, weights, float(inflation))


def _scaled(X: Array, y: Array, transforms: Transforms) -> Samples:
    inputs = transforms.inputs(X[:, transforms.columns])
    return Samples.of(inputs, transforms.output(y), transforms.precisions(y), np.dtype(float))


def _choose_transforms(X: Array, y: Array, warps: bool) -> tuple[Transforms, list[RadialModel]]:
    """Return the transforms under which a radial model of some runs has the most evidence.

    With them come the models at each maximum of the evidence that was found, the best first.
    """
    columns = np.flatnonzero(np.ptp(X, axis=0))
    some = slice(max(_SCREENING_RUNS, 4 * len(columns)))
    tried: list[tuple[float, Transforms, RadialModel]] = []

    def attempt(transforms: Transforms, start: Array) -> None:
        model = fit_radial(
            _scaled(X[some], y[some], transforms),
            start,
            _SCREENING_EVALUATIONS + max(len(columns) - 10, 0),
        )
        # Densities of scaled values compare only once they are densities of y again.
        evidence = model.evidence - np.log(transforms.output.slopes(y[some])).sum()
        n_warps = int(transforms.inputs.knee.any()) + int(transforms.output.knee.any())
        tried.append((evidence - _WARP_COST * n_warps, transforms, model))
        tried.sort(key=lambda each: -each[0])

    input_knees = _input_knees(X[:, columns]) if warps else [np.zeros(len(columns))]
    output_knees = np.unique([0, log_knees(y[:, None])[0] if warps and np.ptp(y) else 0])
    for input_knee, output_knee in product(input_knees, output_knees):
        inputs = WarpedScaling.standardising(X[:, columns], input_knee)
        output = WarpedScaling.standardising(y[:, None], np.array([output_knee]))
        start = (
            radial.with_every_input(tried[0][2].settings)
            if tried
            else first_settings(len(columns), _LENGTHS[0])
        )
        attempt(Transforms(columns, inputs, output), start)
    for _, logged, model in [each for each in tried if each[1].output.knee.any()][:1]:
        noise_unit = math.exp(np.log(logged.output.slopes(y)).mean())
        attempt(replace(logged, noise_unit=noise_unit), model.settings)
    for length in _LENGTHS[1:]:
        attempt(tried[0][1], first_settings(len(columns), length))
    attempt(tried[0][1], radial.with_every_input(tried[0][2].settings))
    _, chosen, best = tried[0]
    models = [best]
    for _, transforms, model in tried:
        if transforms is chosen and model.evidence < models[-1].evidence - _SAME_MAXIMUM:
            models.append(model)
    return chosen, models


def _input_knees(X: Array) -> list[Array]:
    """Return the ways to warp inputs: none, those well clear of zero, and all of one sign."""
    knees, least = log_knees(X), abs(X).min(axis=0)
    third_least = np.array([np.unique(abs(column))[:3][-1] for column in X.T])
    # If a later point may lie near zero, the knee is higher, so that it does not fall far.
    clear = least > 1.5 * (third_least - least)
    ways = [0 * knees, knees * clear, np.where(clear, knees, least * (knees > 0))]
    return list(np.unique(ways, axis=0))


def _start_networks(
    samples: Samples, scales: Array, options: SurrogateOptions, rng: np.random.Generator
) -> list[BayesianFit]:
    n_runs, n_inputs = samples.inputs.shape
    widening = min(max(n_runs / _PLAIN_RUNS, 1) ** _WIDENING, _MOST_WIDENING)
    n_designs = min(options.n_designs, _DESIGNS_FOR_MANY if n_runs > _MANY_RUNS else len(_DESIGNS))
    shares = scales**2 + (scales.max() / 100) ** 2 if n_inputs > _MANY_INPUTS else np.ones(n_inputs)
    fits = []
    for design in _DESIGNS[:n_designs]:
        widths = [int(min(round(widening * each), options.max_width)) for each in design.widths]
        widths[0] = min(widths[0], _MOST_FIRST_WEIGHTS // n_inputs)
        if options.activation != Silu():  # Only SiLU lets networks of different depths merge.
            widths = (2 * widths)[:2]
        architecture = Architecture.chain([n_inputs, *widths, 1], options.activation)
        start = random_start(architecture, shares / shares.sum(), design.first_noise, rng)
        fits.append(BayesianFit(start, samples, design.degrees, options.least_noise))
    return fits


def _score(fit: BayesianFit) -> float:
    return fit.best.evidence + _CREDIT_PER_PARAMETER * fit.best.n_determined


def _train(
    fits: list[BayesianFit],
    rival: float,
    temperature: float,
    options: SurrogateOptions,
    deadline: float,
) -> None:
    """Train in turns. A network stops once it stalls, or gains too slowly to count in the end."""
    active = fits
    for number in range(1, _MOST_ROUNDS + 1):
        for fit in active:
            fit.round(options.n_jobs)
            if options.clock() > deadline:
                return
        if number >= _LEAST_ROUNDS:
            needed = max(rival, *map(_score, fits)) + temperature * math.log(_LEAST_WEIGHT)
            gains = {fit: fit.evidences[-1] - fit.evidences[-1 - _PATIENCE] for fit in active}
            active = [
                fit
                for fit, gain in gains.items()
                if gain > _LEAST_GAIN * temperature and _score(fit) + 3 * gain > needed
            ]


def _best_of(
    scores: dict[RadialModel | BayesianFit, float], temperature: float, room: float
) -> dict[RadialModel | BayesianFit, float]:
    """Return the models that count and fit in a layer of `room` units, with their weights."""
    best, *others = sorted(scores, key=lambda each: -scores[each])[:_MOST_MODELS]
    kept = {best: 1.0}
    for each in others:
        weight = math.exp((scores[each] - scores[best]) / temperature)
        if weight >= _LEAST_WEIGHT and sum(map(_width, [*kept, each])) <= room:
            kept[each] = weight
    return kept


def _width(model: RadialModel | BayesianFit) -> int:
    if isinstance(model, RadialModel):
        return 2 * len(model.centres)
    return max(2, *(layer.n_outputs for layer in model.best.network.architecture.layers))
