"""Decides whether a regression is a forecast, and which columns are its time and its keys."""

import math
from dataclasses import replace

import numpy as np

from densekit.errors import InputError
from densekit.messages import listed
from densekit.spec.schema import Kind, Note
from densekit.tables.preparation.roles import Role, column_names
from densekit.tables.preparation.training_set import TrainingSet
from densekit.tables.schema.categories import describe_category
from densekit.tabular.forecasting.forecast import ForecastFit
from densekit.tabular.forecasting.keys import FEWEST_MOMENTS, MOST_COMBINATIONS, find_keys
from densekit.tabular.forecasting.series import Series, timed_rows
from densekit.tabular.in_memory import InMemoryFit
from densekit.tabular.options import TabularOptions
from densekit.tabular.problem.problem import Problem, rank_correlation

# Without `time`, a date gets a baseline if the table is a regular series or its target has the
# first rank correlation with the date, and if the baseline then explains the second share.
_CLEAR_TREND, _LEAST_SHARE = 0.3, 0.05
_TIMED_SHARE = 0.95  # Of the rows, which must have that date.


def fit_for(data: TrainingSet, options: TabularOptions) -> InMemoryFit:
    """Return a forecast if a regression has a time or follows a date, or else an ordinary fit."""
    if data.target.task == "regression" and not (is_whole := data.target.is_whole).all():
        # A forecast needs every target of a row. Without `time`, that is not worth most rows.
        has_dates = any(column.kind is Kind.DATE for column in data.schema.columns)
        may_be = Role.TIME in data.reader.roles.others or (has_dates and is_whole.mean() > 0.5)
        if may_be and isinstance(fit := fit_for(data.complete("A forecast"), options), ForecastFit):
            return fit
        _named_keys(data)  # It refuses them without a time.
        return InMemoryFit(Problem.of(data, options), options, data)
    if (named := _named_keys(data)) is not None:
        data = _with_categories(data, named, Note.ASKED)
    plain = InMemoryFit(problem := Problem.of(data, options), options, data)
    if data.target.task != "regression" or (found := _time_and_keys(problem, named)) is None:
        return plain
    column, keys = found
    if any(data.schema.columns[key].kind is not Kind.CATEGORY for key in keys):
        data = _with_categories(data, keys, Note.CODES)
        problem = Problem.of(data, options)
    if math.prod(problem.columns.schema.columns[key].n_codes for key in keys) > MOST_COMBINATIONS:
        raise InputError(
            f"The keys {listed([data.schema.columns[key].name for key in keys])} have over "
            f"{MOST_COMBINATIONS:,} combinations of values. Join them into one column."
        )
    fit = ForecastFit.of(InMemoryFit(problem, options, data), column, keys)
    is_wanted = problem.time is not None or not fit.series.others
    return fit if is_wanted or fit.explained_share() >= _LEAST_SHARE else plain


def _named_keys(data: TrainingSet) -> tuple[int, ...] | None:
    roles, table = data.reader.roles, data.features
    if roles.keys is None:
        return None
    option, time = "--key" if roles.is_command else "keys", roles.option(Role.TIME)
    if Role.TIME not in roles.others or data.target.task != "regression":
        raise InputError(f"{option} is for forecasts of a quantity, which need {time}.")
    if Role.GROUP in roles.others:
        raise InputError(
            f"{option} forecasts the same series later, and {roles.option(Role.GROUP)} scores on "
            "new ones. Leave one of them out."
        )
    places = tuple(map(table.names.index, column_names(table, roles.keys, option)))
    for column in (data.schema.columns[place] for place in places):
        is_other = column.note is Note.ASKED and column.kind is not Kind.CATEGORY
        if is_other or column.name == table.find(str(roles.others[Role.TIME])):
            raise table.error(f"it has another role, so leave it out of {option}.", column.name)
    return tuple(key for key in places if data.schema.columns[key].note is not Note.EMPTY)


def _with_categories(data: TrainingSet, keys: tuple[int, ...], note: Note) -> TrainingSet:
    """Keys are categories, even if they are numbers or look like identifiers."""
    columns = list(data.schema.columns)
    for key in keys:
        if columns[key].kind is not Kind.CATEGORY:
            columns[key] = describe_category(data.features.frame.to_series(key), note)
    return replace(data, schema=replace(data.schema, columns=tuple(columns)))


def _time_and_keys(
    problem: Problem, named: tuple[int, ...] | None
) -> tuple[int, tuple[int, ...]] | None:
    """Without `time`, try each date. With groups there are no keys, as a new group has no past."""
    columns, is_wanted = problem.columns.schema.columns, problem.time_column is not None
    if problem.groups is not None and not is_wanted:
        return None  # A baseline learns a held-out group's level from its dates.
    dates = [place for place, column in enumerate(columns) if column.kind is Kind.DATE]
    found = []
    for place in dates if problem.time_column is None else [problem.time_column]:
        rows = timed_rows(problem, place)
        timed, y = problem.columns.take(rows), problem.target.values[rows]
        time = np.asarray(timed.values[place])
        if (
            len(rows) < _TIMED_SHARE * len(problem.rows) - 2
            or len(np.unique(time)) < FEWEST_MOMENTS
        ):
            continue
        keys = (
            ()
            if problem.groups is not None
            else find_keys(timed, place)
            if named is None
            else named
        )
        if is_wanted:
            return place, keys
        series = Series.of(timed, place, keys, y[:, 0])
        strength = max(abs(rank_correlation(time, each)) for each in y.T)
        if series.is_regular or not (series.others or keys) or strength > _CLEAR_TREND:
            # Between a key's few dates, its own baseline is a worse guide than the networks are.
            found.append((series.is_regular, strength, place, keys if series.is_regular else ()))
    return max(found)[2:] if found else None
