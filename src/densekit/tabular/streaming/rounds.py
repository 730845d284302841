"""A round of a streamed search: each replica trains every network on one shard, and the replicas
are averaged. A result depends only on the arguments.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from densekit.engine.cpu.training.shuffling import shuffled
from densekit.engine.samples import Samples
from densekit.engine.threads import thread_count
from densekit.errors import DivergenceError
from densekit.spec.architecture import Network
from densekit.spec.arrays import Array
from densekit.spec.details import TrainerState, TrainingState
from densekit.tabular.members.network import architecture_of, initial_network, recipe_of
from densekit.tabular.options import Resources
from densekit.tabular.problem.task import TargetTransform
from densekit.tabular.streaming.job import RngStream
from densekit.tabular.streaming.preprocessor import Preprocessor
from densekit.tabular.streaming.shards import Shard
from densekit.training.driver import Ending, Work, run
from densekit.training.loop import Fit
from densekit.training.reuse import TrainerCache

DIVERGED = TrainerState({})  # Such a network trains no further, and the others do without it.
# The trainers of a fit's earlier rounds in this process.
_CACHES: WeakKeyDictionary[Preprocessor, TrainerCache] = WeakKeyDictionary()


class RoundRequest(NamedTuple):
    """What every replica is given at the start of a round."""

    number: int
    done: float  # The share of the schedule that is over at its end.
    validate: bool  # Whether to measure the held-out loss of the networks as they come in.
    states: Sequence[TrainerState]
    class_factors: Array  # What each class's weights are multiplied by.
    repeats: int  # Passes over the shard, for the network that trains longest.


class RoundResult(NamedTuple):
    """For each network: its new state, and its losses as (Σ weight · loss, Σ weight)."""

    states: list[TrainerState]
    training: Array
    held: Array
    ending: Ending


def starting_state(preprocessor: Preprocessor) -> TrainingState:
    """There is a network for each configuration. With a time, twins that see every row follow."""
    split, states = preprocessor.split, []
    for number, config in enumerate(preprocessor.configs * (1 + split.in_time)):
        transform = split.task.transforms[config.transform]
        rng = split.job.rng(RngStream.START, number + 1)
        relevance = preprocessor.relevance if config.focus else None
        network = initial_network(config, preprocessor.layout, transform, rng, relevance)
        states.append(TrainerState(dict(network.parameters)))
    best = tuple(state.parameters for state in states)
    return TrainingState(tuple(states), best, np.empty((0, 2, len(states))))


def train_round(
    preprocessor: Preprocessor,
    shard: Shard,
    monitored: Shard,
    *,
    request: RoundRequest,
    replica: int,
    resources: Resources,
) -> RoundResult:
    """`monitored` is this replica's part of the held-out rows."""
    configs, split = preprocessor.configs, preprocessor.split
    shape = len(request.states), 2
    result = RoundResult(list(request.states), np.zeros(shape), np.zeros(shape), Ending.FINISHED)
    longest = max(config.n_seen for config in configs)
    n_jobs = max(thread_count(resources.n_jobs) // len(request.states), 1)
    cache = _CACHES.setdefault(preprocessor, TrainerCache())

    def work(number: int) -> Work[None]:
        config, state = configs[number % len(configs)], request.states[number]
        transform, is_twin = split.task.transforms[config.transform], number >= len(configs)
        rng = split.job.rng(RngStream.ROUND, request.number, replica, number)
        passes = config.n_seen / longest * request.repeats
        order = _order(np.flatnonzero(~shard.held | is_twin), passes, config.batch_size, rng)
        architecture = architecture_of(config, preprocessor.layout, split.task.n_outputs)
        network = Network(architecture, state.parameters)
        recipe, device = recipe_of(config, architecture, transform), resources.device
        trainer = cache.take(network, recipe, state, sparse=False, device=device, n_jobs=n_jobs)
        trainer.seed = int(rng.integers(2**32))
        # Shards differ in size and a time limit may shorten the fit, so the end is found afresh.
        n_steps = math.ceil(len(order) / config.batch_size)
        trainer.n_steps = max(round((state.step + n_steps) / request.done), 1)
        if request.validate and len(monitored) and not is_twin:
            held = _samples(monitored, transform, request.class_factors)
            every = np.arange(len(monitored))
            loss = yield from trainer.mean_loss(held, every)
            result.held[number] = np.array([loss, 1]) * held.total_weight(every)
        if len(order):
            samples = _samples(shard, transform, request.class_factors)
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
        time_limit=resources.seconds_left,
    )
    return result._replace(ending=ending)


def after_round(
    state: TrainingState, replicas: Sequence[RoundResult], done: float
) -> TrainingState:
    """Average the replicas' networks and their optimisers' moments, and keep each one's best."""
    states = tuple(map(_averaged, zip(*(replica.states for replica in replicas), strict=True)))
    if not any(each.parameters for each in states):
        raise DivergenceError("Every network diverged. Check the weights and the target.")
    ahead = replace(state, states=states, n_rounds=state.n_rounds + 1, done=done)
    sums = np.sum([(replica.training, replica.held) for replica in replicas], axis=0)
    if not sums[1].any():
        return ahead
    losses = sums[..., 0] / np.maximum(sums[..., 1], 1e-300)
    gained = losses[1] < state.losses[:, 1].min(axis=0, initial=np.inf)
    # The networks that see every row follow the choices of their twins, which come first.
    n_validated = np.flatnonzero(sums[1, :, 1])[-1] + 1
    gained = np.resize(gained[:n_validated], len(states))
    pairs = zip(state.states, state.best, gained, strict=True)
    best = tuple(before.parameters if is_better else old for before, old, is_better in pairs)
    return replace(ahead, best=best, losses=np.concatenate([state.losses, [losses]]))


def _averaged(states: Sequence[TrainerState]) -> TrainerState:
    """A replica whose shard was empty has taken no step, and has no say."""
    if not all(state.parameters for state in states):
        return DIVERGED
    step = max(state.step for state in states)
    states = [state for state in states if 2 * state.step >= step]
    if len(states) == 1:
        return states[0]
    parameters, *moments = (
        {name: np.mean([own[name] for own in each], axis=0) for name in each[0]}
        for each in zip(*((state.parameters, *state.moments) for state in states), strict=True)
    )
    return TrainerState(parameters, tuple(moments), step)


def _order(rows: Array, passes: float, batch_size: int, rng: np.random.Generator) -> Array:
    """Return whole batches, as a step on a few rows is mostly noise."""
    order = np.concatenate([shuffled(rows, rng) for _ in range(math.ceil(passes))])
    return order[: max(int(passes * len(rows)) // batch_size, 1) * batch_size]


def _samples(shard: Shard, transform: TargetTransform, class_factors: Array) -> Samples:
    weights = shard.weights_with(class_factors)
    return transform.samples(shard.inputs, shard.values, weights if np.ptp(weights) else None)
