"""One network of the pack: its training, and its outputs for the rows held out from it."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from densekit.engine.cpu.runner import Runner
from densekit.engine.cpu.shuffling import shuffled
from densekit.engine.samples import Samples
from densekit.errors import DivergenceError
from densekit.spec.architecture import Network
from densekit.spec.arrays import Array, Parameters
from densekit.spec.record import Member
from densekit.tabular.designs import N_ROUNDS, Design
from densekit.tabular.features import Layout
from densekit.tabular.goals import Head
from densekit.tabular.splits import Split
from densekit.training.driver import Work
from densekit.training.loop import Fit
from densekit.training.stopping import BestCheckpoint
from densekit.training.trainer import Rows, Trainer


@dataclass
class CrossedBest:
    """Keeps the round with the least held-out loss, and the best for each half of those rows.

    A round that was chosen on some rows flatters itself on them, so each half is predicted by the
    round that the other half chose.
    """

    samples: Samples
    halves: list[Array]
    losses: list[float] = field(default_factory=list)
    best: BestCheckpoint = field(default_factory=BestCheckpoint)

    def __post_init__(self) -> None:
        self._by_half = [BestCheckpoint(), BestCheckpoint()]

    def should_stop(self, trainer: Trainer, loss: float) -> Work[bool]:
        losses, snapshot = [], cache(trainer.learner.snapshot)
        for rows, best in zip(self.halves, self._by_half, strict=False):
            losses.append((yield from trainer.mean_loss(self.samples, rows)))
            best.offer(losses[-1], snapshot)
        if losses:
            weights = [self.samples.total_weight(rows) for rows in self.halves]
            self.losses.append(float(np.average(losses, weights=weights)))
            self.best.offer(self.losses[-1], snapshot)
        return False

    def for_half(self, number: int) -> Parameters | None:
        return self._by_half[1 - number].parameters()

    def forget(self) -> None:
        """Snapshots keep the learner's buffers alive."""
        for best in (self.best, *self._by_half):
            best.snapshot = None


@dataclass(eq=False)
class Trial:
    """`split` is called when the trial's turn comes, so that waiting trials hold no row numbers.

    Afterwards `network` is ready for the head's link, and `outputs` are for the held-out rows.
    """

    design: Design
    layout: Layout
    head: Head
    samples: Samples
    split: Callable[[], Split]
    seed: int
    relevance: Callable[[Array], Array]  # Of each input, on the given rows.
    n_rounds: int = N_ROUNDS  # With fewer, training stops part of the way through its schedule.
    device: str = "cpu"
    n_jobs: int | None = 1
    network: Network | None = None
    outputs: Array = field(default_factory=lambda: np.empty(0))
    training_losses: list[float] = field(default_factory=list)
    losses: list[float] = field(default_factory=list)  # On the held-out rows.
    _running: tuple[Fit, CrossedBest] | None = None

    @property
    def done(self) -> float:
        return self._running[0].done if self._running else float(self.network is not None)

    def work(self) -> Work[None]:
        rng = np.random.default_rng(self.seed)
        training, held = self.split()
        rule = CrossedBest(self.samples, [rows for rows in np.array_split(held, 2) if len(rows)])
        fit = Fit(lambda: self._trainer(training, rng), self._rounds(training, rng), rule)
        self._running, self.training_losses, self.losses = (fit, rule), fit.losses, rule.losses
        with suppress(DivergenceError):  # The other designs can do without this one.
            yield from fit.work()
        self.finish()

    def finish(self) -> None:
        """Take the network as it stands, also after training was cut short."""
        if self._running is None or (network := self._running[0].network) is None:
            return
        rule, parts = self._running[1], []
        for number, rows in enumerate(rule.halves):
            parameters = rule.for_half(number) or network.parameters
            member = Member(self.head.finished(Network(network.architecture, parameters)))
            parts.append(Runner([member], network.dtype)(self.samples.inputs[rows], 1))
        rule.forget()
        if parts:
            self.outputs = np.concatenate(parts)
        self.network = self.head.finished(network)

    def _trainer(self, rows: Array, rng: np.random.Generator) -> Trainer:
        relevance = self.relevance(rows) if self.design.focus else None
        network = self.design.network(self.layout, self.head, rng, relevance)
        return Trainer(
            network,
            self.design.recipe(network.architecture, self.head),
            n_steps=self.design.n_steps,
            seed=self.seed,
            device=self.device,
            n_jobs=self.n_jobs,
        )

    def _rounds(self, rows: Array, rng: np.random.Generator) -> Iterator[Rows]:
        """Cut an endless series of shuffled passes into rounds of whole batches."""
        size = self.design.n_steps // N_ROUNDS * self.design.batch_size
        waiting = rows[:0]
        for _ in range(self.n_rounds):
            if (n_passes := -(-(size - len(waiting)) // len(rows))) > 0:
                waiting = np.concatenate([waiting, *(shuffled(rows, rng) for _ in range(n_passes))])
            yield self.samples, waiting[:size]
            waiting = waiting[size:]
