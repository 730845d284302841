"""The blend of a search's candidates, which is the student's teacher."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from densekit.engine.cpu.inference.runner import Runner
from densekit.formulas.losses import Link
from densekit.spec.architecture import Network
from densekit.spec.arrays import Array
from densekit.spec.details import MemberSummary
from densekit.spec.editing import rescaled
from densekit.spec.record import Member
from densekit.tabular.features.layout import InputLayout
from densekit.tabular.members.network import constant_network
from densekit.tabular.portfolio import Config
from densekit.tabular.problem.transforms import linked
from densekit.tabular.search.blending import HeldOutOutputs, ValidationSet


class Candidate(NamedTuple):
    """One configuration's finished models, their held-out outputs and their losses by round."""

    config: Config
    held_out: HeldOutOutputs
    models: Sequence[Network | Callable[[Array], Array]]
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
        guess = plain.guess.astype(np.float32)
        guesses = HeldOutOutputs(plain.link, np.tile(guess, (len(validation.values), 1)))
        self.constant_outputs = guesses.predictions()
        fixed = [guesses] if include_constant or not candidates else []
        self._held_out = [*(candidate.held_out for candidate in candidates), *fixed]
        self._blend = validation.blend(self._held_out, len(fixed))
        self.outputs = validation.cross_fitted(self._held_out, len(fixed))

    def _parts(self) -> Iterator[tuple[Any, Link, float, float]]:
        """Yield each model that the blend uses, with its link, inverse temperature and weight."""
        groups = [*(each.models for each in self._candidates), [self._constant]]
        parts = zip(groups, self._held_out, *self._blend, strict=False)
        for group, held_out, factor, weight in parts:
            for model in group if weight else ():
                yield model, held_out.link, float(factor), float(weight) / len(group)

    def members(self) -> tuple[Member, ...]:
        """Return the blend's networks. They are all of it only if it is `of_networks`."""
        return tuple(
            Member(rescaled(model, factor), link, weight)
            for model, link, factor, weight in self._parts()
            if isinstance(model, Network)
        )

    @cached_property
    def of_networks(self) -> "Ensemble":
        """The best blend without trees, which is one that a model can hold."""
        kept = [each for each in self._candidates if isinstance(each.models[0], Network)]
        if len(kept) == len(self._candidates):
            return self
        return Ensemble(self.layout, self.validation, kept, self._include_constant)

    def teacher(self, n_jobs: int | None) -> Callable[[Array], Array]:
        """Return a function from encoded rows to the blend's outputs."""
        members = self.members()
        runner = Runner(members, np.dtype(np.float32), frozen=True) if members else None
        forests = [part for part in self._parts() if not isinstance(part[0], Network)]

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
