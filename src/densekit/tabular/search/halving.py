"""The cross-validated search for a table in memory, a form of successive halving.

Every configuration trains on the screening folds. Those that a blend uses most train on the other
folds, and a few networks may then train on all the rows.
"""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import product, takewhile

import numpy as np

from densekit.errors import DivergenceError
from densekit.spec.arrays import Array
from densekit.tabular.members.plan import SearchPlan, enlarged
from densekit.tabular.members.portfolio import N_ROUNDS, Config, MemberConfig, TreeConfig
from densekit.tabular.members.training import FoldModel, MemberRun, Run, RunSpec, train_runs
from densekit.tabular.members.trees import BoostingRun
from densekit.tabular.options import Resources
from densekit.tabular.problem.splits import Split
from densekit.tabular.search.blending import HeldOutOutputs, ValidationSet
from densekit.tabular.search.cluster import has_cluster, run_remotely
from densekit.tabular.search.data import TrainingData
from densekit.tabular.search.ensemble import Candidate
from densekit.training.driver import Ending

_CLEAR_GAIN, _LATE_SHARE = 0.85, 0.6


class ModelSearch:
    """After `run`, `candidates` and `validation` are what an `Ensemble` is built from."""

    def __init__(
        self, data: TrainingData, plan: SearchPlan, resources: Resources, seed: int
    ) -> None:
        self.ending = Ending.FINISHED
        self._data, self._plan, self._resources = data, plan, resources
        self._by_fold: dict[Config, list[Run]] = defaultdict(list)
        self._refits: dict[Config, list[Run]] = defaultdict(list)
        self._contenders = list(plan.configs)
        self._samples = cache(data.samples)
        self._rng = np.random.default_rng(seed)
        self._done = 0.0

    def run(self) -> None:
        plan, in_time, deadline = self._plan, self._data.folds.in_time, self._resources.deadline
        # A forecast needs networks that have seen the latest rows, so time is kept for them.
        early = (time.monotonic() + deadline) / 2 if in_time else deadline
        stages: Sequence[tuple[Callable[[], list[Run]], float]] = (
            (lambda: self._missing_runs(self._contenders, plan.n_screening_folds), 0.3),
            (self._try_larger_network, 0.45),
            (self._remaining_folds, 0.75),
        )
        try:
            for stage, done in stages:
                if self.ending is Ending.FINISHED:
                    self._train(stage(), early, done)
            if self.ending is Ending.FINISHED or (in_time and self.ending is Ending.OUT_OF_TIME):
                self._train(self._refit(), deadline, 1)
        except KeyboardInterrupt:
            self.ending = Ending.INTERRUPTED
        if not self._configs():  # With no whole network, part of one will do.
            begun = [runs[0] for runs in self._by_fold.values() if runs]
            for member in sorted(begun, key=lambda member: -member.done)[:1]:
                member.finish()

    def held_rows(self) -> list[Array]:
        """Return the held-out rows of each fold that every candidate has finished."""
        count = min((len(self._fold_models(config)) for config in self._configs()), default=1)
        return [self._data.folds.split(number).held for number in range(count)]

    def validation(self) -> ValidationSet:
        data, rows = self._data, np.concatenate(self.held_rows())
        values, weights, groups = data.values[rows], data.weights[rows], data.folds.groups_of(rows)
        return ValidationSet(data.task, values, weights, groups, data.class_factors)

    def candidates(self) -> list[Candidate]:
        return [self._candidate(config, len(self.held_rows())) for config in self._configs()]

    def _candidate(self, config: Config, n_folds: int) -> Candidate:
        models = self._fold_models(config)
        refits = [member.result.model for member in self._refits[config] if member.result]
        # Models that missed the latest rows give way to those that saw them.
        kept = [*refits, *(m.model for m in models)]
        if self._data.folds.in_time:
            kept = [*refits] or kept[:1]
        link = self._data.task.transforms[config.transform].link
        return Candidate(
            config.name,
            HeldOutOutputs(link, np.concatenate([model.outputs for model in models[:n_folds]])),
            kept,
            config.interactions,
            [model.training_losses for model in models],
            [model.held_out_losses for model in models],
        )

    def _configs(self) -> list[Config]:
        """Return the contenders that can be judged."""
        return list(filter(self._fold_models, self._contenders))

    def _fold_models(self, config: Config) -> list[FoldModel]:
        """Return the configuration's results, up to the first fold that has none."""
        finished = takewhile(lambda member: member.result, self._by_fold[config])
        return [member.result for member in finished if member.result]

    def _missing_runs(self, configs: Sequence[Config], n_folds: int) -> list[Run]:
        """Return the runs that these configurations still lack, fold by fold."""
        runs = []
        for number, config in product(range(n_folds), configs):
            if number == len(self._by_fold[config]):
                runs.append(self._new_run(config, number))
                self._by_fold[config].append(runs[-1])
        return runs

    def _new_run(self, config: Config, fold: int | None, n_rounds: int = N_ROUNDS) -> Run:
        """With no fold, the model learns from all the rows."""
        data, seed = self._data, int(self._rng.integers(2**32))
        transform, rows = data.task.transforms[config.transform], data.folds.rows
        split = partial(Split, rows, rows[:0]) if fold is None else partial(data.folds.split, fold)
        layout, samples = data.layout, self._samples(transform)
        if config.interactions and data.offers:
            layout = replace(layout, offered=data.offers[fold or 0])
        if isinstance(config, TreeConfig):
            return BoostingRun(config, layout, transform, seed, samples, split)
        spec = RunSpec(config, layout, transform, seed, n_rounds, self._resources.device)
        return MemberRun(spec, samples, split, data.relevance)

    def _try_larger_network(self) -> list[Run]:
        """Do so if the best member was still learning, and more than a sum of effects."""
        if not self._plan.growth:
            return []
        networks = [each for each in self._configs() if isinstance(each, MemberConfig)]
        validation, predictions = self._calibrated(networks)
        losses = dict(zip(networks, map(validation.loss, predictions), strict=True))
        best = min(losses, key=losses.__getitem__)
        additive = min((loss for c, loss in losses.items() if not c.hidden), default=math.inf)
        was_learning = self._best_round(best) >= _LATE_SHARE * N_ROUNDS
        if losses[best] >= _CLEAR_GAIN * additive or not was_learning:
            return []
        larger = enlarged(best, self._data.layout, self._data.task, self._plan.growth)
        self._contenders.append(larger)
        return self._missing_runs([larger], self._plan.n_screening_folds)

    def _remaining_folds(self) -> list[Run]:
        weights = self._blend_weights(configs := self._configs())
        order = np.argsort(-weights, kind="stable")[: self._plan.n_finalists]
        self._contenders = [configs[place] for place in order if weights[place]]
        return self._missing_runs(self._contenders, self._plan.n_folds)

    def _refit(self) -> list[Run]:
        """Share the networks out as the blend would, each stopping where its folds did best."""
        configs = [each for each in self._configs() if isinstance(each, MemberConfig)]
        if not (self._plan.n_refits and configs):
            return []
        weights, runs = self._blend_weights(configs), []
        for _ in range(self._plan.n_refits):
            have = np.array([len(self._refits[config]) for config in configs])
            config = configs[np.argmax(weights / (have + 0.5))]
            n_rounds = self._best_round(config) + 1
            runs.append(self._new_run(config, None, n_rounds))
            self._refits[config].append(runs[-1])
        return runs

    def _best_round(self, config: Config) -> int:
        losses = [model.held_out_losses for model in self._fold_models(config)]
        return round(float(np.median([np.argmin(each) for each in losses])))

    def _calibrated(self, configs: Sequence[Config]) -> tuple[ValidationSet, list[Array]]:
        if not configs:
            raise DivergenceError("Every network diverged. Check the weights and the target.")
        validation, n_folds = self.validation(), len(self.held_rows())
        members = (self._candidate(config, n_folds).held_out for config in configs)
        return validation, list(map(validation.calibrated, members))

    def _blend_weights(self, configs: Sequence[Config]) -> Array:
        validation, predictions = self._calibrated(configs)
        return validation.blend_weights(predictions)

    def _train(self, runs: list[Run], deadline: float, done: float) -> None:
        """`done` is about the share of the whole search that is over once these runs are."""
        resources = replace(self._resources.part(self._done, done), deadline=deadline)
        self._done = done
        if not runs:
            return
        self.ending = Ending.FINISHED
        if has_cluster() and (remote := [each for each in runs if isinstance(each, MemberRun)]):
            self.ending = run_remotely(remote, resources, must_end=not self._configs())
            runs = [each for each in runs if not isinstance(each, MemberRun)]
        if self.ending is Ending.FINISHED:
            self.ending = train_runs(runs, resources)
