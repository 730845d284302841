"""One network of the search: its training, and its outputs for the rows held out from it."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from statistics import fmean
from typing import NamedTuple, Protocol

import numpy as np

from densekit.engine.cpu.inference.runner import Runner
from densekit.engine.cpu.training.shuffling import shuffled
from densekit.engine.samples import Inputs, Samples
from densekit.engine.threads import thread_count
from densekit.errors import DivergenceError
from densekit.spec.architecture import Network
from densekit.spec.arrays import Array
from densekit.spec.record import Member
from densekit.tabular.features.layout import InputLayout
from densekit.tabular.members.mixing import cut_mix
from densekit.tabular.members.network import initial_network, recipe_of
from densekit.tabular.members.portfolio import N_ROUNDS, MemberConfig
from densekit.tabular.options import Resources
from densekit.tabular.problem.splits import Split, in_row_order
from densekit.tabular.problem.transforms import TargetTransform
from densekit.training.driver import Ending, Work, run
from densekit.training.loop import BestCheckpoint, Fit
from densekit.training.trainer import Rows, Trainer

_PATIENCE, _OVERFIT_RISE = 5, 0.02  # It stops after so many rounds this far above its best.


@dataclass(frozen=True, eq=False)
class RunSpec:
    """All that decides a network besides its rows. It is small, and can go to another machine."""

    config: MemberConfig
    layout: InputLayout
    transform: TargetTransform
    seed: int
    n_rounds: int = N_ROUNDS  # With fewer, training stops part of the way through its schedule.
    device: str = "cpu"


class FoldModel(NamedTuple):
    """A trained model that is ready for its transform's link, and its held-out raw outputs."""

    model: Network | Callable[[Array], Array]  # Trees are a function of the encoded rows.
    outputs: Array
    training_losses: list[float]
    held_out_losses: list[float]


class Run(Protocol):
    """The training of one model."""

    result: FoldModel | None

    @property
    def done(self) -> float: ...

    def work(self, n_jobs: int = 1) -> Work[None]: ...

    def finish(self) -> None: ...


class CrossFittedCheckpoint:
    """Keeps the round with the least held-out loss, and the best for each half of those rows.

    A round that was chosen on some rows flatters itself on them, so each half is predicted by the
    round that the other half chose.
    """

    def __init__(self, samples: Samples, split: Split) -> None:
        self.places = split.halves()
        self.halves = [split.held[places] for places in self.places]
        self.losses: list[float] = []
        self.best = BestCheckpoint()
        self.for_half = BestCheckpoint(), BestCheckpoint()  # Each is chosen on the other half.
        self._samples = samples

    def should_stop(self, trainer: Trainer, loss: float) -> Work[bool]:
        losses, snapshot = [], cache(trainer.learner.snapshot)
        for rows, best in zip(self.halves, reversed(self.for_half), strict=False):
            losses.append((yield from trainer.mean_loss(self._samples, rows)))
            best.offer(losses[-1], snapshot)
        if losses:
            weights = [self._samples.total_weight(rows) for rows in self.halves]
            self.losses.append(float(np.average(losses, weights=weights)))
            self.best.offer(self.losses[-1], snapshot)
        return is_overfitting(self.losses)


def is_overfitting(losses: list[float]) -> bool:
    """Whether the held-out loss has long been clearly above its least, and is still rising."""
    recent = losses[-_PATIENCE:]
    if len(losses) <= len(recent):
        return False
    return min(recent) > (1 + _OVERFIT_RISE) * min(losses) and recent[-1] > min(recent)


class MemberRun:
    """The training of one network, to be given to `driver.run`. It ends with a `result`.

    `split` is called only when the run's turn comes, so that waiting runs hold no row numbers.
    `relevance` gives that of each input on some rows. A network that diverges has no result.
    """

    def __init__(
        self,
        spec: RunSpec,
        samples: Samples,
        split: Callable[[], Split],
        relevance: Callable[[Array], Array],
    ) -> None:
        self.spec, self.samples, self.split, self.relevance = spec, samples, split, relevance
        self.result: FoldModel | None = None
        self._running: tuple[Fit, CrossFittedCheckpoint] | None = None

    @property
    def done(self) -> float:
        return self._running[0].done if self._running else float(self.result is not None)

    def work(self, n_jobs: int = 1) -> Work[None]:
        rng = np.random.default_rng(self.spec.seed)
        split = self.split()
        training, rule = split.training, CrossFittedCheckpoint(self.samples, split)
        fit = Fit(lambda: self._trainer(training, rng, n_jobs), self._rounds(training, rng), rule)
        self._running = fit, rule
        with suppress(DivergenceError):  # The other members can do without this one.
            yield from fit.work()
        self.finish()

    def finish(self) -> None:
        """Take the network as it stands, also after training was cut short."""
        if self._running is None:
            return
        (fit, rule), transform = self._running, self.spec.transform
        if (network := fit.network) is not None:
            parts = [np.empty((0, network.architecture.n_outputs), network.dtype)]
            for rows, best in zip(rule.halves, rule.for_half, strict=False):
                chosen = Network(network.architecture, best.parameters() or network.parameters)
                parts.append(
                    raw_outputs(transform.finished(chosen), self.samples.take(rows).inputs)
                )
            outputs = in_row_order(rule.places, parts)
            self.result = FoldModel(transform.finished(network), outputs, fit.losses, rule.losses)
        self._running = None  # Its snapshots keep the trainer's buffers alive.

    def _trainer(self, rows: Array, rng: np.random.Generator, n_jobs: int) -> Trainer:
        spec, config = self.spec, self.spec.config
        relevance = self.relevance(rows) if config.focus else None
        network = initial_network(config, spec.layout, spec.transform, rng, relevance)
        return Trainer(
            network,
            recipe_of(config, network.architecture, spec.transform),
            n_steps=config.n_steps,
            seed=spec.seed,
            device=spec.device,
            n_jobs=n_jobs,
        )

    def _rounds(self, rows: Array, rng: np.random.Generator) -> Iterator[Rows]:
        """Cut an endless series of shuffled passes into rounds of whole batches."""
        size = self.spec.config.n_steps // N_ROUNDS * self.spec.config.batch_size
        samples, waiting = self.samples, rows[:0]
        if self.spec.config.cut_mix:
            samples = cut_mix(self.spec.layout, samples, rows, self.relevance(rows), rng)
            rows = np.arange(len(samples))
        for _ in range(self.spec.n_rounds):
            if (n_passes := -(-(size - len(waiting)) // len(rows))) > 0:
                waiting = np.concatenate([waiting, *(shuffled(rows, rng) for _ in range(n_passes))])
            yield samples, waiting[:size]
            waiting = waiting[size:]


def raw_outputs(network: Network, inputs: Inputs) -> Array:
    return Runner([Member(network)], network.dtype)(inputs, 1)


def train_runs(runs: Sequence[Run], resources: Resources) -> Ending:
    """Train these networks on this machine, side by side."""
    if not runs:
        return Ending.FINISHED
    threads_each = max(thread_count(resources.n_jobs) // len(runs), 1)

    def report() -> None:
        resources.report(fmean(member.done for member in runs))

    return run(
        [member.work(threads_each) for member in runs],
        n_jobs=resources.n_jobs,
        together=resources.device != "cpu",
        time_limit=resources.deadline - time.monotonic(),
        on_progress=report if resources.on_progress else None,
    )
