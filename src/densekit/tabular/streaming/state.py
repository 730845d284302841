"""The state of a streamed training: how a round changes it, and the model that it stands for."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from densekit.errors import DivergenceError
from densekit.spec.architecture import Network
from densekit.spec.arrays import Array
from densekit.spec.details import TrainerState, TrainingState
from densekit.tabular.finish.distillation import TrainingRows
from densekit.tabular.finish.record import Finished, SearchOutcome, finish_after
from densekit.tabular.members.training import raw_outputs
from densekit.tabular.options import Resources
from densekit.tabular.problem.splits import cross_fitting_folds, in_row_order
from densekit.tabular.search.blending import HeldOutOutputs, ValidationSet
from densekit.tabular.search.ensemble import Candidate, Ensemble
from densekit.tabular.streaming.job import RngStream
from densekit.tabular.streaming.preprocessor import Preprocessor, RowTotals
from densekit.tabular.streaming.rounds import DIVERGED, RoundResult, first_states, members_of
from densekit.tabular.streaming.shards import Shard
from densekit.training.driver import Ending


def starting_state(preprocessor: Preprocessor) -> TrainingState:
    states = first_states(preprocessor)
    return TrainingState(states, tuple(s.parameters for s in states), np.empty((0, 2, len(states))))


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


def finished(
    preprocessor: Preprocessor,
    held: Shard,
    shard: Shard | None,
    *,
    state: TrainingState,
    totals: RowTotals,
    class_factors: Array,
    ending: Ending,
    resources: Resources,
) -> Finished:
    """Make a model of the networks as they stand. The student's rows are the held-out ones, and
    a shard's if there is one.
    """
    job = preprocessor.split.job
    rng = job.rng(RngStream.START, 0, 1)
    held = held.take(rng.permutation(len(held)))
    rows = held if shard is None else Shard.joined([held, shard])
    order = rng.permutation(len(rows))
    table = TrainingRows(
        preprocessor.layout, rows.inputs, order, rows.weights(class_factors)[order]
    )

    def outcome() -> SearchOutcome:
        return SearchOutcome(
            _ensemble(preprocessor, held, state, class_factors),
            preprocessor.schema,
            preprocessor.split.method,
            held.inputs,
            table,
            totals.n_rows,
            totals.sums / totals.weights.sum(),
        )

    result = finish_after(ending, outcome, job.options, resources, int(rng.integers(2**32)))
    if (forecast := preprocessor.split.forecast) is None:
        return result
    if forecast.detrending:
        validation = _validation(preprocessor, held, class_factors)
        result = forecast.restored(result, validation, held.targets["trend"])
    return forecast.backtested(result, preprocessor.backtest)


def _validation(preprocessor: Preprocessor, held: Shard, class_factors: Array) -> ValidationSet:
    split, targets = preprocessor.split, held.targets
    weights = held.weights(class_factors)
    return ValidationSet(split.task, targets["values"], weights, targets["group"], class_factors)


def _ensemble(
    preprocessor: Preprocessor, held: Shard, state: TrainingState, class_factors: Array
) -> Ensemble:
    split, members = preprocessor.split, members_of(preprocessor)
    validation = _validation(preprocessor, held, class_factors)
    n_configs = len(preprocessor.configs)

    def checkpoints(number: int) -> list[Network]:
        """Return the latest network, and the one that was best when it was last measured."""
        member, both = members[number], (state.states[number].parameters, state.best[number])
        return [member.transform.finished(member.network(preprocessor, each)) for each in both]

    def candidate(number: int) -> Candidate:
        config, transform, _ = members[number]
        training, losses = state.losses[:, :, number].T.tolist()
        # If the loss was still falling when last measured, the latest network is the best.
        choices = checkpoints(number)[: 1 if not losses or losses[-1] == min(losses) else 2]
        options = [HeldOutOutputs(transform.link, raw_outputs(n, held.inputs)) for n in choices]
        choice, outputs = _cross_fitted_choice(validation, options)
        kept = checkpoints(number + len(members) - n_configs)[choice]
        return Candidate(config.name, outputs, [kept], False, [training], [losses])

    alive = [n for n in range(n_configs) if all(s.parameters for s in state.states[n::n_configs])]
    candidates = list(map(candidate, alive))
    return Ensemble(preprocessor.layout, validation, candidates, not split.in_time)


def _cross_fitted_choice(
    validation: ValidationSet, options: Sequence[HeldOutOutputs]
) -> tuple[int, HeldOutOutputs]:
    """Return the best option, and outputs for each half of the rows by the other half's choice."""

    def best_on(rows: Array) -> int:
        some = validation.take(rows)
        return int(np.argmin([some.loss(option.take(rows).predictions()) for option in options]))

    every = np.arange(len(validation.values))
    if len(options) == 1 or len(every) == 1:
        return 0, options[0]
    first, second = halves = cross_fitting_folds(len(every), 2, validation.groups)
    parts = [options[best_on(second)].outputs[first], options[best_on(first)].outputs[second]]
    return best_on(every), options[0]._replace(outputs=in_row_order(halves, parts))
