"""The arguments of `fit`, read and checked: columns, a target, and the rows to learn from."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from densekit.errors import InputError
from densekit.messages import Notice, quoted
from densekit.spec.arrays import Array
from densekit.spec.record import Classes
from densekit.spec.schema import Kind, Schema
from densekit.tables import (
    Columns,
    Table,
    Target,
    as_series,
    find_giveaways,
    read_columns,
    read_target,
)
from densekit.tables.parse.conventions import read_values
from densekit.tables.schema.columns import with_completeness
from densekit.tables.schema.identifiers import IDENTIFIER, REPEATED_IDENTIFIER
from densekit.tables.schema.inference import describe_column, schema_notices
from densekit.tables.schema.roles import TrainingSet
from densekit.tabular.bags import bag_keys, bag_places
from densekit.tabular.features import Views
from densekit.tabular.forecasting.series import time_hint, with_time_marked
from densekit.tabular.options import TabularOptions
from densekit.tabular.regression import MeanRegression, PoissonRegression, QuantileRegression
from densekit.tabular.task import Classification, Task
from densekit.validation import check_sample_weight, class_weights

_TELLING_COLUMNS = 3
_MOST_COPIES = 20
_ROWS_PER_TEXT = 4  # Texts that come more often are labels, which separate rows may share.
_ALL_NINES = re.compile(r"9{3,}(\.9+)?")
_PLACEHOLDER_FACTOR = 1_000
_SAMPLE_ROWS = 2_000


@dataclass(frozen=True, eq=False)
class Problem:
    """A table to learn from.

    The arrays cover the table's rows, and then the validation rows if the user gave any.
    """

    columns: Columns
    target: Target
    weights: Array
    rows: Array  # Those to learn from.
    notices: tuple[Notice, ...]
    groups: Array | None = None
    time: Array | None = None
    given: Array | None = None  # The positions of the validation rows.
    given_columns: Columns | None = None
    originals: Array | None = None  # If copies were merged, the row that stands for each.
    time_column: int | None = None  # The column that tells `time` best, if any does.
    views: Mapping[int, Sequence[Views]] = field(default_factory=dict)  # In place of the usual.


def read_problem(
    X: Any,
    table: Table,
    schema: Schema,
    target: Target,
    options: TabularOptions,
    *,
    sample_weight: Any = None,
    groups: Any = None,
    time: Any = None,
) -> Problem:
    """`table` is X as a frame. An array X is read as it is, so that its columns are views."""
    _require_length(len(target.values), len(table), "y")
    weights = check_sample_weight(1 if sample_weight is None else sample_weight, len(table))
    weights = _with_class_weights(weights * target.present, target, options.class_weight)
    options.check_suits(target)
    if target.labels is None:
        _check_quantities(table, target, options.loss)
    rows = np.flatnonzero(weights)
    if len(rows) < 2:
        raise InputError(
            f"Found {len(rows)} sample(s) with a target and a weight above zero. Give 2 or more."
        )
    if target.labels is not None and np.ptp(target.values[rows]) == 0:
        raise InputError(
            f"The target has only one class, {quoted(target.labels[target.values[rows[0]]])}. "
            "Give rows of at least two classes."
        )
    times = None if time is None else _times(time, table, rows)
    schema = schema if times is None else _with_time_kept(schema, table, times)
    columns = read_columns(X if isinstance(X, np.ndarray) or schema.sparse_width else table, schema)
    columns, time_column = with_time_marked(with_completeness(columns), times)
    schema = columns.schema
    plain = columns.without_bags()
    notices = (
        *table.notes,
        *target.notices,
        *schema_notices(schema),
        *(Notice(text, "leakage") for text in find_giveaways(plain, plain.schema, target)),
        *time_hint(schema, time is not None, target.labels is None),
    )
    problem = Problem(
        columns,
        target,
        weights,
        rows,
        notices,
        None if groups is None else _groups(groups, len(table)),
        times,
        time_column=time_column,
    )
    return _without_copies(problem) if groups is None and time is None else problem


def problem_of(data: TrainingSet, options: TabularOptions) -> Problem:
    """Return the problem of a table whose columns were given their roles by name."""
    X, arguments = data.features, data.fit_arguments
    return read_problem(X, X, data.schema, data.target, options, **arguments)


def with_validation(problem: Problem, X: Any, y: Any, class_weight: Any) -> Problem:
    """Append the user's validation rows, which every split then holds out."""
    if problem.groups is not None or problem.time is not None:
        raise InputError("X_val, groups and time each choose the validation rows. Leave one out.")
    own = problem.target
    n_targets = own.values[0].size
    columns, target = read_more(X, y, problem.columns.schema, own.labels, n_targets, "y_val")
    values = target.values
    weights = _with_class_weights(target.present.astype(np.float64), target, class_weight)
    present = np.concatenate([own.present, target.present])
    return replace(
        problem,
        target=replace(own, values=np.concatenate([own.values, values]), present=present),
        weights=np.concatenate([problem.weights, weights * problem.weights[problem.rows].mean()]),
        given=len(problem.weights) + np.flatnonzero(weights),
        given_columns=columns,
    )


def read_more(
    X: Any, y: Any, schema: Schema, labels: Array | None, n_targets: int, name: str
) -> tuple[Columns, Target]:
    """Read rows by a schema and labels that others have fixed. `name` is y's, for errors."""
    columns = read_columns(X, schema)
    target = read_target(y, "regression" if labels is None else "classification")
    _require_length(len(target.values), len(columns), name)
    if not len(columns) or (labels is None and target.values.shape[1] != n_targets):
        raise InputError(
            f"{name} has shape {target.values.shape}. Give rows like those trained on."
        )
    if labels is None or target.labels is None:
        return columns, target
    target, new = target.recoded(labels)
    if new:
        raise InputError(f"{name} has the class {quoted(new[0])}, which training lacks. Drop it.")
    return columns, target


def digest(columns: Columns, targets: Array) -> str:
    """Tell one table from another by some of its rows, in their order."""
    sample = slice(None, None, -(-len(columns) // _SAMPLE_ROWS))
    arrays = *_comparable(columns.take(sample)), targets[sample]
    return hashlib.sha256(b"".join(values.tobytes() for values in arrays)).hexdigest()


def _comparable(columns: Columns) -> list[Array]:
    """Return numbers for each column that is used, which are equal where its rows are."""
    bags = bag_places(columns.schema)
    return [
        bag_keys(values) if place in bags else values
        for place, values in enumerate(columns.values)
        if values is not None
    ]


def _require_length(found: int, n_rows: int, name: str) -> None:
    if found != n_rows:
        raise InputError(f"The table has {n_rows} rows but {name} has {found}. Give one per row.")


def _with_class_weights(weights: Array, target: Target, class_weight: Any) -> Array:
    if class_weight is None:
        return weights
    assert target.labels is not None
    totals = np.bincount(np.maximum(target.values, 0), weights, len(target.labels))
    weighted: Array = weights * class_weights(class_weight, target.labels, totals)[target.values]
    return weighted


def _groups(groups: Any, n_rows: int) -> Array:
    """A row with no group is a group of its own."""
    series = as_series(groups, "groups")
    _require_length(len(series), n_rows, "groups")
    series = series.fill_nan(None) if series.dtype.is_float() else series
    codes = series.rank("dense").fill_null(0).to_numpy().astype(np.int64)
    return np.where(codes > 0, codes, n_rows + 1 + np.arange(n_rows))


def _times(time: Any, table: Table, rows: Array) -> Array:
    series = as_series(time, str(getattr(time, "name", None) or "time"))
    _require_length(len(series), len(table), "time")
    kind = Kind.NUMBER if series.dtype.is_numeric() else Kind.DATE
    seconds: Array = read_values(table, series, kind).series.to_numpy()
    if len(absent := rows[~np.isfinite(seconds[rows])]):
        raise table.error(
            "the time is missing. Fill it in or drop the row.", series.name, absent[0]
        )
    return seconds


def _with_time_kept(schema: Schema, table: Table, times: Array) -> Schema:
    """A time that counts the rows looks like an identifier, but a forecast needs it."""
    columns = list(schema.columns)
    for place, cells in enumerate(table.frame.get_columns()):
        if columns[place].note in (IDENTIFIER, REPEATED_IDENTIFIER):
            numbers = cells.cast(pl.Float64, strict=False).to_numpy()
            if np.array_equal(numbers, times, equal_nan=True):
                columns[place] = describe_column(table, cells, Kind.NUMBER)
    return replace(schema, columns=tuple(columns))


def _without_copies(problem: Problem) -> Problem:
    """Merge the copies of a row into one, with their weights summed.

    Copies, as from oversampling, would be on both sides of a split and flatter the score. Rows
    that agree only because every column is coarse are separate observations, and stay.
    """
    rows = problem.rows
    arrays = _comparable(problem.columns)
    sample = rows[:: -(-len(rows) // _SAMPLE_ROWS)]
    variety = np.array([len(np.unique(values[sample])) for values in arrays])
    # One column of text tells rows apart as well as several others do.
    n_telling = 1 if _has_free_text(problem.columns) else _TELLING_COLUMNS
    telling = np.argsort(-variety, kind="stable")[:n_telling]
    if len(telling) < n_telling or variety[telling[-1]] < max(len(sample) / 10, 5):
        return problem
    targets = list(problem.target.values.reshape(len(problem.weights), -1).T)
    rows = rows[np.lexsort([values[rows] for values in (*targets, *(arrays[i] for i in telling))])]
    same = np.arange(1, len(rows))  # Places in `rows` that equal the place before them.
    for values in (*arrays, *targets):
        before, after = values[rows[same - 1]], values[rows[same]]
        same = same[(before == after) | ((before != before) & (after != after))]
    starts = np.delete(np.arange(len(rows)), same)
    if np.diff(starts, append=len(rows)).max() > _MOST_COPIES:
        return problem
    weights = np.zeros_like(problem.weights)
    weights[rows[starts]] = np.add.reduceat(problem.weights[rows], starts)
    originals = np.arange(len(weights))
    originals[rows] = rows[starts].repeat(np.diff(starts, append=len(rows)))
    return replace(problem, weights=weights, rows=rows[starts], originals=originals)


def _has_free_text(columns: Columns) -> bool:
    n_levels = [len(columns.schema.columns[place].levels) for place in bag_places(columns.schema)]
    return any(not count or _ROWS_PER_TEXT * count >= len(columns) for count in n_levels)


def _check_quantities(table: Table, target: Target, loss: str) -> None:
    """Refuse a placeholder such as 999999, and targets that the loss cannot take."""
    for number, y in enumerate(target.values.T):
        name, sizes = "".join(target.names[number : number + 1]), np.nan_to_num(np.abs(y))
        if loss == "poisson" and (y < 0).any():
            row = int(np.argmax(y < 0))
            problem = f"the target is {y[row]:g}, but the Poisson loss needs 0 or more."
            raise table.error(f"{problem} Correct it, or use another loss.", name, row)
        largest = np.unique(sizes)[::-1].tolist()
        usual = next((size for size in largest if not _ALL_NINES.fullmatch(f"{size:.15g}")), 0)
        if 0 < _PLACEHOLDER_FACTOR * usual < largest[0]:
            row = int(np.argmax(sizes))
            problem = (
                f"the target {y[row]:.15g} is all nines and over {_PLACEHOLDER_FACTOR:,} times "
                "every other, so it probably stands for a missing value. Leave such cells empty."
            )
            raise table.error(problem, name, row)


def choose_task(
    target: Target, rows: Array, weights: Array, earlier: Array | bool, options: TabularOptions
) -> Task:
    """`weights` and `earlier` follow `rows`. Only earlier rows decide the constant guess."""
    values, known = target.values[rows], weights * earlier
    if target.labels is not None:
        return Classification(Classes(target.labels, name="".join(target.names)), values, known)
    if options.loss == "absolute_error":
        return QuantileRegression(target, values, weights, known, 0.5, "mae")
    if options.loss == "quantile":
        return QuantileRegression(target, values, weights, known, options.levels, "pinball_loss")
    kind = PoissonRegression if options.loss == "poisson" else MeanRegression
    return kind(target, values, weights, known)
