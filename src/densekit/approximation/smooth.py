"""Smooth networks: runs the searches that suit the domain, then measures the best one."""

import math

import numpy as np
from threadpoolctl import threadpool_limits

from densekit.approximation import mesh
from densekit.approximation.evidence import Evidence
from densekit.approximation.function import Function
from densekit.approximation.growth import Growth
from densekit.approximation.measurement import full_count
from densekit.approximation.result import Obstacle, Outcome, Report
from densekit.formulas.activations import Activation
from densekit.training.driver import Ending, Work, run

_NARROW = 12  # In one dimension, training every weight pays up to about this width.
_ENDINGS = {Ending.OUT_OF_TIME: Obstacle.TIME, Ending.INTERRUPTED: Obstacle.INTERRUPTED}


def fit_smooth(
    function: Function,
    tol: float,
    activation: Activation,
    max_width: int,
    rng: np.random.Generator,
    n_jobs: int | None,
    report: Report,
) -> Outcome:
    evidence = Evidence(function, tol, rng, report)
    max_width, obstacle = min(max_width, mesh.MAX_WIDTH), Obstacle.WIDTH

    def search() -> Work[None]:
        nonlocal obstacle
        if function.box.dimensions > 1 or max_width < mesh.LEAST_WIDTH:
            obstacle = yield from Growth(evidence, activation, n_jobs, patience=40).work(max_width)
            return
        obstacle = yield from mesh.fit_on_mesh(evidence, activation, max_width)
        # The mesh is sure but wasteful, and a few trained units may do as well.
        met = evidence.met
        if met or max_width <= _NARROW:
            narrower = min(_NARROW, max(evidence.history) - met)
            yield from Growth(evidence, activation, n_jobs, patience=5).work(narrower)
        if met and evidence.best_errors().max() > tol:  # That search came upon a missed feature.
            yield from search()

    work = search()
    with threadpool_limits(1, "blas"):  # Only the solver's products are worth threads.
        while evidence.best is None:  # There must be a network, however short the time.
            next(work, None)
        left = function.seconds_left
        measuring = 2 * function.seconds_for(function.affordable(0.05, full_count(function)))
        ending = run([work], time_limit=0.99 * left - measuring if left < math.inf else None)
    network = evidence.measure(evidence.best)
    errors = evidence.best_errors()
    error = float(errors.max())
    return Outcome(
        network,
        error,
        evidence.points[errors.argmax()],
        evidence.points[evidence.training],
        dict(sorted({**evidence.history, network.widths[-2]: error}.items())),
        _ENDINGS.get(ending, obstacle),
    )
