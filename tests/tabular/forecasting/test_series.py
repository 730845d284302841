"""How a table's time, keys and cycles are recognised."""

import numpy as np
import pandas as pd
import pytest

from densekit.tables import as_frame, infer_schema, read_columns
from densekit.tabular.forecasting.keys import find_keys
from densekit.tabular.forecasting.series import Series


def series_of(frame, y=None):
    columns = read_columns(frame, infer_schema(as_frame(frame)))
    return Series.of(columns, 0, find_keys(columns, 0), np.zeros(len(frame)) if y is None else y)


def test_keys_are_the_columns_that_tell_the_rows_of_a_moment_apart():
    levels = [pd.date_range("2020", periods=30, freq="MS"), [1, 2, 3, 4], list("abc")]
    frame = pd.MultiIndex.from_product(levels, names=["month", "shop", "item"]).to_frame(
        index=False
    )
    frame["weather"] = np.random.default_rng(0).choice(["wet", "dry"], len(frame))
    frame["visits"] = np.random.default_rng(0).integers(1000, size=len(frame))
    series = series_of(frame)
    assert (series.keys, series.others, series.is_regular) == ((1, 2), (3, 4), True)


def test_sales_at_random_times_are_no_regular_series():
    rng = np.random.default_rng(0)
    day = np.datetime64("2020-01-01") + rng.integers(400, size=2000)
    series = series_of(pd.DataFrame({"day": day, "town": rng.choice(list("abcde"), 2000)}))
    assert not series.keys and not series.is_regular


@pytest.mark.parametrize(("size", "periods"), [(3, (7,)), (0, ())])
def test_a_counted_time_has_the_period_that_its_target_shows(size, periods):
    step = np.arange(140)
    y = size * (step % 7 == 2) + np.random.default_rng(0).normal(size=140) / 2
    assert series_of(pd.DataFrame({"week": step + 0.5}), y).periods == periods


def test_weeks_that_are_numbered_within_years_repeat_each_year():
    year, week = np.divmod(np.arange(260), 52)
    frame = pd.DataFrame({"week": 201_501 + 100 * year + week})
    assert series_of(frame, np.random.default_rng(0).normal(size=52)[week]).periods == (100,)
