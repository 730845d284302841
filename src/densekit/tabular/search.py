"""The cross-validated search for a table in memory, a form of successive halving.

Every configuration trains on the screening folds. Those that a blend uses most train on the other
folds, and then on all the rows.
"""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import product, takewhile
from statistics import fmean

import numpy as np

from densekit.engine.threads import thread_count
from densekit.errors import DivergenceError
from densekit.spec.architecture import Network
from densekit.spec.arrays import Array
from densekit.tabular import portfolio
from densekit.tabular.blending import HeldOutOutputs, ValidationSet
from densekit.tabular.data import TrainingData
from densekit.tabular.ensemble import Candidate
from densekit.tabular.joblib_backend import has_cluster, run_remotely
from densekit.tabular.options import Resources
from densekit.tabular.plan import SearchPlan, enlarged
from densekit.tabular.portfolio import N_ROUNDS, MemberConfig
from densekit.tabular.runs import FoldModel, MemberRun, RunSpec
from densekit.tabular.splits import Split
from densekit.training.driver import Ending, run


class ModelSearch:
    """After `run`, `candidates` and `validation` are what an `Ensemble` is built from."""

    def __init__(
        self, data: TrainingData, plan: SearchPlan, resources: Resources, seed: int
    ) -> None:
        self.ending = Ending.FINISHED
        self._data, self._plan, self._resources = data, plan, resources
        self._by_fold: dict[MemberConfig, list[MemberRun]] = defaultdict(list)
        self._refits: dict[MemberConfig, list[MemberRun]] = defaultdict(list)
        self._contenders = list(plan.configs)
        self._samples = cache(data.samples)
        self._rng = np.random.default_rng(seed)
        self._done = 0.0

    def run(self) -> None:
        plan, in_time, deadline = self._plan, self._data.folds.in_time, self._resources.deadline
        # A forecast needs networks that have seen the latest rows, so time is kept for them.
        early = (time.monotonic() + deadline) / 2 if in_time else deadline
        stages: Sequence[tuple[Callable[[], list[MemberRun]], float]] = (
            (lambda: self._missing_runs(plan.configs, plan.n_screening_folds), 0.3),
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
        return ValidationSet(data.task, data.values[rows], data.weights[rows])

    def candidates(self) -> list[Candidate]:
        return [self._candidate(config, len(self.held_rows())) for config in self._configs()]

    def fold_networks(self, fold: int) -> list[list[Network]]:
        """Return, for each candidate, its network that was not trained on this fold."""
        return [[self._fold_models(config)[fold].network] for config in self._configs()]

    def _candidate(self, config: MemberConfig, n_folds: int) -> Candidate:
        models = self._fold_models(config)
        networks = [member.result.network for member in self._refits[config] if member.result]
        # Networks that missed the latest rows give way to those that saw them.
        if not (networks and self._data.folds.in_time):
            networks += [model.network for model in models]
        link = self._data.task.transforms[config.transform].link
        return Candidate(
            config.name,
            HeldOutOutputs(link, np.concatenate([model.outputs for model in models[:n_folds]])),
            networks,
            [model.training_losses for model in models],
            [model.held_out_losses for model in models],
        )

    def _configs(self) -> list[MemberConfig]:
        """Return the contenders that can be judged."""
        return list(filter(self._fold_models, self._contenders))

    def _fold_models(self, config: MemberConfig) -> list[FoldModel]:
        """Return the configuration's results, up to the first fold that has none."""
        finished = takewhile(lambda member: member.result, self._by_fold[config])
        return [member.result for member in finished if member.result]

    def _missing_runs(self, configs: Sequence[MemberConfig], n_folds: int) -> list[MemberRun]:
        """Return the runs that these configurations still lack, fold by fold."""
        runs = []
        for number, config in product(range(n_folds), configs):
            if number == len(self._by_fold[config]):
                runs.append(self._new_run(config, partial(self._data.folds.split, number)))
                self._by_fold[config].append(runs[-1])
        return runs

    def _new_run(
        self, config: MemberConfig, split: Callable[[], Split], n_rounds: int = N_ROUNDS
    ) -> MemberRun:
        data, seed = self._data, int(self._rng.integers(2**32))
        transform = data.task.transforms[config.transform]
        spec = RunSpec(config, data.layout, transform, seed, n_rounds, self._resources.device)
        return MemberRun(spec, self._samples(transform), split, data.relevance)

    def _try_larger_network(self) -> list[MemberRun]:
        """Do so if the best member was still learning, and more than a sum of effects."""
        if not self._plan.growth:
            return []
        validation, predictions = self._calibrated()
        losses = dict(zip(self._configs(), map(validation.loss, predictions), strict=True))
        best = min(losses, key=losses.__getitem__)
        additive = min((loss for c, loss in losses.items() if not c.hidden), default=math.inf)
        was_learning = self._best_round(best) >= portfolio.LATE_SHARE * N_ROUNDS
        if losses[best] >= portfolio.CLEAR_GAIN * additive or not was_learning:
            return []
        larger = enlarged(best, self._data.layout, self._data.task, self._plan.growth)
        self._contenders.append(larger)
        return self._missing_runs([larger], self._plan.n_screening_folds)

    def _remaining_folds(self) -> list[MemberRun]:
        configs, weights = self._configs(), self._blend_weights()
        order = np.argsort(-weights, kind="stable")[: self._plan.n_finalists]
        self._contenders = [configs[place] for place in order if weights[place]]
        return self._missing_runs(self._contenders, self._plan.n_folds)

    def _refit(self) -> list[MemberRun]:
        """Share the networks out as the blend would, each stopping where its folds did best."""
        if not (self._plan.n_refits and (configs := self._configs())):
            return []
        weights, rows, runs = self._blend_weights(), self._data.folds.rows, []
        for _ in range(self._plan.n_refits):
            have = np.array([len(self._refits[config]) for config in configs])
            config = configs[np.argmax(weights / (have + 0.5))]
            n_rounds = self._best_round(config) + 1
            runs.append(self._new_run(config, lambda: Split(rows, rows[:0]), n_rounds))
            self._refits[config].append(runs[-1])
        return runs

    def _best_round(self, config: MemberConfig) -> int:
        losses = [model.held_out_losses for model in self._fold_models(config)]
        return int(np.argmin(np.mean(losses, axis=0)))

    def _calibrated(self) -> tuple[ValidationSet, list[Array]]:
        if not (candidates := self.candidates()):
            raise DivergenceError("Every network diverged. Check the weights and the target.")
        validation = self.validation()
        return validation, [validation.calibrated(each.held_out) for each in candidates]

    def _blend_weights(self) -> Array:
        validation, predictions = self._calibrated()
        return validation.blend_weights(predictions)

    def _train(self, runs: list[MemberRun], deadline: float, done: float) -> None:
        """`done` is about the share of the whole search that is over once these runs are."""
        resources, before, self._done = self._resources, self._done, done

        def report() -> None:
            if resources.on_progress:
                resources.on_progress(before + (done - before) * fmean(each.done for each in runs))

        if runs and has_cluster():
            self.ending = run_remotely(runs, deadline, report, must_end=not self._configs())
        elif runs:
            threads_each = max(thread_count(resources.n_jobs) // len(runs), 1)
            self.ending = run(
                [member.work(threads_each) for member in runs],
                n_jobs=resources.n_jobs,
                together=resources.device != "cpu",
                time_limit=deadline - time.monotonic(),
                on_progress=report,
            )
