"""Keeping the best checkpoint of a training, and stopping early."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from densekit.spec.arrays import Parameters
from densekit.training.driver import Work
from densekit.training.trainer import Trainer

Snapshot = Callable[[], Parameters]  # Reads a copy of the parameters that was made earlier.


@dataclass
class BestCheckpoint:
    """The parameters with the least loss of all that were offered. NaN is never the least."""

    loss: float = math.inf
    snapshot: Snapshot | None = None
    n_since: int = 0  # The offers since the best.

    def offer(self, loss: float, take_snapshot: Callable[[], Snapshot]) -> None:
        """Keep a snapshot if this loss is the least so far. Otherwise none is taken."""
        if loss < self.loss:
            self.loss, self.snapshot, self.n_since = loss, take_snapshot(), 0
        else:
            self.n_since += 1

    def parameters(self) -> Parameters | None:
        return self.snapshot() if self.snapshot else None


class StoppingRule(Protocol):
    """Judges each round of a `Fit`."""

    best: BestCheckpoint  # While it is empty, the latest parameters are kept.

    def should_stop(self, trainer: Trainer, loss: float) -> Work[bool]:
        """Judge the round that has just ended with this mean training loss."""
