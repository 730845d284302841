"""The training loop: rounds of steps, with a rule that judges each round."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from densekit.engine.learner import Pending
from densekit.engine.samples import Samples
from densekit.errors import DivergenceError
from densekit.spec.architecture import Network
from densekit.spec.arrays import Array, Parameters
from densekit.training.trainer import Shuffled, Trainer, Work

Rows = tuple[Samples, Array]  # Samples, and the int64 positions of the rows to use, in order.
Round = tuple[Samples, Array | Shuffled]


class Rule(Protocol):
    def should_stop(self, trainer: Trainer, loss: float) -> Work[bool]:
        """Judge the round that has just ended with this mean training loss."""

    def best(self) -> Parameters | None:
        """Return the parameters to keep, or None for the latest."""


@dataclass
class KeepBest:
    """Keeps the round with the least validation loss, and stops after `patience` without a gain."""

    validation: Rows | None = None
    patience: int | None = None
    losses: list[float] = field(default_factory=list)
    best_round: int = -1
    _snapshot: Callable[[], Parameters] | None = None

    def should_stop(self, trainer: Trainer, loss: float) -> Work[bool]:
        if self.validation is None:
            return False
        least = self.losses[self.best_round] if self._snapshot else math.inf
        self.losses.append((yield from trainer.mean_loss(*self.validation)))
        if self.losses[-1] < least:
            self.best_round, self._snapshot = len(self.losses) - 1, trainer.learner.snapshot()
        return self.patience is not None and len(self.losses) - 1 - self.best_round >= self.patience

    def best(self) -> Parameters | None:
        return self._snapshot() if self._snapshot else None


class Fit:
    """One network's training, to be given to `driver.run`.

    `start` is called only when the fit's turn comes, so waiting fits hold no buffers. Afterwards
    `network` is the best so far, even if the fit was cut short, and None if it never began.
    """

    def __init__(self, start: Callable[[], Trainer], rounds: Iterable[Round], rule: Rule) -> None:
        self.rule = rule
        self.losses: list[float] = []
        self.done = 0.0  # The share of the trainer's steps.
        self.network: Network | None = None
        self._start, self._rounds = start, rounds
        self._unrecorded: list[Pending] = []

    def work(self) -> Work[None]:
        trainer = self._start()
        try:
            for _ in self._rounds_of(trainer):
                self.done = min(trainer.step / trainer.n_steps, 1)
                yield
        except (GeneratorExit, KeyboardInterrupt):
            self._keep(trainer)
            raise
        self._keep(trainer)
        self.done = 1

    def _rounds_of(self, trainer: Trainer) -> Work[None]:
        # If no round is judged, a device can run each while the next is being prepared.
        judged = not (isinstance(self.rule, KeepBest) and self.rule.validation is None)
        for samples, order in self._rounds:
            self._unrecorded.append((yield from trainer.begin(samples, order)))
            self._record(trainer, leaving=0 if judged else 1)
            if judged and (yield from self.rule.should_stop(trainer, self.losses[-1])):
                return

    def _record(self, trainer: Trainer, leaving: int = 0) -> None:
        while len(self._unrecorded) > leaving:
            loss = self._unrecorded.pop(0)()
            if not math.isfinite(loss):
                raise diverged(trainer, f"the loss became {loss}")
            self.losses.append(loss)

    def _keep(self, trainer: Trainer) -> None:
        self._record(trainer)
        parameters = self.rule.best() or trainer.learner.read()
        if not all(np.isfinite(values).all() for values in parameters.values()):
            raise diverged(trainer, "the weights became non-finite")
        self.network = Network(trainer.learner.architecture, parameters)


def diverged(trainer: Trainer, symptom: str) -> DivergenceError:
    return DivergenceError(
        f"Training diverged: {symptom} by step {trainer.step:,}. The learning rate "
        f"({trainer.learning_rate:g}) may be too high, or the inputs or targets too large. "
        "Lower the rate, or scale them to a spread of about 1."
    )


def epochs(
    samples: Samples, rows: Array, n_epochs: int, rng: np.random.Generator | None
) -> Iterator[Round]:
    """Yield one round per pass over the rows, shuffled if there is a generator."""
    for _ in range(n_epochs):
        yield samples, rows if rng is None else Shuffled(rows, rng)
