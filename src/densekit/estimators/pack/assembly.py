"""Turns a race's networks into a record's members, with an honest account of their score."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from densekit.estimators.pack.blending import Entry, Jury, blend
from densekit.estimators.pack.designs import Design
from densekit.estimators.pack.goals import rescaled
from densekit.estimators.pack.intervals import describe_errors
from densekit.estimators.pack.problem import Problem, digest
from densekit.estimators.pack.race import Course, Race
from densekit.estimators.pack.trials import Trial
from densekit.spec.architecture import Array
from densekit.spec.record import Member, Quantities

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


class Assembly(NamedTuple):
    members: tuple[Member, ...]
    details: dict[str, Any]
    held_out: HeldOut


def assemble(race: Race, problem: Problem) -> Assembly:
    course, designs = race.course, race.ranked()
    jury, entries, held = race.results(designs)
    constant = _constant(course)
    bias = constant.network.parameters["layer0.bias"]
    guess = Entry(constant.link, np.tile(bias, (len(jury.values), 1))).predictions()

    # Each design is calibrated alone. A mean of several is less sure, so the blend is too.
    factors = np.array([jury.sharpness(entry.predictions) for entry in entries])

    def predictions(common: float) -> list[Array]:
        return [*(e.predictions(common * f) for e, f in zip(entries, factors, strict=True)), guess]

    shares = jury.shares(predictions(1))
    common = jury.sharpness(lambda common: blend(predictions(common), shares))
    calibrated = predictions(common)

    def members(teams: Sequence[Sequence[Trial]]) -> tuple[Member, ...]:
        found = [
            Member(rescaled(trial.network, common * factor), trial.head.link, share / len(team))
            for share, factor, team in zip(shares.tolist(), factors, teams, strict=False)
            for trial in team
            if share and trial.network
        ]
        return (*found, replace(constant, weight=float(shares[-1]))) if shares[-1] else (*found,)

    teams = [_team(race, design) for design in designs]
    outputs = jury.fair_blend(calibrated)
    details = _account(course, jury, outputs, guess)
    details["designs"] = [
        {"name": design.name, "share": share, "networks": len(team), "score": jury.score(own)}
        | _curves(race.finished(design))
        for design, share, team, own in zip(
            designs, shares.tolist(), teams, calibrated, strict=False
        )
    ]
    table = problem.given_columns or problem.columns
    first = len(problem.weights) - len(table)
    panels = [
        Panel(rows - first, members([[race.trials[design][number]] for design in designs]))
        for number, rows in enumerate(held)
    ]
    mark = digest(table, problem.target.values[first:])
    return Assembly(
        members(teams), details, HeldOut(panels, outputs, problem.weights[first:], mark)
    )


def _account(course: Course, jury: Jury, outputs: Array, guess: Array) -> dict[str, Any]:
    details: dict[str, Any] = {
        "validation": {
            "metric": course.goal.metric,
            "score": jury.score(outputs),
            "constant": jury.score(guess),
            "method": course.folds.method,
            "rows": len(outputs),
        }
    }
    if isinstance(target := course.goal.target, Quantities):
        predictions, targets = (target.centre + target.scale * v for v in (outputs, jury.values))
        details["errors"] = describe_errors(predictions, targets, jury.weights)
    return details


def _constant(course: Course) -> Member:
    head = course.goal.heads["plain"]
    network = _CONSTANT.network(course.layout, head, np.random.default_rng(0))
    return Member(head.finished(rescaled(network, 0.0, head.start)), head.link)


def _team(race: Race, design: Design) -> list[Trial]:
    """Networks that missed the latest rows give way to those that saw them."""
    refits = [trial for trial in race.refits[design] if trial.network is not None]
    if refits and race.course.folds.in_time:
        return refits
    return [*race.finished(design), *refits]


def _curves(trials: Iterable[Trial]) -> dict[str, list[float]]:
    """The mean loss in each round, on the training rows and on those held out."""
    curves = [(trial.training_losses[: len(trial.losses)], trial.losses) for trial in trials]
    training, held = np.mean(curves, axis=0).tolist()
    return {"training_losses": training, "held_out_losses": held}
