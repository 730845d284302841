"""Folds: of a table for cross-validation, and of its held-out rows for cross fitting."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from densekit.errors import InputError
from densekit.spec.arrays import Array
from densekit.tabular.problem.problem import Problem

_ENOUGH_HELD, _MOST_FOLDS = 3_000, 20  # A fold need be no larger, so a long table has more of them.
_FEWEST_HELD, _MOST_HELD = 100, 100_000  # Of one fold's rows, to be predicted and scored.
_MOST_HELD_OUTPUTS = 500_000  # Those rows times the classes.
_N_ORIGINS, ORIGIN_SHARE = 3, 0.1  # Rolling origins, and the share of the rows that each forecasts.
IN_TIME = "on the latest rows, by networks trained on earlier ones"
# Where nearly all the targets are the same, a score is as noisy as if there were this many rows for
# each of the other cases.
ROWS_PER_CASE = 15


class Split(NamedTuple):
    """Positions of rows. Validation rows that the user gave follow the table's own."""

    training: Array
    held: Array
    groups: Array | None = None  # Those of the held-out rows.

    def halves(self) -> list[Array]:
        """Return positions in `held`. A choice made on one half is scored on the other."""
        return cross_fitting_folds(len(self.held), 2, self.groups)


@dataclass(frozen=True, eq=False)
class Folds:
    """The rows to learn from, dealt into folds for cross-validation."""

    rows: Array  # Those to learn from, in random order.
    numbers: Array  # Each one's fold.
    method: str  # For the user, after "measured".
    given: Array | None = None  # Validation rows, which every split holds out instead of a fold.
    in_time: bool = False  # Fold 0 has the latest rows, and each split trains on earlier folds.
    most_held: int = _MOST_HELD  # Of a fold's rows, to be predicted and scored.
    groups: Array | None = None  # For every row of the problem.
    worth: float = 1.0  # What a row is worth to a score: less than 1 if the cases are few.

    @property
    def n_distinct(self) -> int:
        """How many different splits there are."""
        if self.in_time:
            return min(int(self.numbers.max()), _N_ORIGINS)
        return 1 if self.given is not None else int(self.numbers.max()) + 1

    def is_training(self, number: int) -> Array:
        if self.in_time:
            return self.numbers > number
        return np.asarray((self.numbers != number) | (self.given is not None))

    def split(self, number: int) -> Split:
        if self.given is not None:
            return Split(self.rows, self.given)
        held = self.rows[self.numbers == number][: self.most_held]
        return Split(self.rows[self.is_training(number)], held, self.groups_of(held))

    def groups_of(self, rows: Array) -> Array | None:
        return None if self.groups is None else self.groups[rows]


def choose_folds(problem: Problem, least: int, rng: np.random.Generator) -> Folds:
    """Deal the rows into at least so many folds, or more if the table is long."""
    folds, most = _folds(problem, least, rng), most_held(problem.target.labels)
    return replace(folds, most_held=most, groups=problem.groups, worth=_worth(problem))


def _folds(problem: Problem, least: int, rng: np.random.Generator) -> Folds:
    rows = rng.permutation(problem.rows)
    count = min(_n_folds(len(rows) * _worth(problem), least), len(rows))
    if problem.given is not None:
        numbers = np.arange(len(rows)) % count
        return Folds(rows, numbers, "on the validation rows", rng.permutation(problem.given))
    if problem.time is not None:
        return rolling_origins(problem, rows)
    if problem.groups is not None:
        if (codes := group_codes(problem.groups[rows])) is None:
            raise InputError("All the rows are in one group. Give two or more groups, or none.")
        numbers = group_folds(codes, count, rng)
        return Folds(rows, numbers, "by cross-validation, with each group kept in one fold")
    targets = problem.target.values[rows].reshape(len(rows), -1)[:, 0]
    # Dealing the rows out in the target's order gives every fold its share of rare targets.
    numbers = np.empty(len(rows), np.int64)
    hands = rng.permuted(np.tile(np.arange(count), (-(-len(rows) // count), 1)), axis=1)
    numbers[np.argsort(targets, kind="stable")] = hands.ravel()[: len(rows)]
    return Folds(rows, numbers, "by cross-validation")


def rolling_origins(problem: Problem, rows: Array) -> Folds:
    """Rows of one moment stay together, and so do a group's, which count as of its first moment."""
    assert problem.time is not None
    method, time, groups = IN_TIME, problem.time[rows], problem.groups
    count = _n_folds(len(rows) * _worth(problem), round(1 / ORIGIN_SHARE))
    if groups is not None:
        first = np.full(groups.max() + 1, np.inf)
        np.minimum.at(first, groups[rows], time)
        time = first[groups[rows]]
        method = "on the groups that began latest, by networks trained on the others"
    later = len(time) - np.searchsorted(np.sort(time), time, side="right")
    if not later.any():
        raise InputError(
            "Every row has the same time, so none is later. Leave the time out."
            if groups is None
            else "Every group begins at the same time, so no group is newer than the others. To "
            "predict later rows of these groups, leave out --group (groups= in Python). A forecast "
            "takes the columns that tell its series apart as --key (keys=)."
        )
    numbers = np.minimum(later * count // len(time), count - 1)
    numbers[later == later.max()] = count - 1
    return Folds(rows, np.unique(numbers, return_inverse=True)[1], method, in_time=True)


def _worth(problem: Problem) -> float:
    """The cases are the rows that lack a target which most share, such as "no" or zero.

    A target with gaps also makes a row worth less.
    """
    targets = problem.target.values[problem.rows].reshape(len(problem.rows), -1)
    share = (targets != np.median(targets, axis=0)).any(axis=1).mean()
    return float(min(ROWS_PER_CASE * share, *(~np.isnan(targets)).mean(axis=0))) or 1.0


def most_held(labels: Array | None) -> int:
    """With thousands of classes, the outputs for a whole fold would take long to calibrate."""
    rows = _MOST_HELD_OUTPUTS // (1 if labels is None else len(labels))
    return int(np.clip(rows, _FEWEST_HELD, _MOST_HELD))


def _n_folds(n_rows: float, least: int) -> int:
    return int(np.clip(n_rows // _ENOUGH_HELD, least, _MOST_FOLDS))


def group_codes(groups: Array | None) -> Array | None:
    """Number the groups from 0. Return None unless there are two or more to set apart."""
    if groups is None:
        return None
    distinct, codes = np.unique(groups, return_inverse=True)
    return codes if len(distinct) > 1 else None


def group_folds(codes: Array, count: int, rng: np.random.Generator) -> Array:
    """Return each row's fold. Dealing groups largest first, forth and back, keeps folds even."""
    sizes = np.bincount(codes)
    order = np.lexsort((rng.random(len(sizes)), -sizes))
    turn = np.arange(len(sizes)) % (2 * count)
    folds = np.empty(len(sizes), np.int64)
    folds[order] = np.minimum(turn, 2 * count - 1 - turn)
    return folds[codes]


def cross_fitting_folds(
    n_rows: int, count: int, groups: Array | None, *, interleaved: bool = False
) -> list[Array]:
    """Return the positions in each of up to `count` folds of rows that are in random order."""
    every = np.arange(n_rows)
    if (codes := group_codes(groups)) is not None:
        numbers = group_folds(codes, count, np.random.default_rng(0))
        folds = [every[numbers == fold] for fold in range(count)]
    elif interleaved:
        folds = [every[fold::count] for fold in range(count)]
    else:
        folds = np.array_split(every, count)
    return [rows for rows in folds if len(rows)]


def in_row_order(folds: list[Array], values: list[Array]) -> Array:
    """Join values that were worked out for each of these folds."""
    joined = np.concatenate(values)
    return joined[np.argsort(np.concatenate(folds), kind="stable")] if folds else joined
