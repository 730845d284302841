"""The search over widths that `approximate` and `solve` share.

Each width starts afresh. A narrow network strains towards large weights, and a wider one that
inherits them stays stuck where a new one does not.
"""

import math
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import numpy as np

from densekit.approximation.measurement import Obstacle
from densekit.spec.architecture import Architecture, Network
from densekit.spec.editing import drawn
from densekit.training.driver import Work
from densekit.training.levenberg import FIRST_DAMPING, MAX_PARAMETERS

STEPS = 10  # In a round, after which the network is judged.
_GROWTH = 1.4
_STALLED = 1.5  # Rounds that divide the squared error by less have stalled.


@dataclass(eq=False)
class GrowingFit:
    """The training of one network."""

    network: Network
    damping: float = FIRST_DAMPING
    losses: list[float] = field(default_factory=list)  # After each round,
    worst: list[float] = field(default_factory=list)  # as is the largest error.
    step_seconds: float = 0.0


F = TypeVar("F", bound=GrowingFit)


class Widening(Generic[F]):
    """Trains ever wider networks in rounds. A subclass says on what, and when one will do."""

    _patience: int  # The most rounds for one network.
    _window = 2  # The rounds over which a stall is judged.
    _rounds_needed = 6  # For a new network to overtake the last.

    def work(self, width: int, max_width: int) -> Work[Obstacle]:
        while max_width > 1 and self._size(max_width) > MAX_PARAMETERS:
            max_width -= 1
        width = min(width, max_width)
        while True:
            fit = self._start(width)
            yield from self._train(fit)
            wider = self._next_width(width, max_width, fit)
            yield from self._polish(fit, isinstance(wider, Obstacle))
            if isinstance(wider, Obstacle) or self._met():
                return wider if isinstance(wider, Obstacle) else Obstacle.WIDTH
            width = wider

    def _architecture(self, width: int) -> Architecture:
        raise NotImplementedError

    def _start(self, width: int) -> F:
        raise NotImplementedError

    def _advance(self, fit: F) -> Work[bool]:
        """Train for a round, and judge the network. Return whether it needs no more rounds."""
        raise NotImplementedError

    def _polish(self, fit: F, is_last: bool) -> Work[None]:
        """Make the most of a network whose training has ended."""
        raise NotImplementedError

    def _met(self) -> bool:
        raise NotImplementedError

    def _seconds_left(self) -> float:
        raise NotImplementedError

    def _more_rows(self, width: int, wider: int) -> float | Obstacle:
        """Return how many times as many rows a wider network would get, or what rules it out."""
        raise NotImplementedError

    def _size(self, width: int) -> int:
        return self._architecture(width).n_parameters

    def _train(self, fit: F) -> Work[None]:
        """Minimise the squared error until it stalls."""
        losses, worst, n = fit.losses, fit.worst, self._window
        for _ in range(self._patience):
            done = yield from self._advance(fit)
            # New samples raise the loss, so a largest error that still falls counts as progress.
            stalled = len(losses) > n and losses[-1 - n] <= _STALLED * losses[-1]
            if done or (stalled and min(worst[:-n]) <= _STALLED * min(worst[-n:])):
                return

    def _next_width(self, width: int, max_width: int, fit: F) -> int | Obstacle:
        """Return the widest next try that there is time for, or what rules one out."""
        if width == max_width:
            return Obstacle.WIDTH
        obstacle, seconds = Obstacle.TIME, self._rounds_needed * STEPS * fit.step_seconds
        for wider in range(min(math.ceil(_GROWTH * width), max_width), width - 1, -1):
            more = self._more_rows(width, wider)
            slower = (self._size(wider) / self._size(width)) ** 1.5
            if isinstance(more, Obstacle):
                obstacle = more
            elif seconds * slower * more < self._seconds_left():
                return obstacle if wider == width and obstacle is not Obstacle.TIME else wider
        return obstacle


def initial(architecture: Architecture, rng: np.random.Generator, gain: float = 0.5) -> Network:
    """Draw weights, and biases too: with none, every unit would bend at the domain's centre."""
    return drawn(
        architecture,
        lambda layer, shape: rng.normal(0, gain / math.sqrt(layer.n_inputs + 1), shape),
        np.float64,
    )
