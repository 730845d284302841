"""How an output and its inputs are scaled, with or without logarithms, and how that is chosen."""

import math
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from densekit.approximation.scaling import WarpedScaling, log_knees
from densekit.approximation.surrogate.deadline import Deadline
from densekit.approximation.surrogate.radial import (
    RadialModel,
    first_settings,
    fit_radial,
    with_every_input,
)
from densekit.engine.samples import Samples
from densekit.spec.arrays import Array

_SCREENING_RUNS, _SCREENING_EVALUATIONS = 200, 40  # Many inputs raise both.
_LENGTHS = (1.35, 0.5, 4.0)  # Where the process's searches start.
_SAME_MAXIMUM = 0.1  # Two of them have met if their evidence differs by less.
_WARP_COST = 2.0  # The evidence that a logarithm must gain.


@dataclass(frozen=True, eq=False)
class Transforms:
    """How one output's runs are scaled for its models."""

    columns: Array  # The inputs that vary,
    inputs: WarpedScaling  # and their scaling.
    output: WarpedScaling
    # Noise is taken to be even in scaled units. If this is not zero, it is even in the user's
    # units instead, and a scaled unit of noise is this many of them.
    noise_unit: float = 0.0

    def precisions(self, y: Array) -> Array:
        """Return how far the noise's variance at each value is below the model's own."""
        if not self.noise_unit:
            return np.ones(len(y))
        return np.clip(self.output.slopes(y) / self.noise_unit, 1e-4, 1e4) ** 2

    def scaled_inputs(self, X: Array) -> Array:
        return self.inputs(X[:, self.columns])

    def samples(self, X: Array, y: Array) -> Samples:
        """Return the scaled runs, with their precisions as weights."""
        inputs = self.scaled_inputs(X)
        return Samples.of(inputs, self.output(y), self.precisions(y), np.dtype(float))


def choose_transforms(
    X: Array, y: Array, deadline: Deadline, *, warps: bool = True, restarts: bool = True
) -> tuple[Transforms, list[RadialModel]]:
    """Return the transforms under which a Gaussian process of the first runs has most evidence.

    With them come the processes at each maximum of the evidence that was found, the best first.
    """
    columns = np.flatnonzero(np.ptp(X, axis=0))
    some = slice(max(_SCREENING_RUNS, 4 * len(columns)))
    n_evaluations = _SCREENING_EVALUATIONS + max(len(columns) - 10, 0)
    tried: list[tuple[float, Transforms, RadialModel]] = []

    def attempt(transforms: Transforms, start: Array) -> None:
        if tried and deadline.has_passed:
            return
        model = fit_radial(transforms.samples(X[some], y[some]), start, n_evaluations, deadline)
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
            with_every_input(tried[0][2].settings)
            if tried
            else first_settings(len(columns), _LENGTHS[0])
        )
        attempt(Transforms(columns, inputs, output), start)
    for _, logged, model in [each for each in tried if each[1].output.knee.any()][:1]:
        noise_unit = math.exp(np.log(logged.output.slopes(y)).mean())
        attempt(replace(logged, noise_unit=noise_unit), model.settings)
    if restarts:
        for length in _LENGTHS[1:]:
            attempt(tried[0][1], first_settings(len(columns), length))
        attempt(tried[0][1], with_every_input(tried[0][2].settings))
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
