"""Dates such as 24/03/05, where the year may come first or last."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from saved_tables import quick

from densekit.errors import InputError
from densekit.tables import Table, infer_schema, read_columns


def scattered(start, n_years, count):
    days = np.random.default_rng(0).integers(0, 365 * n_years, count)
    return pd.Timestamp(start) + pd.to_timedelta(days, "D")


def table(cells, date_order=None, **others):
    return Table(pl.DataFrame({"v": list(cells), **others}), date_order=date_order)


def read(new, training=None):
    """The days in the first column, and the risks that were warned of."""
    found = read_columns(new, infer_schema(training or new))
    days = pd.to_datetime(found.values[0], unit="s").strftime("%Y-%m-%d").tolist()
    return days, [notice.risk for notice in found.warnings]


SERIES = {
    "a year of days": pd.date_range("2024-01-01", "2024-12-31"),
    "weeks": pd.date_range("2019-11-03", periods=12, freq="W"),
    "month starts": pd.date_range("2010-01-01", periods=150, freq="MS"),
    "month ends": pd.date_range("2005-01-01", periods=200, freq="ME"),
    "last working days": pd.date_range("2005-01-01", periods=200, freq="BME"),
    "mid-months": pd.date_range("2010-01-01", periods=130, freq="MS") + pd.Timedelta(days=14),
    "third Fridays": pd.date_range("2003-01-01", periods=220, freq="WOM-3FRI"),
    "a few in a year": scattered("2023-01-01", 1, 9),
    "many in a decade": scattered("2012-01-01", 10, 150),
    "births": scattered("1945-01-01", 60, 100),
}


@pytest.mark.parametrize("name", quick(SERIES, 3))
@pytest.mark.parametrize("form", ["%y/%m/%d", "%y-%m-%d", "%y.%m.%d", "%d/%m/%y", "%m/%d/%y"])
def test_the_span_of_a_column_tells_where_the_year_is(name, form):
    days = SERIES[name]
    assert read(table(days.strftime(form))) == (days.strftime("%Y-%m-%d").tolist(), [])


@pytest.mark.parametrize("name", quick(SERIES, 3))
@pytest.mark.parametrize("form", ["%y-%b-%d", "%d-%b-%y", "%d%b%y"])
def test_the_span_also_tells_where_the_year_is_beside_a_month_name(name, form):
    days = SERIES[name]
    assert read(table(days.strftime(form))) == (days.strftime("%Y-%m-%d").tolist(), [])


def test_beside_a_month_name_the_year_is_last_unless_the_user_says_otherwise():
    cells = ["24-Mar-05", "24-Mar-19"]
    assert read(table(cells))[0] == ["2005-03-24", "2019-03-24"]
    assert read(table(cells, "ymd"))[0] == ["2024-03-05", "2024-03-19"]
    assert read({"v": "24-Apr-01"}, table(cells, "ymd"))[0] == ["2024-04-01"]


def test_year_ends_are_not_taken_for_the_days_of_one_month():
    years = range(2003, 2021)
    assert read(table(f"31/12/{y % 100:02}" for y in years))[0] == [f"{y}-12-31" for y in years]


def test_a_short_column_is_settled_by_the_user_or_by_another_column():
    cells = ["24/03/05", "24/03/19"]
    with pytest.raises(InputError, match=r'"24/03/05" could have .* year first.*date_order="ymd"'):
        read(table(cells))
    assert read(table(cells, "ymd"))[0] == ["2024-03-05", "2024-03-19"]
    assert read(table(cells, "dmy"))[0] == ["2005-03-24", "2019-03-24"]
    weeks = list(SERIES["weeks"].strftime("%y/%m/%d"))
    assert read(table(cells * 6, other=weeks))[0][0] == "2024-03-05"


def test_year_first_leaves_alone_the_columns_that_cannot_have_it():
    assert read(table(["13/02/2024", "01/02/2024"], "ymd"))[0] == ["2024-02-13", "2024-02-01"]


def test_one_new_row_is_read_in_the_order_of_training():
    training = table(SERIES["weeks"].strftime("%y/%m/%d"))
    assert infer_schema(training).columns[0].convention == "ymd"
    assert read({"v": "20/01/02"}, training) == (["2020-01-02"], [])
    assert read({"v": ["20/1/2", "25/01/2020"]}, training)[1] == ["date order"]


def test_after_training_on_typed_dates_a_likely_year_first_is_pointed_out():
    training = table(SERIES["a year of days"].date)
    assert read(table(["24/03/05"]), training) == (["2005-03-24"], ["date order"])
    assert read(table(["24/03/05"], "ymd"), training) == (["2024-03-05"], [])
    assert read(table(["25/03/24"]), training) == (["2024-03-25"], [])


@pytest.mark.parametrize(("form", "typo"), [("%d/%m/%y", "31/02/24"), ("%y/%m/%d", "24/02/30")])
def test_a_typo_that_suits_another_order_is_named(form, typo):
    cells = [*pd.date_range("2024-01-01", periods=90).strftime(form), typo]
    with pytest.raises(InputError, match=f'Row 90.*"{typo}" is not a date'):
        read(table(cells))
