"""Deeper and wider networks, trained by SOAP on many samples, as a rival to Levenberg-Marquardt.

Levenberg-Marquardt is far more accurate once a network of a few thousand parameters can follow f.
Many inputs or fine detail need more than it can afford, and which case it is shows only by trying.
So the two share the work, and the one with the lower error gets more of it. Work is counted in
multiply-adds and not in seconds, since a seed promises the same network.
"""

import math
from functools import partial

import numpy as np

from densekit.approximation.measurement import scattered
from densekit.approximation.smooth.sample_set import Coordinates, Proposal, SampleSet
from densekit.approximation.smooth.widening import initial
from densekit.errors import DivergenceError
from densekit.formulas.activations import Activation
from densekit.formulas.losses import SquaredError
from densekit.formulas.optimizers import Soap
from densekit.spec.architecture import Architecture, Network
from densekit.spec.arrays import Array
from densekit.spec.editing import layers_of
from densekit.training.driver import Work
from densekit.training.initialisers import spread_over_data
from densekit.training.loop import Fit, epochs
from densekit.training.trainer import Recipe, Trainer, cosine

_FIRST_WORK, _GROWTH = 1e10, 4  # Each network gets this many times the work of the last.
_USUAL_SECONDS = 5e-11  # For a multiply-add, until they are measured.
_FIRST_WIDTH, _MOST_WIDTH, _DEPTH = 32, 256, 3
_BATCH, _RATE = 512, 0.01
_LEAST_ROWS, _MOST_ROWS = 4, 32  # For each parameter.
_MOST_VALUES = 2**24  # In all the samples.
_SPREAD_ROWS = 2048  # The samples that the first weights are adapted to.
# Its work, as a share of Levenberg-Marquardt's: before its error is known, and at the most.
_FIRST_SHARE, _MOST_SHARE = 0.25, 3


class StochasticSearch:
    """Trains ever larger networks for ever longer, each from new weights."""

    def __init__(self, known: SampleSet, coordinates: Coordinates, activation: Activation) -> None:
        self._known, self._coordinates, self._activation = known, coordinates, activation
        self._function, self._rng = known.function, known.request.rng
        # Its hidden layers have no more weights between them than two of `max_width` would.
        self._most_width = min(int(known.request.max_width / math.sqrt(_DEPTH - 1)), _MOST_WIDTH)
        self._can_go_on = self._most_width >= _FIRST_WIDTH and self._function.box.dimensions > 1
        self._rival: Proposal | None = None  # The best by Levenberg-Marquardt.
        self._latest: Proposal | None = None
        self._work = 0.0  # That of the latest network,
        self._seconds_each = _USUAL_SECONDS  # and the time that each multiply-add took.

    def keep_up(self, rival: Proposal, rival_work: float) -> Work[None]:
        """Train networks until this search has had its share of the work."""
        known = self._known
        self._rival = min(rival, self._rival or rival, key=self._mean_error)
        while self._can_go_on and not known.met:
            share = _FIRST_SHARE
            if self._latest:
                lead = self._mean_error(self._rival) / self._mean_error(self._latest)
                share = min(lead, _MOST_SHARE)
            work = max(_GROWTH * self._work, _FIRST_WORK)
            affordable = 0.8 * self._function.seconds_left / self._seconds_each
            if share == _MOST_SHARE and self._work < affordable < (1 + _GROWTH) * work:
                work = affordable  # There is time for one more network only.
            elif not work <= min(share * rival_work, affordable):
                return
            yield from self._try(work)

    def _mean_error(self, proposal: Proposal) -> np.float64:
        """The largest errors would differ little while both networks are poor."""
        return np.float64(self._known.errors(proposal).mean())

    def _try(self, work: float) -> Work[None]:
        known, function, began = self._known, self._function, self._function.clock()
        box, width = function.box, round(_FIRST_WIDTH * (work / _FIRST_WORK) ** 0.2)
        sizes = [box.dimensions, *[min(width, self._most_width)] * _DEPTH, function.n_outputs]
        architecture = Architecture.chain(sizes, self._activation)
        size = architecture.n_parameters
        wanted = min(_MOST_ROWS * size, _MOST_VALUES // (box.dimensions + function.n_outputs))
        count = max(known.affordable(0.1, wanted - len(known.points)), 0)
        if len(known.points) + count < min(_LEAST_ROWS * size, wanted):
            self._can_go_on = False
            return
        if count:
            known.evaluate(box.place(scattered(count, box.dimensions, self._rng, corners=False)))
        rows = np.arange(len(known.points))
        try:
            network = yield from self._trained(architecture, rows, work / (3 * size))
        except DivergenceError:  # As with an activation that has no bound.
            self._can_go_on = False
            return
        self._latest = self._coordinates.proposal(layers_of(network), rows)
        known.judge(self._latest)
        self._work = work
        self._seconds_each = max(function.clock() - began, 1e-3) / work

    def _trained(self, architecture: Architecture, rows: Array, n_seen: float) -> Work[Network]:
        """Return a network that has learnt from these known points, `n_seen` rows in all."""
        known, rng = self._known, self._rng
        samples = self._coordinates.samples(rows, "float32")
        n_epochs, bias = math.ceil(n_seen / len(rows)), np.zeros(architecture.n_outputs)
        start = initial(architecture, rng, gain=1)
        some = self._coordinates.scaled(rows[:_SPREAD_ROWS])[0]
        start = spread_over_data(start, some, len(rows), bias, True, None)
        trainer = partial(
            Trainer,
            Network.of(architecture, start.parameters, samples.targets.dtype),
            Recipe(SquaredError(), _BATCH, Soap(), _RATE, schedule=cosine),
            n_steps=n_epochs * math.ceil(len(rows) / _BATCH),
            n_jobs=known.request.n_jobs,
        )
        fit = Fit(trainer, epochs(samples, rows, n_epochs, rng))
        yield from fit.work()
        assert fit.network is not None
        return Network.of(architecture, fit.network.parameters, np.dtype(float))
