"""What a report adds for a forecast: its errors by horizon, and its series carried forward."""

import math
from collections.abc import Iterator
from contextlib import suppress
from xml.etree.ElementTree import Element

import numpy as np
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from densekit import metrics
from densekit.errors import InputError
from densekit.plots.canvas import BLUE, ORANGE, plain_number, short_name
from densekit.prediction import Predictor
from densekit.prediction.trend import describe_series
from densekit.report import charts
from densekit.report.evidence import Evidence
from densekit.report.markup import side_by_side, table, tag
from densekit.report.scores import Assessment
from densekit.spec.arrays import Array
from densekit.spec.details import SeriesSummary
from densekit.spec.schema import Kind
from densekit.tabular.forecasting.keys import combined

_MOST_SERIES, _COVERAGE = 4, 0.9
_AHEAD_SHARE, _MOST_AHEAD = 0.15, 60  # Of the history, and in steps.
_HISTORY = 4  # The steps that are drawn before the forecast, for each of its own.


def with_forecast(own: Assessment, evidence: Evidence) -> Assessment:
    """Only a forecast of regular series that was tested on rolling origins gets these."""
    validation, series = evidence.record.tabular.validation, evidence.record.tabular.series
    if validation.naive is None or series is None:
        return own
    metric = metrics.name_of(validation.metric)
    own_score, naive = plain_number(validation.score), plain_number(validation.naive)
    summary = (
        f"In forecasts of the latest rows, the model's {metric} was {own_score}. The naive "
        f"forecast, which repeats the last {'season' if series.periods else 'value'}, gave {naive}."
    )
    rows = [[steps, plain_number(x), plain_number(y)] for steps, x, y in validation.by_steps()]
    errors = table(["Steps ahead", f"This model's {metric}", "Naive forecast's"], rows)
    words = describe_series(evidence.record)["text"] + " The largest are drawn." * (
        series.count > _MOST_SERIES
    )
    if len(evidence.record.columns) > 1 + len(series.keys):
        words += " In these pictures, the other columns repeat their latest values."
    sections = [
        [tag("h2", "The forecast"), tag("p", words), side_by_side(*_pictures(evidence, series))],
        [tag("h2", "Errors by horizon"), errors],
    ]
    return own._replace(summary=summary, opening=[], sections=[*sections, *own.sections])


def _pictures(evidence: Evidence, series: SeriesSummary) -> Iterator[Element]:
    """Draw the series that have the greatest totals, of those with a row at the end."""
    columns, time = evidence.columns, np.asarray(evidence.columns.values[series.time])
    codes = [np.asarray(columns.values[key]) for key in series.keys]
    numbers, end = combined([np.zeros(len(time)), *codes]), np.nanmax(time)
    column, cycle = columns.schema.columns[series.time], min(series.periods, default=series.step)
    ahead = min(_AHEAD_SHARE * (column.high - column.low), _MOST_AHEAD * series.step)
    ahead = cycle * math.ceil(ahead / cycle)
    is_recent = time > end - ahead + series.step / 2
    totals = np.bincount(numbers[is_recent], abs(evidence.targets[is_recent, 0]) + 1e-300)
    for number in np.argsort(-totals, kind="stable")[: min(np.count_nonzero(totals), _MOST_SERIES)]:
        rows = np.flatnonzero((numbers == number) & (time > end - _HISTORY * ahead))
        rows = rows[np.argsort(time[rows])]
        yield _picture(evidence, series, rows, rows[is_recent[rows]], ahead)


def _picture(
    evidence: Evidence, series: SeriesSummary, rows: Array, recent: Array, ahead: float
) -> Element:
    """The future is the `recent` rows, moved `ahead` in time."""
    record, later = evidence.record, evidence.columns.take(recent)
    later.values[series.time] = np.asarray(later.values[series.time]) + ahead
    past, future = (np.asarray(x.values[series.time]) for x in (evidence.columns.take(rows), later))
    ax, predictor = (
        charts.labelled(short_name(record.columns[series.time].name), ""),
        Predictor(record),
    )
    if record.columns[series.time].kind is Kind.DATE:
        past, future = (x.astype("M8[s]") for x in (past, future))
        ax.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=6))  # type: ignore[no-untyped-call]
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    else:
        ax.xaxis.set_major_formatter("{x:g}")
    ax.plot(past, evidence.targets[rows, 0], color=BLUE, linewidth=1, label="Actual")
    predicted = predictor.predict(later).reshape(len(later), evidence.targets.shape[1], -1)[:, 0]
    ax.plot(future, predicted, color=ORANGE, linewidth=1)[0].set_label("Forecast")
    with suppress(InputError):  # Several quantiles, or very few rows, have no interval.
        low, high = predictor.interval(later, _COVERAGE).reshape(len(later), -1, 2)[:, 0].T
        ax.fill_between(
            future, low, high, color=ORANGE, alpha=0.2, label=f"{_COVERAGE:.0%} interval"
        )
    ax.legend(frameon=False, ncols=3, loc="lower left", bbox_to_anchor=(0, 1), fontsize="small")
    levels = (
        ("", "", *record.columns[key].levels)[np.asarray(later.values[key])[0]]
        for key in series.keys
    )
    return charts.figure(ax, "History and forecast", ", ".join(levels))
