"""A prepared table as a problem to learn: its columns, target and time, and the rows to use."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from densekit.errors import InputError
from densekit.formulas.losses import Gamma, Tweedie
from densekit.messages import Notice, quoted
from densekit.metrics import name_of
from densekit.spec.arrays import Array
from densekit.spec.features import Feature
from densekit.spec.schema import Kind, Note, Schema
from densekit.tables import Columns, Table, Target, as_frame, find_giveaways, read_columns
from densekit.tables.preparation.roles import RoleReader, Roles
from densekit.tables.preparation.training_set import TrainingSet, read_more
from densekit.tables.schema.columns import with_completeness
from densekit.tables.schema.inference import describe_time, schema_notices
from densekit.tabular.options import TabularOptions
from densekit.tabular.problem.constraints import column_directions
from densekit.tabular.problem.copies import CopyFinder, comparable, row_hashes
from densekit.tabular.problem.privacy import without_private_values
from densekit.validation import class_weights

_ALL_NINES = re.compile(r"9{3,}(\.9+)?")
_PLACEHOLDER_FACTOR = 1_000  # Nines that are so many times every other target stand for no value.
_DIGEST_ROWS = 2_000  # Rows enough to tell two tables apart.
_TIME_CORRELATION = 0.99  # In rank, with the time, of a column that tells it.
_CORRELATION_ROWS = 2_000  # Enough for a rank correlation.


class Views(NamedTuple):
    """One number as the networks may see it."""

    scaled: Feature  # Centred on the median, with far values pulled in.
    position: Feature  # From 0 to 1, spreading out both the rows and the distinct values.
    normal: Feature  # Its rank, as a normal score.


@dataclass(frozen=True, eq=False)
class Problem:
    """A table to learn from.

    The arrays cover the table's rows, and then the validation rows if the user gave any.
    """

    columns: Columns
    target: Target
    weights: Array  # Copies have none, and the row that stands for them has theirs.
    rows: Array  # Those to learn from, in random order.
    notices: tuple[Notice, ...]
    class_factors: Array  # The class weights, which `weights` include. One value for quantities.
    copies: CopyFinder
    originals: Array  # The row that stands for each: itself, unless it is a copy.
    groups: Array | None = None
    time: Array | None = None
    time_column: int | None = None  # The column that tells `time` best, if any does.
    given: Array | None = None  # The positions of the validation rows.
    given_columns: Columns | None = None
    views: Mapping[int, Sequence[Views]] = field(default_factory=dict)  # In place of the usual.

    @classmethod
    def of(cls, data: TrainingSet, options: TabularOptions) -> "Problem":
        target, (weights, groups, times) = data.target, data.roles
        options.check_suits(target)
        if is_quantity := target.task == "regression":
            _check_quantities(data.features, target, options.deviance, weights)
        factors = np.ones(1)
        if (labels := target.labels) is not None:
            totals = np.bincount(target.values, weights, len(labels))
            factors = class_factors(labels, totals, options.class_weight)
            weights = weights * factors[target.values]
        rows = np.flatnonzero(weights)
        _check_rows(target, rows)

        schema = data.schema
        schema = schema if times is None else _with_time_kept(schema, data.features, times)
        columns = data.columns(schema)
        codes = None if groups is None else groups.rank("dense").fill_null(0).to_numpy()
        used = columns if len(rows) == len(columns) else columns.take(rows)
        copies = CopyFinder.of(used, target.values[rows])
        others = [each[rows] for each in (codes, times) if each is not None]
        kept, firsts = copies.merged(used, target.values[rows], others)
        originals = np.arange(len(weights))
        originals[rows] = rows[firsts]
        if codes is not None:  # A row with no group is a group of its own.
            codes = np.where(codes > 0, codes, len(codes) + 1 + originals)
        weights = np.bincount(originals, weights, len(weights))

        columns = _without_private_levels(columns, data.features, rows[kept])
        columns, time_column = _with_time_marked(with_completeness(columns), times)
        # Constraints are checked here, so that a wrong one costs no training.
        column_directions(columns.schema, options, time_column if is_quantity else None)
        plain = columns.without_bags()
        notices = (
            *data.notices,
            *schema_notices(columns.schema),
            *(Notice(text, "leakage") for text in find_giveaways(plain, plain.schema, target)),
            *_time_hint(columns.schema, times is not None, is_quantity),
        )
        problem = cls(columns, target, weights, rows[kept], notices, factors, copies, originals)
        return replace(problem, groups=codes, time=times, time_column=time_column)

    def with_validation(self, X: Any, y: Any, weight: Any) -> "Problem":
        """Append the user's validation rows, which every split then holds out.

        `weight` names a column of X, or has a value for each row.
        """
        if self.groups is not None or self.time is not None:
            raise InputError(
                "X_val, groups and time each choose the validation rows. Leave one out."
            )
        own = self.target
        like = self.columns.schema, own.labels, own.values[0].size
        columns, target, present = read_more(X, y, *like, "y_val", own.multilabel)
        weights = np.ones(len(columns))
        if weight is not None:
            table = as_frame(X if isinstance(weight, str) else np.zeros((len(present), 1)))
            roles = Roles.of(None, {}, sample_weight=weight)
            weights = RoleReader.of(roles, table, present).read(table, present).weights
        if own.labels is not None:
            weights = weights * self.class_factors[target.values]
        if not weights.any():
            raise InputError("Every validation row has a weight of 0. Give others.")
        weights = weights * (self.weights[self.rows].mean() / weights.mean())
        values = np.concatenate([own.values, target.in_order(own.names).values])
        return replace(
            self,
            target=replace(own, values=values, present=np.ones(len(values), bool)),
            weights=np.concatenate([self.weights, weights]),
            given=len(self.weights) + np.flatnonzero(weights),
            given_columns=columns,
        )


def digest(columns: Columns, targets: Array) -> str:
    """Tell one table from another by some of its rows, in their order."""
    sample = slice(None, None, -(-len(columns) // _DIGEST_ROWS))
    features = row_hashes(list(comparable(columns.take(sample)).values()))
    return hashlib.sha256(features.tobytes() + targets[sample].tobytes()).hexdigest()


def class_factors(labels: Array | None, totals: Array, class_weight: Any) -> Array:
    """Return the weight of a row of each class."""
    if labels is None or class_weight is None:
        return np.ones(len(totals))
    return class_weights(class_weight, labels, totals)


def _check_rows(target: Target, rows: Array) -> None:
    if len(rows) < 2:
        raise InputError(
            f"Found {len(rows)} sample(s) with a target and a weight above zero. Give 2 or more."
        )
    if target.labels is None and (counts := (~np.isnan(target.values[rows])).sum(axis=0)).min() < 2:
        name = quoted(target.names[counts.argmin()]) if target.names else counts.argmin()
        raise InputError(f"The target {name} is known in under 2 rows. Leave it out.")
    if target.labels is not None and np.ptp(target.values[rows]) == 0:
        raise InputError(
            f"The target has only one class, {quoted(target.labels[target.values[rows[0]]])}. "
            "Give rows of at least two classes."
        )


def _without_private_levels(columns: Columns, table: Table, rows: Array) -> Columns:
    """Read again the columns that lose some of their levels."""
    schema = without_private_values(columns.schema, table, rows)
    pairs = enumerate(zip(columns.schema.columns, schema.columns, strict=True))
    changed = {place for place, (old, new) in pairs if old.levels != new.levels}
    if not changed:
        return replace(columns, schema=schema)
    again = read_columns(table, schema.only(changed)).values
    values = [again[place] if place in changed else own for place, own in enumerate(columns.values)]
    return replace(columns, values=values, schema=schema)


def check_in_range(
    table: Table, y: Array, names: Sequence[str], loss: Tweedie | None, weights: Array
) -> None:
    """Refuse targets that a deviance is not defined for, in the rows that count."""
    is_gamma = isinstance(loss, Gamma)
    if loss and len(wrong := np.argwhere((y <= 0 if is_gamma else y < 0) & (weights[:, None] > 0))):
        row, number = wrong[0].tolist()
        need = "more than 0" if is_gamma else "0 or more"
        remedy = "loss 'tweedie', which allows zeros" if y[row, number] == 0 else "another loss"
        problem = (
            f"the target is {y[row, number]:g}, but the {name_of(loss.name)} loss needs {need}."
        )
        name = "".join(names[number : number + 1])
        raise table.error(f"{problem} Correct it, or use {remedy}.", name, row)


def _check_quantities(table: Table, target: Target, loss: Tweedie | None, weights: Array) -> None:
    """Refuse a placeholder such as 999999, and targets that the loss cannot take."""
    check_in_range(table, target.values, target.names, loss, weights)
    for number, y in enumerate(target.values.T):
        name, sizes = "".join(target.names[number : number + 1]), np.nan_to_num(np.abs(y))
        largest = np.unique(sizes)[::-1].tolist()
        usual = next((size for size in largest if not _ALL_NINES.fullmatch(f"{size:.15g}")), 0)
        if 0 < _PLACEHOLDER_FACTOR * usual < largest[0]:
            row = int(np.argmax(sizes))
            problem = (
                f"the target {y[row]:.15g} is all nines and over {_PLACEHOLDER_FACTOR:,} times "
                "every other, so it probably stands for a missing value. Leave such cells empty."
            )
            raise table.error(problem, name, row)


def _with_time_kept(schema: Schema, table: Table, times: Array) -> Schema:
    """A time that counts the rows looks like an identifier, and one like 201801 like a number."""
    columns = list(schema.columns)
    for place, cells in enumerate(table.frame.get_columns()):
        is_number = columns[place].kind is Kind.NUMBER and not columns[place].note
        if is_number or columns[place].note in (Note.IDENTIFIER, Note.REPEATED_IDENTIFIER):
            numbers = cells.cast(pl.Float64, strict=False).to_numpy()
            if np.array_equal(numbers, times, equal_nan=True):
                columns[place] = describe_time(table, cells)
    return replace(schema, columns=tuple(columns))


def _with_time_marked(columns: Columns, time: Array | None) -> tuple[Columns, int | None]:
    """Mark the columns that rise with `time`, and return the place of the closest."""
    if time is None:
        return columns, None
    described, closeness = list(columns.schema.columns), {}
    for place, (column, values) in enumerate(zip(described, columns.values, strict=True)):
        if values is not None and column.kind in (Kind.NUMBER, Kind.DATE):
            is_same = np.array_equal(values, time, equal_nan=True)
            if (own := is_same + rank_correlation(values, time)) > _TIME_CORRELATION:
                described[place], closeness[place] = replace(column, is_time=True), own
    schema = replace(columns.schema, columns=tuple(described))
    return replace(columns, schema=schema), max(closeness, key=closeness.__getitem__, default=None)


def _time_hint(schema: Schema, has_time: bool, is_quantity: bool) -> list[Notice]:
    """Return a hint for a fit that has dates and no `time`, or a time that is in no column."""
    if has_time:
        text = "No column in use tells the time, so no trend can be carried on."
        is_lost = is_quantity and not any(column.is_time for column in schema.columns)
        return [Notice(f"{text} Add one to forecast.")] if is_lost else []
    return [
        Notice(
            f"Column {quoted(column.name)} holds dates. To predict later dates, name it with "
            "--time (time= in Python), so that the score is measured on the latest rows."
        )
        for column in schema.columns
        if column.kind is Kind.DATE
    ][:1]


def rank_correlation(a: Array, b: Array) -> float:
    """Spearman's, on a sample of the rows that have both values; 0 if either is constant."""
    rows = np.flatnonzero(~np.isnan(a + b))
    rows = rows[:: len(rows) // _CORRELATION_ROWS + 1]
    ranks = np.array([np.searchsorted(np.sort(x[rows]), x[rows]) for x in (a, b)])
    return float(np.corrcoef(ranks)[0, 1]) if len(rows) and ranks.max(axis=1).all() else 0.0
