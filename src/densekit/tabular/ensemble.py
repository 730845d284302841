"""The finish that both searches share: blend the networks, score them, and make the record."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from densekit.messages import Notice
from densekit.spec.architecture import Network
from densekit.spec.arrays import Array
from densekit.spec.details import MemberSummary, TabularDetails, Validation
from densekit.spec.record import Classes, Member, Quantities, Record
from densekit.spec.schema import Schema
from densekit.tabular.blending import HeldOutOutputs, ValidationSet
from densekit.tabular.conformal import describe_errors
from densekit.tabular.features import InputLayout
from densekit.tabular.member import initial_network
from densekit.tabular.portfolio import MemberConfig
from densekit.tabular.task import TargetTransform, rescaled
from densekit.training.driver import Ending

# One bias and no weights: the member that a table with nothing to learn is left with.
_CONSTANT = MemberConfig("constant", hidden=(), level_size=1)


class Candidate(NamedTuple):
    """One configuration's finished networks, their held-out outputs and their losses by round."""

    name: str
    held_out: HeldOutOutputs
    networks: Sequence[Network]
    training_losses: Sequence[list[float]]  # For each network that was validated.
    held_out_losses: Sequence[list[float]]


class FoldEnsemble(NamedTuple):
    """Rows of the training table, and a blend of the networks that were not trained on them."""

    rows: Array
    members: tuple[Member, ...]


@dataclass(frozen=True, eq=False)
class HeldOut:
    """What a report on the training table needs. It is never saved."""

    folds: list[FoldEnsemble]
    outputs: Array  # For the folds' rows, in turn.
    weights: Array  # For every row of the table.
    digest: str  # Of the table.


class FitResult(NamedTuple):
    """What a tabular fit returns, however it ran. The record holds the notices' texts."""

    record: Record
    ending: Ending
    notices: tuple[Notice, ...] = ()
    held_out: HeldOut | None = None


class Ensemble:
    """The best blend of the candidates. `outputs` are its cross-fitted held-out predictions."""

    def __init__(
        self,
        layout: InputLayout,
        validation: ValidationSet,
        candidates: Sequence[Candidate],
        include_constant: bool = True,
    ) -> None:
        self._layout, self._validation, self._candidates = layout, validation, candidates
        plain = validation.task.transforms["plain"]
        self._constant = _constant_network(layout, plain)
        bias = self._constant.parameters["layer0.bias"]
        self._guess = HeldOutOutputs(plain.link, np.tile(bias, (len(validation.values), 1)))
        fixed = [self._guess] if include_constant or not candidates else []
        self._held_out = [*(candidate.held_out for candidate in candidates), *fixed]
        self._blend = validation.blend(self._held_out, len(fixed))
        self.outputs = validation.cross_fitted(self._held_out, len(fixed))

    def members(self, networks: Iterable[Sequence[Network]] | None = None) -> tuple[Member, ...]:
        """Blend the candidates' networks, or these others for each candidate."""
        groups = [*(networks or (each.networks for each in self._candidates)), [self._constant]]
        return tuple(
            Member(rescaled(network, factor), held_out.link, float(weight) / len(group))
            for group, held_out, factor, weight in zip(
                groups, self._held_out, *self._blend, strict=False
            )
            for network in group
            if weight
        )

    def record(self, schema: Schema, method: str) -> Record:
        """`method` says how the validation rows were chosen."""
        validation, target = self._validation, self._validation.task.target
        scores = validation.score(self.outputs), validation.score(self._guess.predictions())
        errors = []
        if isinstance(target, Quantities):
            predicted, truth = (
                target.centre + target.scale * v for v in (self.outputs, validation.values)
            )
            errors = describe_errors(predicted, truth, validation.weights)
        details = TabularDetails(
            Validation(validation.task.metric, *scores, method, len(self.outputs)),
            tuple(errors),
            tuple(map(self._summary, self._candidates, *self._blend)),
        )
        kind = "TabularClassifier" if isinstance(target, Classes) else "TabularRegressor"
        return Record(kind, self.members(), target, schema, self._layout.features, details)

    def _summary(self, candidate: Candidate, factor: float, weight: float) -> MemberSummary:
        pairs = zip(candidate.training_losses, candidate.held_out_losses, strict=True)
        training, held = np.mean([(own[: len(other)], other) for own, other in pairs], 0).tolist()
        score = self._validation.score(candidate.held_out.predictions(factor))
        count = len(candidate.networks)
        return MemberSummary(
            candidate.name, float(weight), count, score, tuple(training), tuple(held)
        )


def _constant_network(layout: InputLayout, transform: TargetTransform) -> Network:
    network = initial_network(_CONSTANT, layout, transform, np.random.default_rng(0))
    return transform.finished(rescaled(network, 0.0, transform.start))
