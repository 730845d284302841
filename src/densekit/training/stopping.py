"""Keeping the best checkpoint of a training, and stopping early."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from densekit.spec.arrays import Parameters
from densekit.training.driver import Work
from densekit.training.trainer import Rows, Trainer

Snapshot = Callable[[], Parameters]  # Reads a copy of the parameters that was made earlier.


@dataclass
class BestCheckpoint:
    """The parameters with the least loss of all that were offered. NaN is never the least."""

    loss: float = math.inf
    snapshot: Snapshot | None = None
    n_since: int = 0  # The offers since the best.

    def offer(self, loss: float, take_snapshot: Callable[[], Snapshot]) -> None:
        """`take_snapshot` is called only if this loss is the least so far."""
        if loss < self.loss:
            self.loss, self.snapshot, self.n_since = loss, take_snapshot(), 0
        else:
            self.n_since += 1

    def parameters(self) -> Parameters | None:
        return self.snapshot() if self.snapshot else None


class StoppingRule(Protocol):
    """Judges each round of a `Fit`."""

    losses: list[float]  # On the validation rows, after each round.
    best: BestCheckpoint  # While it is empty, the latest parameters are kept.

    def should_stop(self, trainer: Trainer, loss: float) -> Work[bool]:
        """Judge the round that has just ended with this mean training loss."""


@dataclass
class EarlyStopping:
    """Keeps the round with the least validation loss, and stops after `patience` without a gain."""

    validation: Rows
    patience: float = math.inf
    losses: list[float] = field(default_factory=list)
    best: BestCheckpoint = field(default_factory=BestCheckpoint)

    def should_stop(self, trainer: Trainer, loss: float) -> Work[bool]:
        held_out = yield from trainer.mean_loss(*self.validation)
        return self.judge(held_out, trainer.learner.snapshot)

    def judge(self, validation_loss: float, take_snapshot: Callable[[], Snapshot]) -> bool:
        """The same, for a caller who has measured the validation loss."""
        self.losses.append(validation_loss)
        self.best.offer(validation_loss, take_snapshot)
        return self.best.n_since >= self.patience
