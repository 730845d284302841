"""Turns a race's networks into a record's members, with an honest account of their score."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from densekit.spec.architecture import Network
from densekit.spec.arrays import Array
from densekit.spec.details import MemberSummary, TabularDetails, Validation
from densekit.spec.record import Member, Quantities
from densekit.tabular.blending import Entry, Jury, blend
from densekit.tabular.designs import Design
from densekit.tabular.features import Layout
from densekit.tabular.goals import Head, rescaled
from densekit.tabular.intervals import describe_errors
from densekit.tabular.problem import Problem, digest
from densekit.tabular.race import Race
from densekit.tabular.trials import Trial

Curves = tuple[tuple[float, ...], tuple[float, ...]]
# One bias and no weights: the member that a table with nothing to learn is left with.
_CONSTANT = Design("constant", hidden=(), level_size=1)


class Panel(NamedTuple):
    """Rows of the training table, and a blend of the networks that were not trained on them."""

    rows: Array
    members: tuple[Member, ...]


@dataclass(frozen=True, eq=False)
class HeldOut:
    """What a report on the training table needs. It is never saved."""

    panels: list[Panel]
    outputs: Array  # For the panels' rows, in turn.
    weights: Array  # For every row of the table.
    digest: str  # Of the table.


class Team(NamedTuple):
    """One design's finished networks, its raw outputs for a jury's rows, and its `curves`."""

    design: Design
    head: Head
    outputs: Array
    networks: Sequence[Network]
    curves: Curves


class Verdict:
    """The teams' shares and sharpness, the blend's honest `outputs`, and a record's `details`."""

    def __init__(
        self, layout: Layout, jury: Jury, method: str, teams: Sequence[Team], hedged: bool = True
    ) -> None:
        """If `hedged`, the constant guess may have a share too."""
        self._teams, self._constant = teams, _constant(layout, jury.goal.heads["plain"])
        bias = self._constant.network.parameters["layer0.bias"]
        guess = Entry(self._constant.link, np.tile(bias, (len(jury.values), 1))).predictions()
        hedge = [guess] if hedged or not teams else []
        entries = [Entry(team.head.link, team.outputs) for team in teams]

        def predictions(factors: Array) -> list[Array]:
            return [*map(Entry.predictions, entries, factors), *hedge]

        # Each design is calibrated alone, and then the blend, since a mean of several is less sure.
        own = np.array([jury.sharpness(entry.predictions) for entry in entries])
        shares = jury.shares(predictions(own))
        self._factors = own * jury.sharpness(lambda more: blend(predictions(own * more), shares))
        self._shares, self._rest = shares[: len(teams)].tolist(), float(shares[len(teams) :].sum())
        calibrated = predictions(self._factors)
        self.outputs = jury.fair_blend(calibrated)
        summaries = tuple(
            MemberSummary(
                team.design.name, share, len(team.networks), jury.score(alone), *team.curves
            )
            for team, share, alone in zip(teams, self._shares, calibrated, strict=False)
        )
        self.details = replace(_account(jury, method, self.outputs, guess), members=summaries)

    def members(self, networks: Iterable[Sequence[Network]] | None = None) -> tuple[Member, ...]:
        """Blend the teams' networks, or these others for each team."""
        networks = networks or [team.networks for team in self._teams]
        members = [
            Member(rescaled(network, factor), team.head.link, share / len(own))
            for team, own, share, factor in zip(
                self._teams, networks, self._shares, self._factors, strict=True
            )
            for network in own
        ]
        members.append(replace(self._constant, weight=self._rest))
        return tuple(member for member in members if member.weight)


def assemble(race: Race, problem: Problem) -> tuple[Verdict, HeldOut]:
    course, designs = race.course, race.ranked()
    jury, entries, held = race.results(designs)
    teams = [_team(race, d, entry.outputs) for d, entry in zip(designs, entries, strict=True)]
    verdict = Verdict(
        course.layout, jury, course.folds.method, teams, hedged=not course.folds.in_time
    )
    verdict.details = replace(verdict.details, notices=tuple(problem.notices))
    table = problem.given_columns or problem.columns
    first = len(problem.weights) - len(table)
    panels = [
        Panel(rows - first, verdict.members([_networks([race.trials[d][number]]) for d in designs]))
        for number, rows in enumerate(held)
    ]
    mark = digest(table, problem.target.values[first:])
    return verdict, HeldOut(panels, verdict.outputs, problem.weights[first:], mark)


def curves(training: Sequence[list[float]], held: Sequence[list[float]]) -> Curves:
    """Average several networks' losses in each round, on training rows and on those held out."""
    pairs = [(own[: len(other)], other) for own, other in zip(training, held, strict=True)]
    means = np.mean(pairs, axis=0).tolist()
    return tuple(means[0]), tuple(means[1])


def _team(race: Race, design: Design, outputs: Array) -> Team:
    trials, networks = race.finished(design), _networks(race.refits[design])
    # Networks that missed the latest rows give way to those that saw them.
    if not (networks and race.course.folds.in_time):
        networks += _networks(trials)
    losses = curves([trial.training_losses for trial in trials], [trial.losses for trial in trials])
    return Team(design, trials[0].head, outputs, networks, losses)


def _networks(trials: Iterable[Trial]) -> list[Network]:
    return [trial.network for trial in trials if trial.network]


def _account(jury: Jury, method: str, outputs: Array, guess: Array) -> TabularDetails:
    scores = jury.score(outputs), jury.score(guess)
    validation = Validation(jury.goal.metric, *scores, method, len(outputs))
    if not isinstance(target := jury.goal.target, Quantities):
        return TabularDetails(validation)
    predictions, targets = (target.centre + target.scale * v for v in (outputs, jury.values))
    return TabularDetails(validation, tuple(describe_errors(predictions, targets, jury.weights)))


def _constant(layout: Layout, head: Head) -> Member:
    network = _CONSTANT.network(layout, head, np.random.default_rng(0))
    return Member(head.finished(rescaled(network, 0.0, head.start)), head.link)
