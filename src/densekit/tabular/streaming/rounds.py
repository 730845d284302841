"""One round of every network on one shard. Its result depends only on its arguments."""

import math
import time
from collections.abc import Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from densekit.engine.cpu.training.shuffling import shuffled
from densekit.engine.samples import Samples
from densekit.engine.threads import thread_count
from densekit.errors import DivergenceError
from densekit.spec.architecture import Network
from densekit.spec.arrays import Array, Parameters
from densekit.spec.details import TrainerState
from densekit.tabular.members.network import architecture_of, initial_network, recipe_of
from densekit.tabular.members.portfolio import MemberConfig
from densekit.tabular.options import Resources
from densekit.tabular.problem.transforms import TargetTransform
from densekit.tabular.streaming.job import RngStream
from densekit.tabular.streaming.preprocessor import Preprocessor
from densekit.tabular.streaming.shards import RoundSchedule, Shard
from densekit.training.driver import Ending, Work, run
from densekit.training.loop import Fit
from densekit.training.reuse import TrainerCache

DIVERGED = TrainerState({})  # Such a network trains no further, and the others do without it.
_STEPS_PER_REPLICA_SQUARED = 2_000
# The trainers of a fit's earlier rounds in this process.
_CACHES: WeakKeyDictionary[Preprocessor, TrainerCache] = WeakKeyDictionary()


class RoundRequest(NamedTuple):
    """What every replica is given at the start of a round."""

    number: int
    done: float  # The share of the schedule that is over at its end.
    validate: bool  # Whether to measure the held-out loss of the networks as they come in.
    states: Sequence[TrainerState]
    class_factors: Array  # What each class's weights are multiplied by.


class RoundResult(NamedTuple):
    """For each network: its new state, and its losses as (Σ weight · loss, Σ weight)."""

    states: list[TrainerState]
    training: Array
    held: Array
    ending: Ending


class StreamedMember(NamedTuple):
    """One of the networks that a streamed search trains."""

    config: MemberConfig
    transform: TargetTransform
    sees_held: bool = False  # A forecast needs the latest rows, which are also the held-out ones.

    def network(self, preprocessor: Preprocessor, parameters: Parameters) -> Network:
        n_outputs = len(self.transform.start)
        return Network(architecture_of(self.config, preprocessor.layout, n_outputs), parameters)


def members_of(preprocessor: Preprocessor) -> list[StreamedMember]:
    """One for each configuration. For a forecast, their twins that see every row follow them."""
    transforms = preprocessor.split.task.transforms
    members = [StreamedMember(each, transforms[each.transform]) for each in preprocessor.configs]
    twins = [member._replace(sees_held=True) for member in members]
    return members + twins if preprocessor.split.in_time else members


def first_states(preprocessor: Preprocessor) -> tuple[TrainerState, ...]:
    states = []
    for number, (config, transform, _) in enumerate(members_of(preprocessor)):
        rng = preprocessor.split.job.rng(RngStream.START, number + 1)
        hints = preprocessor.relevance if config.focus else None
        network = initial_network(config, preprocessor.layout, transform, rng, hints)
        states.append(TrainerState(dict(network.parameters)))
    return tuple(states)


def choose_schedule(preprocessor: Preprocessor, n_replicas: int) -> RoundSchedule:
    longest, split = max(preprocessor.configs, key=_n_seen), preprocessor.split
    shard_rows = max(split.job.chunk_bytes // preprocessor.row_bytes, 2 * longest.batch_size)
    # With more replicas than this, averaging their weights would cost more time than they save.
    useful = max(math.isqrt(longest.n_steps // _STEPS_PER_REPLICA_SQUARED), 2)
    n_replicas = min(n_replicas, useful, max(split.n_rows // longest.batch_size, 1))
    return RoundSchedule.of(split.n_rows, shard_rows, _n_seen(longest), longest.n_steps, n_replicas)


def train_round(
    preprocessor: Preprocessor,
    shard: Shard,
    monitored: Shard,
    *,
    schedule: RoundSchedule,
    request: RoundRequest,
    replica: int,
    resources: Resources,
) -> RoundResult:
    """`monitored` is this replica's part of the held-out rows."""
    members, job = members_of(preprocessor), preprocessor.split.job
    shape = len(members), 2
    result = RoundResult(list(request.states), np.zeros(shape), np.zeros(shape), Ending.FINISHED)
    longest = max(map(_n_seen, preprocessor.configs))
    n_jobs = max(thread_count(resources.n_jobs) // len(members), 1)
    cache = _CACHES.setdefault(preprocessor, TrainerCache())

    def work(number: int) -> Work[None]:
        member, state = members[number], request.states[number]
        config, rng = member.config, job.rng(RngStream.ROUND, request.number, replica, number)
        passes = _n_seen(config) / longest * schedule.repeats
        rows = np.flatnonzero(~shard.targets["held"] | member.sees_held)
        order = _order(rows, passes, config.batch_size, rng)
        network = member.network(preprocessor, state.parameters)
        recipe = recipe_of(config, network.architecture, member.transform)
        trainer = cache.take(
            network, recipe, state, sparse=False, device=resources.device, n_jobs=n_jobs
        )
        trainer.seed = int(rng.integers(2**32))
        # Shards differ in size and a time limit may shorten the fit, so the end is found afresh.
        n_steps = math.ceil(len(order) / config.batch_size)
        trainer.n_steps = max(round((state.step + n_steps) / request.done), 1)
        if request.validate and len(monitored) and not member.sees_held:
            held = _samples(monitored, member.transform, request.class_factors)
            every = np.arange(len(monitored))
            loss = yield from trainer.mean_loss(held, every)
            result.held[number] = np.array([loss, 1]) * held.total_weight(every)
        if len(order):
            samples = _samples(shard, member.transform, request.class_factors)
            fit = Fit(lambda: trainer, [(samples, order)])
            try:
                yield from fit.work()
            except DivergenceError:
                return
            finally:
                result.states[number] = trainer.state() if fit.network else DIVERGED
            result.training[number] = fit.losses[0] * len(order), len(order)
        cache.put(trainer)

    ending = run(
        [work(number) for number, state in enumerate(request.states) if state.parameters],
        n_jobs=resources.n_jobs,
        together=resources.device != "cpu",
        time_limit=resources.deadline - time.monotonic(),
    )
    return result._replace(ending=ending)


def _n_seen(config: MemberConfig) -> int:
    return config.n_steps * config.batch_size


def _order(rows: Array, passes: float, batch_size: int, rng: np.random.Generator) -> Array:
    """Return whole batches, as a step on a few rows is mostly noise."""
    order = np.concatenate([shuffled(rows, rng) for _ in range(math.ceil(passes))])
    return order[: max(int(passes * len(rows)) // batch_size, 1) * batch_size]


def _samples(shard: Shard, transform: TargetTransform, class_factors: Array) -> Samples:
    weights, targets = shard.weights(class_factors), transform.targets(shard.targets["values"])
    return Samples.of(shard.inputs, targets, weights if np.ptp(weights) else None, targets.dtype)
