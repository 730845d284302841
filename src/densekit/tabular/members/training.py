"""Trains models, here or on a joblib cluster's workers, and predicts their held-out rows."""

import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from statistics import fmean
from typing import Any, Generic, NamedTuple, TypeVar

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
from densekit.tabular.options import Resources
from densekit.tabular.portfolio import N_ROUNDS, Config, NetworkConfig
from densekit.tabular.problem.splits import Split, in_row_order
from densekit.tabular.problem.task import TargetTransform
from densekit.training.driver import Ending, Work, run
from densekit.training.loop import BestCheckpoint, Fit
from densekit.training.trainer import Rows, Trainer

# A network stops after so many rounds above its least held-out loss, by a share of that loss and
# a share of its gain since the first round. The second allows for a high learning rate's noise.
_PATIENCE, _OVERFIT_RISE, _LOST_GAIN = 5, 0.02, 0.2
C = TypeVar("C", bound=Config, covariant=True)


class TrainedModel(NamedTuple):
    """A trained model that is ready for its transform's link, and its held-out raw outputs."""

    model: Network | Callable[[Array], Array]  # Trees are a function of the encoded rows.
    outputs: Array
    training_losses: list[float]  # By round.
    held_out_losses: list[float]


@dataclass(eq=False)
class Training(ABC, Generic[C]):
    """The training of one model, for `train_all`. It ends with a `result`, unless it diverges."""

    config: C
    layout: InputLayout
    transform: TargetTransform
    seed: int
    samples: Samples
    split: Callable[[], Split]  # Called only in its turn, so those that wait hold no row numbers.
    relevance: Callable[[Array], Array] | None = None  # Gives that of each input, on some rows.
    n_rounds: int = N_ROUNDS  # With fewer, a network stops part of the way through its schedule.
    result: TrainedModel | None = None
    done: float = 0.0  # The share of the work.

    @abstractmethod
    def work(self, device: str, n_jobs: int) -> Work[None]: ...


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
    limit = (1 + _OVERFIT_RISE) * min(losses) + _LOST_GAIN * (losses[0] - min(losses))
    return recent[-1] > min(recent) > limit


class NetworkTraining(Training[NetworkConfig]):
    """The training of one network, which stops if it overfits."""

    _running: tuple[Fit, CrossFittedCheckpoint] | None = None

    def work(self, device: str, n_jobs: int) -> Work[None]:
        config, rng, split = self.config, np.random.default_rng(self.seed), self.split()
        relevance = self.relevance(split.training) if self.relevance and config.focus else None
        network = initial_network(config, self.layout, self.transform, rng, relevance)
        recipe = recipe_of(config, network.architecture, self.transform, device)
        start = partial(Trainer, network, recipe, n_steps=config.n_steps, seed=self.seed)
        rule = CrossFittedCheckpoint(self.samples, split)
        fit = Fit(partial(start, device=device, n_jobs=n_jobs), self._rounds(split, rng), rule)
        self._running = fit, rule
        # The ensemble can do without a network that diverges.
        with suppress(DivergenceError), closing(fit.work()) as steps:
            for _ in steps:
                self.done = fit.done
                yield
        self.finish()

    def finish(self) -> None:
        """Take the network as it stands, also after training was cut short."""
        if self._running is None:
            return
        (fit, rule), transform = self._running, self.transform
        if (network := fit.network) is not None:
            parts = [np.empty((0, network.architecture.n_outputs), network.dtype)]
            for rows, best in zip(rule.halves, rule.for_half, strict=False):
                chosen = Network(network.architecture, best.parameters() or network.parameters)
                inputs = self.samples.take(rows).inputs
                parts.append(raw_outputs(transform.finished(chosen), inputs))
            outputs = in_row_order(rule.places, parts)
            model = transform.finished(network)
            self.result = TrainedModel(model, outputs, fit.losses, rule.losses)
        self._running, self.done = None, 1  # Its snapshots keep the trainer's buffers alive.

    def _rounds(self, split: Split, rng: np.random.Generator) -> Iterator[Rows]:
        """Cut an endless series of shuffled passes into rounds of whole batches."""
        size = self.config.n_steps // N_ROUNDS * self.config.batch_size
        samples, rows, waiting = self.samples, split.training, split.training[:0]
        if self.config.cut_mix and self.relevance:
            samples = cut_mix(self.layout, samples, rows, self.relevance(rows), rng)
            rows = np.arange(len(samples))
        for _ in range(self.n_rounds):
            if (n_passes := -(-(size - len(waiting)) // len(rows))) > 0:
                waiting = np.concatenate([waiting, *(shuffled(rows, rng) for _ in range(n_passes))])
            yield samples, waiting[:size]
            waiting = waiting[size:]


def raw_outputs(network: Network, inputs: Inputs) -> Array:
    return Runner([Member(network)], network.dtype)(inputs, 1)


def train_all(trainings: Sequence[Training[Config]], resources: Resources) -> Ending:
    """Train these models on this machine, side by side."""
    if not trainings:
        return Ending.FINISHED
    threads_each = max(thread_count(resources.n_jobs) // len(trainings), 1)
    return run(
        [each.work(resources.device, threads_each) for each in trainings],
        n_jobs=resources.n_jobs,
        together=resources.device != "cpu",
        time_limit=resources.seconds_left,
        on_progress=lambda: resources.on_progress(fmean(each.done for each in trainings)),
    )


def train_anywhere(
    trainings: Sequence[Training[Config]], resources: Resources, must_end: bool
) -> Ending:
    """Train the networks on a cluster if joblib's Dask back end is active, with the same results.

    If it `must_end`, the first of them gives a result even if the time runs out.
    """
    if not _has_cluster():
        return train_all(trainings, resources)
    import joblib

    networks = [each for each in trainings if isinstance(each, NetworkTraining)]
    until = time.time() + resources.seconds_left  # Machines share no monotonic clock.

    def call(training: NetworkTraining) -> Any:
        samples, split = training.samples, training.split()
        assert training.relevance
        shares, no_rows = training.relevance(split.training), samples.take(split.held[:0])
        bare = replace(training, samples=no_rows, split=lambda: split, relevance=lambda _: shares)
        # Arrays that are arguments of their own are sent once, however many calls use them.
        arrays = samples.inputs, samples.targets, samples.weights
        is_needed = must_end and training is networks[0]
        return joblib.delayed(_train_on_worker)(bare, resources.device, until, is_needed, *arrays)

    ending = Ending.FINISHED
    results = joblib.Parallel(-1, return_as="generator", batch_size=1)(map(call, networks))
    for number, (own_ending, result) in enumerate(results):
        networks[number].result = result
        ending = ending if own_ending is Ending.FINISHED else own_ending
        resources.on_progress((number + 1) / len(trainings))
    trees = [each for each in trainings if each not in networks]
    return train_all(trees, resources) if ending is Ending.FINISHED else ending


def _has_cluster() -> bool:
    """False inside a search that is itself spread over the cluster, and so keeps it busy."""
    if not {"distributed", "joblib"} <= sys.modules.keys():
        return False
    from distributed import Client, get_worker
    from joblib.parallel import get_active_backend

    if not isinstance(getattr(get_active_backend()[0], "client", None), Client):
        return False
    try:
        get_worker()
    except ValueError:
        return True
    return False


def _train_on_worker(
    bare: NetworkTraining, device: str, until: float, must_end: bool, *arrays: Any
) -> tuple[Ending, TrainedModel | None]:
    inputs, targets, weights = arrays
    training = replace(bare, samples=Samples.of(inputs, targets, weights, inputs.dtype, gaps=True))
    ending = run([training.work(device, 1)], time_limit=until - time.time())
    if must_end:
        training.finish()
    return ending, training.result
