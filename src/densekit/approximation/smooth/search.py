"""Smooth networks: runs the searches that suit the domain and the budget."""

from densekit.approximation.measurement import Obstacle, Request, SearchResult
from densekit.approximation.smooth import mesh
from densekit.approximation.smooth.active_learning import fit_actively
from densekit.approximation.smooth.growth import Growth
from densekit.approximation.smooth.sample_set import Coordinates, SampleSet
from densekit.formulas.activations import Activation, Tanh
from densekit.training.driver import Ending, Work, run

_NARROW = 12  # In one dimension, training every weight pays up to about this width.
_LEAST_SURROGATE_WIDTH = 2  # For each output.
_ENDINGS = {Ending.OUT_OF_TIME: Obstacle.TIME, Ending.INTERRUPTED: Obstacle.INTERRUPTED}


def fit_smooth(request: Request, activation: Activation | None) -> SearchResult:
    known, function, obstacle = SampleSet(request), request.function, Obstacle.WIDTH
    active = known.scarce and request.max_width >= _LEAST_SURROGATE_WIDTH * function.n_outputs

    def search() -> Work[None]:
        nonlocal obstacle
        if active:
            obstacle = yield from fit_actively(known, activation)
        else:
            obstacle = yield from _fit_plentifully(known, Coordinates(known), activation or Tanh())

    work = search()
    while known.best is None:  # There must be a network, however short the time.
        next(work, None)
    seconds = 0.99 * function.seconds_left - 1.25 * function.seconds_for(known.reserve)
    # The active search keeps to the time by itself, and must not be cut off before its last check.
    ending = run([work], time_limit=None if active else seconds, clock=function.clock)
    return known.result(_ENDINGS.get(ending, obstacle))


def _fit_plentifully(
    known: SampleSet, coordinates: Coordinates, activation: Activation
) -> Work[Obstacle]:
    max_width = min(known.request.max_width, mesh.MAX_WIDTH)
    first = 2 * min(known.function.box.dimensions, 2)
    if known.function.box.dimensions > 1 or max_width < mesh.LEAST_WIDTH:
        growth = Growth(known, coordinates, activation, patience=40)
        return (yield from growth.work(first, max_width))
    while True:
        obstacle = yield from mesh.fit_on_mesh(known, coordinates, activation, max_width)
        # The mesh is sure but wasteful, and a few trained units may do as well.
        met = known.met
        if met or max_width <= _NARROW:
            narrower = min(_NARROW, max(known.history) - met)
            yield from Growth(known, coordinates, activation, patience=5).work(first, narrower)
        assert known.best is not None
        # That search may have come upon a feature that the mesh missed.
        known.met = known.errors(known.best).max() <= known.goal
        if known.met or not met:
            return obstacle
