"""The streamed search: its rounds, under the time limit and Ctrl-C, and the model they make."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import count

import numpy as np

from densekit.errors import InputError
from densekit.messages import left_out
from densekit.spec.architecture import Network
from densekit.spec.details import TrainingState
from densekit.tabular.finish.distillation import TrainingRows
from densekit.tabular.finish.record import FINISH_SHARE, FitResult, SearchOutcome, finish_after
from densekit.tabular.members.network import architecture_of
from densekit.tabular.members.training import raw_outputs
from densekit.tabular.options import NO_TIME, Resources
from densekit.tabular.portfolio import N_ROUNDS
from densekit.tabular.search.ensemble import Candidate, Ensemble, HeldOutOutputs, ValidationSet
from densekit.tabular.streaming.checkpoint import Checkpoint
from densekit.tabular.streaming.job import RngStream
from densekit.tabular.streaming.preprocessor import Preprocessor, RowTotals
from densekit.tabular.streaming.rounds import RoundRequest, RoundResult, after_round, starting_state
from densekit.tabular.streaming.shards import RoundSchedule, Shard
from densekit.training.driver import Ending

_MONITORING_ROWS = 10_000  # Held-out rows enough to follow a streamed training.
_LEAST_TRAINING_SHARE = 0.25  # Of a time limit, however long the reading takes.

# The rows are on one machine or on a cluster, and these two work where they are. The first runs a
# round on each replica, with its shard of the next of `StreamedSearch.turns`. The second calls a
# function with the preprocessor, the held-out rows and, if there is time for it, the first shard.
TrainRound = Callable[[RoundRequest, Resources], list[RoundResult]]
Finish = Callable[[Callable[..., FitResult], Resources], FitResult]


class StreamedSearch:
    """Trains a fixed set of networks in rounds, and validates them on one held-out set."""

    def __init__(
        self,
        preprocessor: Preprocessor,
        schedule: RoundSchedule,
        totals: RowTotals,
        checkpoint: Checkpoint,
    ) -> None:
        self._split, self._schedule = preprocessor.split, schedule
        self._totals, self._checkpoint = totals, checkpoint
        self._start = checkpoint.state(self._split) or starting_state(preprocessor)

    def run(self, train: TrainRound, finish: Finish, resources: Resources) -> FitResult:
        least = _LEAST_TRAINING_SHARE * (self._split.job.options.time_limit or 0)
        resources = replace(resources, deadline=max(resources.deadline, time.monotonic() + least))
        for_rounds = resources.leaving(FINISH_SHARE)

        def model(state: TrainingState, ending: Ending, own: Resources) -> FitResult:
            return finish(partial(_finished, state, self._totals, ending), own)

        def save(state: TrainingState) -> None:
            """A checkpoint's model is the blend of the networks as they stand, with no student."""
            interim = partial(model, state, Ending.FINISHED, NO_TIME)
            self._checkpoint.write(lambda: interim().record, state, self._split)

        whole = state = self._start
        seconds, ending = 0.0, Ending.FINISHED
        try:
            while state.done < 1 and ending is Ending.FINISHED:
                if whole is not self._start and self._checkpoint.is_due:
                    save(whole)
                started = time.monotonic()
                request = self._next(state, for_rounds.seconds_left / max(seconds, 1e-9))
                replicas = train(request, for_rounds)
                state, ending = after_round(state, replicas, request.done), replicas[0].ending
                # A round that was cut short counts for the model, but cannot be resumed from.
                whole = state if ending is Ending.FINISHED else whole
                seconds = time.monotonic() - started
                for_rounds.on_progress(state.done)
        except KeyboardInterrupt:
            ending = Ending.INTERRUPTED
        if ending is Ending.INTERRUPTED:
            save(whole)
        result = model(state, ending, resources.part(1 - FINISH_SHARE, 1))
        without = left_out(self._totals.n_without_target)
        return result._replace(notices=(*self._split.notices, *without, *result.notices))

    def _next(self, state: TrainingState, most_rounds: float) -> RoundRequest:
        """If there is time for fewer rounds than are left, the schedule is hurried along."""
        before, repeats = state.done, self._schedule.repeats
        n_left = min(round((1 - before) * self._schedule.n_rounds), most_rounds)
        done = 1.0 if n_left < 2 else before + (1 - before) / int(n_left)
        validate = before > 0 and int(done * N_ROUNDS + 1e-9) > int(before * N_ROUNDS + 1e-9)
        factors = self._totals.class_factors(self._split)
        return RoundRequest(state.n_rounds, done, validate, state.states, factors, repeats)

    def turns(self) -> Iterator[int]:
        """Yield which of its shards a replica takes in each round. Each pass has a new order."""
        first = self._start.n_rounds
        each = self._schedule.n_shards // self._schedule.n_replicas
        for number in count(first // each):
            order = self._split.job.rng(RngStream.SHARDS, number).permutation(each)
            yield from order[max(first - number * each, 0) :].tolist()


def monitoring_rows(held: Shard, replica: int, n_replicas: int) -> Shard:
    """Return a replica's part of the held-out rows that follow the training."""
    if not len(held):
        raise InputError("No row could be held out, as there are so few. Fit the table in memory.")
    spaced = np.arange(0, len(held), -(-len(held) // _MONITORING_ROWS))
    return held.take(spaced[replica::n_replicas])


def _finished(
    state: TrainingState,
    totals: RowTotals,
    ending: Ending,
    preprocessor: Preprocessor,
    held: Shard,
    shard: Shard | None,
    resources: Resources,
) -> FitResult:
    """Make a model of the networks as they stand. The student learns on `held` and `shard`."""
    split, layout = preprocessor.split, preprocessor.layout
    rng, factors = split.job.rng(RngStream.START, 0, 1), totals.class_factors(split)
    held = held.take(rng.permutation(len(held)))
    weights = held.weights_with(factors)
    validation = ValidationSet(split.task, held.values, weights, held.groups, factors)
    rows = held if shard is None else Shard.joined([held, shard])
    order, mean = rng.permutation(len(rows)), totals.sums / totals.weights.sum()
    weights = rows.weights_with(factors)[order]
    table = TrainingRows(layout, rows.inputs, order, weights, totals.n_rows, mean)

    def outcome() -> SearchOutcome:
        candidates = _candidates(preprocessor, state, held)
        ensemble = Ensemble(layout, validation, candidates, not split.in_time)
        folds = [np.arange(len(held))]
        return SearchOutcome(ensemble, preprocessor.schema, split.method, table, folds)

    result = finish_after(ending, outcome, split.job.options, resources, int(rng.integers(2**32)))
    return preprocessor.forecast.restored(result) if preprocessor.forecast else result


def _candidates(preprocessor: Preprocessor, state: TrainingState, held: Shard) -> list[Candidate]:
    """Offer each network as it stands, and as it was at its best. The blend chooses among them."""
    configs, task, candidates = preprocessor.configs, preprocessor.split.task, []
    for number, config in enumerate(configs):
        transform, twins = task.transforms[config.transform], slice(number, None, len(configs))
        architecture = architecture_of(config, preprocessor.layout, task.n_outputs)
        training, losses = state.losses[:, :, number].T.tolist()
        latest = [each.parameters for each in state.states[twins]]
        versions = {config: latest} if all(latest) else {}
        if versions and losses and losses[-1] > min(losses):
            versions[replace(config, name=f"earlier {config.name}")] = list(state.best[twins])
        for own, parameters in versions.items():
            networks = [transform.finished(Network(architecture, each)) for each in parameters]
            outputs = HeldOutOutputs(transform.link, raw_outputs(networks[0], held.inputs))
            models = networks[-1:], networks[:1]
            candidates.append(Candidate(own, outputs, *models, [training], [losses]))
    return candidates
