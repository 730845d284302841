"""A smooth network from few evaluations: a surrogate that asks for the points it is unsure of.

Each batch of points first checks the latest network, and only then joins the runs that the next one
is fitted to. So every network has been measured on points that it never saw.
"""

import math
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from densekit.approximation.measurement import LEAST_COUNT, Obstacle, scattered
from densekit.approximation.smooth.sample_set import SampleSet
from densekit.approximation.surrogate.deadline import Deadline
from densekit.approximation.surrogate.ensemble import Surrogate
from densekit.approximation.surrogate.outputs import Observations, fit_apart
from densekit.approximation.surrogate.selection import SurrogateOptions
from densekit.formulas.activations import Activation, Silu
from densekit.network import MLP
from densekit.spec.arrays import Array
from densekit.training.driver import Work

_GROWTH = 0.7  # A batch, as a share of the runs so far.
_EARLY_DESIGNS = 2  # Fits that only choose points and may end the search early are light.
_CANDIDATES = 2000
_FITTING_SHARE = 0.25  # Of the time left, for one fit,
_LAST_FITTING_SHARE = 0.1  # and what is kept for the last one.


def fit_actively(known: SampleSet, activation: Activation | None) -> Work[Obstacle]:
    request, function = known.request, known.function
    options = _options(known, activation)
    kept_seconds = _LAST_FITTING_SHARE * max(function.seconds_left, 0)
    while True:
        last = _spare(known, kept_seconds) < LEAST_COUNT
        seconds = function.seconds_left - function.seconds_for(known.reserve)
        seconds *= 0.8 if last else _FITTING_SHARE
        effort = options if last else replace(options, n_designs=_EARLY_DESIGNS)
        deadline = Deadline(function.clock() + seconds, function.clock)
        runs = Observations.of(known.points, known.values)
        surrogate = fit_apart(runs, effort, request.rng, deadline)
        network = surrogate.network(request.dtype)
        proposal = known.propose(network, max(network.widths[:-1]), np.arange(len(known.points)))

        spare = _spare(known, kept_seconds)
        count = max(math.ceil(_GROWTH * len(known.points)), LEAST_COUNT)
        if last:
            count = max(function.affordable(0.9 if function.short_of_time() else 1), LEAST_COUNT)
        elif spare < 1.3 * count or spare < count + LEAST_COUNT:
            count = max(spare, LEAST_COUNT)
        count = int(min(count, function.evaluations_left))
        known.check(proposal, count, _least_certain(known, surrogate, network, count // 2))
        known.met = known.errors(proposal).max() <= request.goal(count)
        known.record(proposal)
        if known.met or last:
            return request.scarcity()
        yield


def _options(known: SampleSet, activation: Activation | None) -> SurrogateOptions:
    request = known.request
    spreads = np.ptp(known.values, axis=0) / request.tolerance.units(known.values).min(axis=0)
    finest = request.tolerance.level / (spreads.max() or 1)
    return SurrogateOptions(
        activation or Silu(),
        linear=False,
        max_width=request.max_width,
        least_noise=float(np.clip((finest / 100) ** 2, 1e-20, 1e-12)),
        n_jobs=request.n_jobs,
    )


def _spare(known: SampleSet, kept_seconds: float) -> int:
    """Return how many more runs leave enough for the last fit and its check."""
    function = known.function
    by_time = math.inf
    if function.seconds_left < math.inf:
        by_time = (function.seconds_left - kept_seconds) / function.seconds_for(1)
    left = min(function.evaluations_left, by_time, known.total - len(known.points))
    return int(left) - known.reserve


def _least_certain(known: SampleSet, surrogate: Surrogate, network: MLP, count: int) -> Array:
    request, box = known.request, known.function.box
    candidates = box.place(scattered(max(_CANDIDATES, 4 * count), box.dimensions, request.rng))
    predicted = network(candidates, 1)
    doubts = request.tolerance.errors(surrogate.std(candidates, predicted), predicted)
    return _spread_out(known, candidates, doubts, count)


def _spread_out(known: SampleSet, candidates: Array, scores: Array, count: int) -> Array:
    """Choose greedily by score. Each choice lowers the scores of the candidates that it is near."""
    box = known.function.box
    units = box.units(candidates)
    gaps = KDTree(box.units(known.points)).query(units)[0]
    per_gap = np.minimum(scores, 1e200) / np.maximum(gaps, 1e-12) + 1e-300
    chosen = []
    for _ in range(count):
        chosen.append(np.argmax(per_gap * gaps))
        gaps = np.minimum(gaps, np.linalg.norm(units - units[chosen[-1]], axis=1))
    return np.take(candidates, np.array(chosen, int), axis=0)
