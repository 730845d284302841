"""Turns a race's networks into a record's members, with an honest account of their score."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from densekit.estimators.pack.blending import Entry
from densekit.estimators.pack.designs import Design
from densekit.estimators.pack.goals import linked, rescaled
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

    rows: Array
    outputs: Array
    weights: Array  # For every row of the table.
    panels: list[Panel]
    digest: str  # Of the table.


class Assembly(NamedTuple):
    members: tuple[Member, ...]
    details: dict[str, Any]
    held_out: HeldOut


def assemble(race: Race, problem: Problem) -> Assembly:
    course, goal = race.course, race.course.goal
    designs = race.ranked()
    jury, entries, rows = race.results(designs)
    constant = _constant(course)
    guess = np.tile(constant.network.parameters["layer0.bias"], (len(rows), 1))
    entries.append(Entry(constant.link, guess))
    *shares, rest = all_shares = jury.shares(entries)
    sharpness = jury.sharpness(entries[:-1], all_shares[:-1] / (1 - rest)) if rest < 0.5 else 1.0
    entries[:-1] = [Entry(link, sharpness * outputs) for link, outputs in entries[:-1]]
    *shares, rest = jury.shares(entries)

    def blend(teams: Iterable[list[Trial]]) -> tuple[Member, ...]:
        members = [
            Member(rescaled(trial.network, sharpness), trial.head.link, float(share / len(team)))
            for share, team in zip(shares, teams, strict=True)
            for trial in team
            if share and trial.network
        ]
        return (*members, *[Member(constant.network, constant.link, float(rest))][: int(rest > 0)])

    table = problem.given_columns or problem.columns
    first = len(problem.weights) - len(table)
    teams = [_team(race, design) for design in designs]
    panels = [
        Panel(
            course.folds.split(numbers[0]).held - first,
            blend([race.trials[design][n] for n in numbers] for design in designs),
        )
        for numbers in race.panels(designs)
    ]
    outputs = jury.fair_outputs(entries, 1.0)
    details: dict[str, Any] = {
        "validation": {
            "metric": goal.metric,
            "score": goal.score(outputs, jury.values, jury.weights),
            "constant": goal.score(linked(constant.link, guess), jury.values, jury.weights),
            "method": course.folds.method,
            "rows": len(rows),
        },
        "designs": [
            {
                "name": design.name,
                "share": float(share),
                "networks": len(team),
                "score": goal.score(linked(*entry), jury.values, jury.weights),
                **_curves(race.finished(design).values()),
            }
            for design, share, team, entry in zip(designs, shares, teams, entries, strict=False)
        ],
    }
    if isinstance(target := goal.target, Quantities):
        predictions, targets = (target.centre + target.scale * v for v in (outputs, jury.values))
        details["errors"] = describe_errors(predictions, targets, jury.weights)
    mark = digest(table, problem.target.values[first:])
    held_out = HeldOut(rows - first, outputs, problem.weights[first:], panels, mark)
    return Assembly(blend(teams), details, held_out)


def _constant(course: Course) -> Member:
    head = course.goal.heads["plain"]
    network = _CONSTANT.network(course.layout, head, np.random.default_rng(0))
    return Member(head.finished(rescaled(network, 0.0, head.start)), head.link)


def _team(race: Race, design: Design) -> list[Trial]:
    """Networks that missed the latest rows give way to those that saw them."""
    refits = [trial for trial in race.refits[design] if trial.network is not None]
    if refits and race.course.folds.in_time:
        return refits
    return [*race.finished(design).values(), *refits]


def _curves(trials: Iterable[Trial]) -> dict[str, list[float]]:
    """The mean loss in each round, on the training rows and on those held out."""
    curves = [(trial.training_losses[: len(trial.losses)], trial.losses) for trial in trials]
    training, held = np.mean(curves, axis=0).tolist()
    return {"training_losses": training, "held_out_losses": held}
