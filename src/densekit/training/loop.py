"""The training loop, the rule that judges its rounds and keeps the best, and a solver's result."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from densekit.engine.learner import Pending
from densekit.engine.samples import Samples
from densekit.spec.architecture import Network
from densekit.spec.arrays import Array, Parameters
from densekit.training.divergence import diverged
from densekit.training.driver import Ending, Work, run
from densekit.training.trainer import Shuffled, Trainer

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


Round = tuple[Samples, Array | Shuffled]


@dataclass(frozen=True, eq=False)
class TrainResult:
    """What every solver returns."""

    network: Network
    losses: list[float]  # The training loss in each round or iteration, with its penalty.
    ending: Ending
    message: str = ""  # Why a fit that finished did not converge; empty if it did.


class Fit:
    """One network's training. Call `run`, or give several fits' `work` to `driver.run`.

    `start` is called only when the fit's turn comes, so waiting fits hold no buffers. Afterwards
    `network` is the best so far, even if the fit was cut short, and None if it never began.
    """

    def __init__(
        self,
        start: Callable[[], Trainer],
        rounds: Iterable[Round],
        rule: StoppingRule | None = None,
    ) -> None:
        self.rule = rule
        self.losses: list[float] = []
        self.done = 0.0  # The share of the trainer's steps.
        self.network: Network | None = None
        self._start, self._rounds = start, rounds
        self._unrecorded: list[Pending] = []

    def run(self, untrained: Network, time_limit: float | None = None) -> TrainResult:
        """Train in this thread. The result holds `untrained` if Ctrl-C came before any step."""
        ending = run([self.work()], time_limit=time_limit)
        return TrainResult(self.network or untrained, self.losses, ending)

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
        for samples, order in self._rounds:
            self._unrecorded.append((yield from trainer.train(samples, order)))
            # With no rule, a device can run each round while the next is being prepared.
            self._record(trainer, leaving=0 if self.rule else 1)
            if self.rule and (yield from self.rule.should_stop(trainer, self.losses[-1])):
                return

    def _record(self, trainer: Trainer, leaving: int = 0) -> None:
        while len(self._unrecorded) > leaving:
            loss = self._unrecorded.pop(0)()
            if not math.isfinite(loss):
                raise diverged(trainer, f"the loss became {loss}")
            self.losses.append(loss)

    def _keep(self, trainer: Trainer) -> None:
        self._record(trainer)
        parameters = (self.rule and self.rule.best.parameters()) or trainer.learner.read()
        if not all(np.isfinite(values).all() for values in parameters.values()):
            raise diverged(trainer, "the weights became non-finite")
        self.network = Network(trainer.learner.architecture, parameters)


def epochs(
    samples: Samples, rows: Array, n_epochs: int, rng: np.random.Generator | None
) -> Iterator[Round]:
    """Yield one round per pass over the rows, shuffled if there is a generator."""
    for _ in range(n_epochs):
        yield samples, rows if rng is None else Shuffled(rows, rng)
