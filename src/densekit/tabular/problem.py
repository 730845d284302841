"""The arguments of `fit`, read and checked: columns, a target, and the rows to learn from."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.utils.class_weight import compute_class_weight

from densekit.errors import InputError
from densekit.messages import counted, quoted
from densekit.spec.arrays import Array
from densekit.spec.schema import Kind, Schema
from densekit.tables import (
    Columns,
    Table,
    Target,
    as_frame,
    as_series,
    find_giveaways,
    infer_schema,
    read_columns,
    read_target,
)
from densekit.tables.parse.conventions import read_values
from densekit.tables.schema.targets import Task
from densekit.tables.table import Selection
from densekit.validation import numbers

_TELLING_COLUMNS = 3
_MOST_COPIES = 20
_GLANCE = 2_000


@dataclass(frozen=True, eq=False)
class Problem:
    """The arrays cover the table's rows, and then the validation rows if the user gave any."""

    columns: Columns
    target: Target
    weights: Array
    rows: Array  # Those to learn from.
    notices: list[str]
    groups: Array | None = None
    time: Array | None = None
    given: Array | None = None  # The positions of the validation rows.
    given_columns: Columns | None = None


def read_problem(
    X: Any,
    y: Any,
    task: Task,
    *,
    overrides: Mapping[str, Selection],
    sample_weight: Any = None,
    class_weight: Any = None,
    groups: Any = None,
    time: Any = None,
) -> Problem:
    table = as_frame(X)
    schema, target = infer_schema(table, **overrides), read_target(y, task)
    _require_length(len(target.values), len(table), "y")
    weights = read_weights(sample_weight, len(table)) * target.present
    if class_weight is not None:
        weights = weights * class_factors(class_weight, target, weights)[target.values]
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
    # An array's columns can be views of it, while the frame holds copies.
    columns = read_columns(X if isinstance(X, np.ndarray) else table, schema)
    notices = find_giveaways(columns, schema, target)
    if n_absent := np.count_nonzero(~target.present):
        notices.append(f"Left out {counted(int(n_absent), 'row')} with no target.")
    problem = Problem(
        columns,
        target,
        weights,
        rows,
        notices,
        None if groups is None else _groups(groups, len(table)),
        None if time is None else _times(time, table, rows),
    )
    return _without_copies(problem) if groups is None and time is None else problem


def with_validation(problem: Problem, X: Any, y: Any, class_weight: Any) -> Problem:
    if X is None or y is None:
        raise InputError("Pass both X_val and y_val, or neither.")
    if problem.groups is not None or problem.time is not None:
        raise InputError("X_val, groups and time each choose the validation rows. Leave one out.")
    own = problem.target
    n_targets = own.values[0].size
    columns, target = read_more(X, y, problem.columns.schema, own.labels, n_targets, "y_val")
    values, weights = target.values, target.present.astype(np.float64)
    if class_weight is not None:
        weights *= class_factors(class_weight, target, weights)[values]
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
    codes = {label: code for code, label in enumerate(labels.tolist())}
    if new := [label for label in target.labels.tolist() if label not in codes]:
        raise InputError(f"{name} has the class {quoted(new[0])}, which training lacks. Drop it.")
    known = np.array([*(codes[label] for label in target.labels.tolist()), -1], np.int32)
    return columns, replace(target, values=known[target.values], labels=labels)


def digest(columns: Columns, targets: Array) -> str:
    """Tell one table from another by some of its rows, in their order."""
    glance = slice(None, None, -(-len(columns) // _GLANCE))
    arrays = [values for values in (*columns.values, targets) if values is not None]
    return hashlib.sha256(b"".join(values[glance].tobytes() for values in arrays)).hexdigest()


def _require_length(found: int, n_rows: int, name: str) -> None:
    if found != n_rows:
        raise InputError(f"The table has {n_rows} rows but {name} has {found}. Give one per row.")


def read_weights(sample_weight: Any, n_rows: int) -> Array:
    if sample_weight is None:
        return np.ones(n_rows)
    weights = numbers(sample_weight, "sample_weight").astype(np.float64)
    if weights.shape not in ((), (n_rows,)):
        raise InputError(f"sample_weight has shape {weights.shape}. Give one per row: {n_rows}.")
    weights = np.broadcast_to(weights, n_rows)
    if len(wrong := np.flatnonzero(~(weights >= 0) | np.isinf(weights))):
        raise InputError(
            f"sample_weight, row {wrong[0]} is {weights[wrong[0]]}. Use a finite number, 0 or more."
        )
    return weights


def class_factors(class_weight: Any, target: Target, weights: Array) -> Array:
    assert target.labels is not None
    if class_weight == "balanced":
        totals = np.bincount(np.maximum(target.values, 0), weights, len(target.labels))
        return np.asarray(totals.mean() / np.where(totals > 0, totals, np.inf))
    try:
        factors = compute_class_weight(class_weight, classes=target.labels, y=target.labels)
    except ValueError as error:
        raise InputError(f"class_weight is not valid: {error}") from error
    if not (np.isfinite(factors) & (factors >= 0)).all():
        raise InputError("class_weight must give each class a finite number, 0 or more.")
    return np.asarray(factors)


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


def _without_copies(problem: Problem) -> Problem:
    """Merge the copies of a row into one, with their weights summed.

    Copies, as from oversampling, would be on both sides of a split and flatter the score. Rows
    that agree only because every column is coarse are separate observations, and stay.
    """
    rows = problem.rows
    arrays = [values for values in problem.columns.values if values is not None]
    glance = rows[:: -(-len(rows) // _GLANCE)]
    variety = np.array([len(np.unique(values[glance])) for values in arrays])
    telling = np.argsort(-variety, kind="stable")[:_TELLING_COLUMNS]
    if len(telling) < _TELLING_COLUMNS or variety[telling[-1]] < max(len(glance) / 10, 5):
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
    return replace(problem, weights=weights, rows=rows[starts])
