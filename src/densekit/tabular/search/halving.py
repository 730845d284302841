"""The cross-validated search for a table in memory, a form of successive halving.

Every configuration trains on the screening folds. Those that a blend uses most train on the other
folds, and a few networks may then train on all the rows.
"""

import math
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import product, takewhile

import numpy as np

from densekit.errors import DivergenceError
from densekit.spec.arrays import Array
from densekit.tabular.members.extra_trees import ExtraTreesTraining
from densekit.tabular.members.plan import SearchPlan, enlarged, for_soap
from densekit.tabular.members.training import (
    NetworkTraining,
    TrainedModel,
    Training,
    train_anywhere,
)
from densekit.tabular.members.trees import TreeTraining
from densekit.tabular.options import Resources
from densekit.tabular.portfolio import N_ROUNDS, Config, ExtraTreesConfig, NetworkConfig, TreeConfig
from densekit.tabular.problem.splits import Split
from densekit.tabular.search.data import TrainingData
from densekit.tabular.search.ensemble import Candidate, HeldOutOutputs, ValidationSet
from densekit.training.driver import Ending

# A larger network is tried if the best has under this share of an additive model's loss,
_MOST_LOSS_SHARE = 0.85
_LATE_SHARE = 0.6  # and had its least loss after this share of its rounds.
# Up to so many rows times outputs, a narrow network under SOAP takes the larger one's place. It is
# cheaper, so any gain over the additive model is reason enough to try it.
_MOST_SOAP_TARGETS = 50_000
Trainings = list[Training[Config]]


class ModelSearch:
    """After `run`, `candidates` and `validation` are what an `Ensemble` is built from."""

    def __init__(
        self, data: TrainingData, plan: SearchPlan, resources: Resources, seed: int
    ) -> None:
        self.ending = Ending.FINISHED
        self._data, self._plan, self._resources = data, plan, resources
        self._by_fold: dict[Config, Trainings] = defaultdict(list)
        self._refits: dict[Config, Trainings] = defaultdict(list)
        self._contenders = list(plan.configs)
        self._samples = cache(data.samples)
        self._rng = np.random.default_rng(seed)
        self._done = 0.0

    def run(self) -> None:
        plan, in_time, deadline = self._plan, self._data.folds.in_time, self._resources.deadline
        # A forecast needs networks that have seen the latest rows, so time is kept for them.
        early = (time.monotonic() + deadline) / 2 if in_time else deadline
        try:
            self._train(self._missing(self._contenders, plan.n_screening_folds), early, 0.3)
            if self.ending is Ending.FINISHED and plan.portfolio.growth:
                self._train(self._try_larger_network(), early, 0.45)
            if self.ending is Ending.FINISHED:
                self._train(self._remaining_folds(), early, 0.75)
            if self.ending is Ending.FINISHED or (in_time and self.ending is Ending.OUT_OF_TIME):
                self._train(self._refit(), deadline, 1)
        except KeyboardInterrupt:
            self.ending = Ending.INTERRUPTED
        if not self._configs():  # With no whole network, part of one will do.
            firsts = (each for own in self._by_fold.values() for each in own[:1])
            furthest = max(firsts, key=lambda training: training.done, default=None)
            if isinstance(furthest, NetworkTraining):
                furthest.finish()

    def held_by_fold(self) -> list[Array]:
        """Return the held-out rows of each fold that every candidate has finished."""
        return [self._data.folds.split(n).held for n in range(self._n_folds())]

    def held_rows(self) -> Array:
        return np.concatenate(self.held_by_fold())

    def validation(self) -> ValidationSet:
        data, rows = self._data, self.held_rows()
        values, weights, groups = data.values[rows], data.weights[rows], data.folds.groups_of(rows)
        return ValidationSet(data.task, values, weights, groups, data.class_factors)

    def candidates(self) -> list[Candidate]:
        return list(map(self._candidate, self._configs()))

    def _candidate(self, config: Config) -> Candidate:
        models, outputs, *losses = zip(*self._fold_models(config), strict=True)
        refits = [each.result.model for each in self._refits[config] if each.result]
        # Models that missed the latest rows give way to those that saw them.
        kept = (refits or models[:1]) if self._data.folds.in_time else [*refits, *models]
        link = self._data.task.transforms[config.transform].link
        held_out = HeldOutOutputs(link, np.concatenate(outputs[: self._n_folds()]))
        return Candidate(config, held_out, kept, models, *losses)

    def _n_folds(self) -> int:
        return min((len(self._fold_models(config)) for config in self._configs()), default=1)

    def _configs(self) -> list[Config]:
        """Return the contenders that can be judged."""
        return list(filter(self._fold_models, self._contenders))

    def _fold_models(self, config: Config) -> list[TrainedModel]:
        """Return the configuration's results, up to the first fold that has none."""
        results = (training.result for training in self._by_fold[config])
        return list(filter(None, takewhile(bool, results)))

    def _missing(self, configs: Sequence[Config], n_folds: int) -> Trainings:
        """Return the trainings that these configurations still lack, fold by fold."""
        new = []
        for number, config in product(range(n_folds), configs):
            if number == len(self._by_fold[config]):
                new.append(self._new_training(config, number))
                self._by_fold[config].append(new[-1])
        return new

    def _new_training(
        self, config: Config, fold: int | None, n_rounds: int = N_ROUNDS
    ) -> Training[Config]:
        """With no fold, the model learns from all the rows."""
        data, seed = self._data, int(self._rng.integers(2**32))
        transform, rows = data.task.transforms[config.transform], data.folds.rows
        split = partial(Split, rows, rows[:0]) if fold is None else partial(data.folds.split, fold)
        layout, samples = data.layout, self._samples(transform)
        if config.interactions and data.offers:
            layout = replace(layout, offered=data.offers[fold or 0])
        if isinstance(config, TreeConfig):
            return TreeTraining(config, layout, transform, seed, samples, split)
        if isinstance(config, ExtraTreesConfig):
            return ExtraTreesTraining(config, layout, transform, seed, samples, split)
        relevance = data.relevance
        return NetworkTraining(config, layout, transform, seed, samples, split, relevance, n_rounds)

    def _try_larger_network(self) -> Trainings:
        """Do so if the best network was still learning, and more than a sum of effects."""
        networks = [each for each in self._configs() if isinstance(each, NetworkConfig)]
        predictions, validation = self._predictions(networks), self.validation()
        losses = dict(zip(networks, map(validation.loss, predictions), strict=True))
        best = min(losses, key=losses.__getitem__)
        additive = min((loss for c, loss in losses.items() if not c.hidden), default=math.inf)
        was_learning = self._best_round(best) >= _LATE_SHARE * N_ROUNDS
        data = self._data
        n_targets = len(data.folds.rows) * data.task.n_outputs
        soap = n_targets <= _MOST_SOAP_TARGETS and self._resources.device == "cpu"
        if losses[best] >= (1 if soap else _MOST_LOSS_SHARE) * additive or not was_learning:
            return []
        larger = enlarged(best, data.layout, data.task, self._plan.portfolio.growth)
        larger = for_soap(larger) if soap else larger
        self._contenders.append(larger)
        return self._missing([larger], self._plan.n_screening_folds)

    def _remaining_folds(self) -> Trainings:
        weights = self.validation().blend_weights(self._predictions(configs := self._configs()))
        order = np.argsort(-weights, kind="stable")[: self._plan.portfolio.n_finalists]
        self._contenders = [configs[place] for place in order if weights[place]]
        return self._missing(self._contenders, self._plan.n_folds)

    def _refit(self) -> Trainings:
        """Share the networks out as the blend would, each stopping where its folds did best."""
        configs = [each for each in self._configs() if isinstance(each, NetworkConfig)]
        if not (self._plan.n_refits and configs):
            return []
        weights, new = self.validation().blend_weights(self._predictions(configs)), []
        for _ in range(self._plan.n_refits):
            have = np.array([len(self._refits[config]) for config in configs])
            config = configs[np.argmax(weights / (have + 0.5))]
            n_rounds = self._best_round(config) + 1
            new.append(self._new_training(config, None, n_rounds))
            self._refits[config].append(new[-1])
        return new

    def _best_round(self, config: Config) -> int:
        losses = [model.held_out_losses for model in self._fold_models(config)]
        return round(float(np.median([np.argmin(each) for each in losses])))

    def _predictions(self, configs: Sequence[Config]) -> list[Array]:
        if not configs:
            raise DivergenceError("Every network diverged. Check the weights and the target.")
        return [self._candidate(config).held_out.predictions() for config in configs]

    def _train(self, trainings: Trainings, deadline: float, done: float) -> None:
        """`done` is about the share of the whole search that is over once these are."""
        resources = replace(self._resources.part(self._done, done), deadline=deadline)
        self._done = done
        if trainings:
            self.ending = train_anywhere(trainings, resources, must_end=not self._configs())
