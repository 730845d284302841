"""The blend of a search's candidates, by their outputs for held-out rows: the student's teacher.

The weights are those of stacking (Breiman, 1996) under a Dirichlet prior. Probabilities are
calibrated by temperature scaling (Guo et al., 2017).
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize, minimize_scalar
from scipy.special import softmax

from densekit.engine.cpu.inference.runner import Runner
from densekit.fork_safe import cached_property
from densekit.formulas.losses import Link
from densekit.spec.architecture import Network
from densekit.spec.arrays import Array
from densekit.spec.details import MemberSummary
from densekit.spec.editing import rescaled
from densekit.spec.record import Member
from densekit.tabular.features.layout import InputLayout
from densekit.tabular.members.network import constant_network
from densekit.tabular.portfolio import Config
from densekit.tabular.problem.splits import Split, cross_fitting_folds
from densekit.tabular.problem.task import Classification, Task, linked
from densekit.training.blas import blas_threads

# In log-likelihood. With few rows, they keep the weights near even and the temperature near 1.
_DIRICHLET_PRIOR, _TEMPERATURE_PRIOR = 0.3, 10.0
_LEAST_BLEND_WEIGHT = 0.03  # Less is not worth the time that it adds to a prediction.
_BLEND_FOLDS = 4  # For cross fitting the weights and the temperatures.


class HeldOutOutputs(NamedTuple):
    """One member's raw outputs for the held-out rows, and the link that makes them predictions."""

    link: Link
    outputs: Array

    def predictions(self, inverse_temperature: float = 1.0) -> Array:
        return linked(self.link, inverse_temperature * self.outputs.astype(np.float64))

    def take(self, rows: Array) -> "HeldOutOutputs":
        return HeldOutOutputs(self.link, self.outputs[rows])


class Blend(NamedTuple):
    """A factor for each member's raw outputs, and a weight for its predictions."""

    inverse_temperatures: Array
    weights: Array

    def predictions(self, members: Sequence[HeldOutOutputs]) -> Array:
        parts = zip(members, self.inverse_temperatures, self.weights, strict=True)
        return np.asarray(sum(weight * own.predictions(t) for own, t, weight in parts if weight))


@dataclass(frozen=True, eq=False)
class ValidationSet:
    """Held-out targets, as `Task.values` gives them, and their weights, in random order."""

    task: Task
    values: Array
    weights: Array
    groups: Array | None = None
    class_factors: Array | None = None  # The class weights, which `weights` include.

    @property
    def sample_weights(self) -> Array:
        if self.class_factors is None:
            return self.weights
        factors = self.class_factors[self.values[:, 0]]
        return np.asarray(self.weights / np.where(factors > 0, factors, 1))

    def take(self, rows: Array) -> "ValidationSet":
        groups = None if self.groups is None else self.groups[rows]
        return replace(self, values=self.values[rows], weights=self.weights[rows], groups=groups)

    def split(self, held: Array) -> Split:
        """Hold out these rows in their turn."""
        return Split(np.delete(np.arange(len(self.values)), held), held, self.take(held).groups)

    def loss(self, predictions: Array) -> float:
        losses = self.task.row_losses(predictions, self.values)
        return float(np.average(losses, weights=self.weights))

    def score(self, predictions: Array) -> float:
        return self.task.score(predictions, self.values, self.weights)

    def blend_weights(self, predictions: Sequence[Array]) -> Array:
        """Return the weight of each of these predictions in their best blend."""
        if len(predictions) == 1:
            return np.ones(1)
        task, prior = self.task, _DIRICHLET_PRIOR
        statistics = np.array([task.statistic(each, self.values) for each in predictions])
        by_row = task.robust_weights(statistics, self.values, self.weights / self.weights.mean())

        def cost(logs: Array) -> tuple[float, Array]:
            weights = softmax(logs)
            statistic = np.tensordot(weights, statistics, 1)
            value = task.losses(statistic, self.values) @ by_row - prior * np.log(weights).sum()
            slopes = task.gradients(statistic, self.values) * by_row[:, None]
            pulls = weights * np.tensordot(statistics, slopes, 2) - prior
            return float(value), pulls - weights * pulls.sum()

        start, bounds = np.zeros(len(statistics)), [(-8, 8)] * len(statistics)
        # BLAS's idle threads would spin on every core, and its sums depend on their number.
        with blas_threads(1):
            weights: Array = softmax(minimize(cost, start, jac=True, bounds=bounds, tol=1e-6).x)
        weights[weights < _LEAST_BLEND_WEIGHT] = 0
        return weights / float(weights.sum())

    def blend(self, members: Sequence[HeldOutOutputs], n_fixed: int = 0) -> Blend:
        """Weigh the members, and calibrate all but the last `n_fixed` with one temperature."""
        weights = self.blend_weights([member.predictions() for member in members])
        is_free = np.arange(len(members)) < len(members) - n_fixed

        def cost(log: float) -> float:
            predictions = Blend(np.exp(log * is_free), weights).predictions(members)
            return len(self.values) * self.loss(predictions) + _TEMPERATURE_PRIOR * log**2

        log = 0.0
        if isinstance(self.task, Classification):
            log = minimize_scalar(cost, bounds=(-1, 1.2), options={"xatol": 0.02}).x
        return Blend(np.exp(log * is_free), weights)

    def cross_fitted(self, members: Sequence[HeldOutOutputs], n_fixed: int = 0) -> Array:
        """Return each row's prediction under a blend that was chosen without it."""
        predictions = np.mean([member.predictions() for member in members], axis=0)
        folds = cross_fitting_folds(len(self.values), _BLEND_FOLDS, self.groups, interleaved=True)
        for others, held, _ in map(self.split, folds) if len(folds) > 1 else ():
            blend = self.take(others).blend([member.take(others) for member in members], n_fixed)
            predictions[held] = blend.predictions([member.take(held) for member in members])
        return np.asarray(predictions)


Model = Network | Callable[[Array], Array]


class Candidate(NamedTuple):
    """One configuration's finished models, their held-out outputs and their losses by round."""

    config: Config
    held_out: HeldOutOutputs
    models: Sequence[Model]
    by_fold: Sequence[Model]  # Those that gave the held-out outputs, in their order.
    training_losses: Sequence[list[float]]  # For each network that was validated.
    held_out_losses: Sequence[list[float]]


class Ensemble:
    """The best blend of the candidates. `outputs` are its cross-fitted held-out predictions."""

    def __init__(
        self,
        layout: InputLayout,
        validation: ValidationSet,
        candidates: Sequence[Candidate],
        include_constant: bool = True,
    ) -> None:
        self.layout, self.validation, self._candidates = layout, validation, candidates
        self._include_constant = include_constant
        plain = validation.task.transforms["plain"]
        self._constant = constant_network(layout, plain)
        guess = plain.outputs_at().astype(np.float32)
        guesses = HeldOutOutputs(plain.link, np.tile(guess, (len(validation.values), 1)))
        self.constant_outputs = guesses.predictions()
        fixed = [guesses] if include_constant or not candidates else []
        self._held_out = [*(candidate.held_out for candidate in candidates), *fixed]
        self._blend = validation.blend(self._held_out, len(fixed))
        self.outputs = validation.cross_fitted(self._held_out, len(fixed))

    def _parts(self, fold: int | None) -> Iterator[tuple[Any, Link, float, float]]:
        """Yield each model that the blend uses, with its link, inverse temperature and weight."""
        groups = [c.models if fold is None else [c.by_fold[fold]] for c in self._candidates]
        groups.append([self._constant])
        parts = zip(groups, self._held_out, *self._blend, strict=False)
        for group, held_out, factor, weight in parts:
            for model in group if weight else ():
                yield model, held_out.link, float(factor), float(weight) / len(group)

    def members(self, fold: int | None = None) -> tuple[Member, ...]:
        """Return the blend's networks. They are all of it only if it is `of_networks`."""
        return tuple(
            Member(rescaled(model, factor), link, weight)
            for model, link, factor, weight in self._parts(fold)
            if isinstance(model, Network)
        )

    @cached_property
    def of_networks(self) -> "Ensemble":
        """The best blend without trees, which is one that a model can hold."""
        kept = [each for each in self._candidates if isinstance(each.models[0], Network)]
        if len(kept) == len(self._candidates):
            return self
        return Ensemble(self.layout, self.validation, kept, self._include_constant)

    def teacher(self, n_jobs: int | None, fold: int | None = None) -> Callable[[Array], Array]:
        """Return a function from encoded rows to the blend's outputs, or to those of one fold's."""
        members = self.members(fold)
        runner = Runner(members, np.dtype(np.float32), frozen=True) if members else None
        forests = [part for part in self._parts(fold) if not isinstance(part[0], Network)]

        def outputs(inputs: Array) -> Array:
            parts = [weight * linked(link, t * own(inputs)) for own, link, t, weight in forests]
            return np.asarray(sum(parts, runner(inputs, n_jobs) if runner else 0))

        return outputs

    @property
    def is_constant(self) -> bool:
        return not self._blend.weights[: len(self._candidates)].any()

    @property
    def reads_interactions(self) -> bool:
        pairs = zip(self._candidates, self._blend.weights, strict=False)
        return any(weight and candidate.config.interactions for candidate, weight in pairs)

    def summaries(self) -> tuple[MemberSummary, ...]:
        return tuple(map(self._summary, self._candidates, *self._blend))

    def _summary(self, candidate: Candidate, factor: float, weight: float) -> MemberSummary:
        training, held = map(_mean_curve, (candidate.training_losses, candidate.held_out_losses))
        score = self.validation.score(candidate.held_out.predictions(factor))
        name, count = candidate.config.name, len(candidate.models)
        return MemberSummary(name, float(weight), count, score, training[: len(held)], held)


def _mean_curve(curves: Sequence[list[float]]) -> tuple[float, ...]:
    """Average the losses of each round that all the folds reached."""
    return tuple(map(float, np.mean(list(zip(*curves, strict=False)) or np.empty((0, 1)), axis=1)))
