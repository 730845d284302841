import datetime as dt

import numpy as np
import pandas as pd
import pytest
from saved_tables import quick

from densekit.errors import InputError
from densekit.tables import infer_schema, read_columns, read_table
from densekit.tables.parse.times import choose_century


def read(training, new=None):
    schema = infer_schema({"v": training, "other": np.zeros(len(training))})
    new = training if new is None else new
    return schema.columns[0], read_columns({"v": new, "other": np.zeros(len(new))}, schema).values[
        0
    ]


def seconds(times):
    return np.array([pd.Timestamp(time).timestamp() for time in times])


@pytest.mark.parametrize(
    ("start", "spellings"),
    [
        ("1990-04-01", "1990Q2|1990-Q2|1990 q2|Q2 1990|Q2-90|Q2'90|2Q90|2Q 1990|90Q2|FY1990 Q2"),
        ("1990-04-01", "2nd quarter 1990|1990:Q2|1990 Quarter 2|Apr-90|Apr 90|APR90|Apr '90"),
        ("1990-04-01", "1990 Apr|1990-April|1990M04|1990m4|1990-M04|4/1990|04-1990|April, 1990"),
        ("1990-04-01", "Apr1990|1990/04|1990年4月|1990 Apr 1|1990-04-01/1990-04-07"),
        ("1990-07-01", "1990H2|H2 1990|1990-S2|1990-7"),
        ("2015-01-26", "2015-W05|2015W5|2015-W05-1|W05 2015|KW 5/2015"),
        ("2024-01-31 15:00", "2024-01-31 10:00 EST|1/31/2024 9:00 a.m. CST|31.01.2024 16:00 MEZ"),
        ("2024-01-31 15:00", "2024-01-31 10:00 America/New_York|Wed Jan 31 15:00:00 UTC 2024"),
        ("2024-01-31 15:00", "2024-01-31T16:00+01:00[Europe/Paris]|31/Jan/2024:10:00:00 -0500"),
        ("2024-01-31 15:00", "Wed Jan 31 2024 16:00:00 GMT+0100 (Central European Time)"),
        ("2024-07-31 14:00", "2024-07-31 10:00 ET|2024-07-31 16:00:00 +0200 CEST|31JUL2024:14:00"),
        ("2024-01-31 08:05:03", "2024-1-31 8:5:3|2024-01-31T08:05:03,0"),
        ("0001-01-01", "0001-01-01|0001-01-01T00:00:00"),
    ],
)
def test_periods_and_zones_as_people_write_them(start, spellings):
    expected = dt.datetime.fromisoformat(start).replace(tzinfo=dt.UTC).timestamp()
    for text in spellings.split("|"):
        column, values = read([text, None])
        assert (text, column.kind) == (text, "date")
        assert (text, values[0]) == (text, expected)


@pytest.mark.parametrize(
    "cells",
    [
        ["Jan 15", "Feb 03", "Mar 21"],
        ["2010-1", "2010-2", "2011-1"],
        ["1234-05", "4321-06"],
        ["2001-02", "2002-03", "2003-04"],
        list(pd.date_range("2024-01-01", periods=90).strftime("%b-%d")) * 10,
        list(pd.date_range("2024-01-01", periods=366).strftime("%b %d")) * 10,
        ["Q1", "Q2", "Q3"],
        ["2 weeks", "3 months", "1 year"] * 2,
        ["2m 3d", "1m 2d"],
    ],
)
def test_what_only_resembles_a_time_is_a_category(cells):
    assert read(cells)[0].kind == "category"


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["3 days 04:00:00", "-1 days +23:00:00", "0 days 00:00:00.5"], [273_600, -3600, 0.5]),
        (["1 day, 2:00:00", "0:01:00", "2 days"], [93_600, 60, 172_800]),
        (["1234:05:00", "-0:30:00", "0:00:01.250000"], [4_442_700, -1800, 1.25]),
        (["P1DT2H", "PT90M", "PT0.5S"], [93_600, 5400, 0.5]),
        (["1h 30m", "2h", "45m", "2 hours, 5 minutes"], [5400, 7200, 2700, 7500]),
        (["1:23.5", "75:00.25", "9:47", "1:00:00"], [83.5, 4500.25, 587, 3600]),
        (["18:10", "57:49", "1:02:03"], [1090, 3469, 3723]),
        (["17:45", "8:15:30"], [63_900, 29_730]),
        (["17:45", "00:00:00"], [63_900, 0]),
        (["37:30", "40:15:30"], [135_000, 144_930]),
        (["2 h", "45 min"], [7200, 2700]),
        (["1 month", "36 months"], [1, 36]),
    ],
)
def test_durations_as_people_write_them(cells, expected):
    assert read(cells)[1].tolist() == expected


def test_durations_and_their_text_stand_in_for_each_other():
    spans = pd.Series(pd.to_timedelta([1, 3], "D"))
    assert read(spans, ["2 days"])[1] == 172_800
    assert read(["1 day", "3 days"], spans)[1].tolist() == [1, 3]
    with pytest.raises(InputError, match="were in kg"):
        read(["1 kg", "3 kg"], spans)


@pytest.mark.parametrize(
    ("short", "full", "expected"),
    [
        (range(58, 75), [], range(1958, 1975)),
        ([98, 99, 0, 1], [], [1998, 1999, 2000, 2001]),
        ([30, 39], [], [2030, 2039]),
        ([40, 45], [], [1940, 1945]),
        ([45, 60, 85, 5], [], [1945, 1960, 1985, 2005]),
        ([12], [1905, 1920], [1912]),
        (range(100), [], [*range(2000, 2040), *range(1940, 2000)]),
        ([30, 50, 70, 90, 5], [], [1930, 1950, 1970, 1990, 2005]),
        ([28, 45, 60, 80, 95, 10], [], [1928, 1945, 1960, 1980, 1995, 2010]),
        ([12], [1805, 1820], [1812]),
        ([28, 50], [], [2028, 2050]),
        ([23, 35, 53], [], [2023, 2035, 2053]),
        ([98, 20, 48], [], [1998, 2020, 2048]),
    ],
)
def test_the_century_gives_a_short_span_of_likely_years(short, full, expected):
    first = choose_century(short, full, this_year=2025)
    assert [first + (year - first) % 100 for year in short] == list(expected)


def test_the_century_is_that_of_training():
    new = ["03/15/20", "03/15/75"]
    for training in (["03/15/1918", "03/15/1925"], ["1918-03-15", "1925-03-15"]):
        assert read(training, new[:1])[1] == seconds(["1920-03-15"])
    np.testing.assert_array_equal(
        read(["03/15/99", "03/15/01"], new)[1], seconds(["2020-03-15", "1975-03-15"])
    )


@pytest.mark.parametrize("form", ["%d/%m/%Y", "%m/%d/%Y", "%m/%d/%y"])
@pytest.mark.parametrize("step", ["MS", "QS"])
def test_the_first_of_every_month_has_one_sensible_reading(form, step):
    months = pd.date_range("1980-01-01", "1982-12-31", freq=step)
    np.testing.assert_array_equal(read(months.strftime(form))[1], seconds(months))


def test_twelve_days_or_twelve_months_is_asked():
    with pytest.raises(InputError, match="--date-order"):
        read([f"01/{n:02}/1980" for n in range(1, 13)])


HOURS = pd.Series(pd.date_range("2023-01-01", periods=400, freq="23h", tz="UTC"))


@pytest.mark.parametrize(
    "zone", quick(["America/Chicago", "Europe/Berlin", "+05:30", "-08:00", "UTC"], 5)
)
@pytest.mark.parametrize("rows", [slice(None), slice(None, None, 50)])
def test_times_without_a_zone_are_in_that_of_training(zone, rows):
    times = HOURS.dt.tz_convert(zone)
    local = times.dt.tz_localize(None)[rows]
    for training in (times, times.astype(str), times.dt.strftime("%d/%m/%Y %H:%M %z")):
        for new in (local, local.astype(str), HOURS[rows], times[rows].astype(str)):
            np.testing.assert_array_equal(read(training, new)[1], seconds(HOURS[rows]))


@pytest.mark.parametrize("form", ["%d/%m/%Y %H:%M:%S", "%m/%d/%y %I:%M:%S %p", "%d-%b-%Y %H:%M:%S"])
def test_many_days_with_times_read_as_a_few_do(form):
    times = pd.Series(pd.date_range("2023-01-01", periods=400, freq="86113s"))
    text = [*times.dt.strftime(form), "n/a"]
    for rows in (slice(None), slice(-9, None)):
        np.testing.assert_array_equal(read(text, text[rows])[1], [*seconds(times), np.nan][rows])
    for wrong in ("31/02/2023 10:00:00", "13/01/2023 25:00:00"):
        with pytest.raises(InputError, match=f'Row 401.*"{wrong}" is not a date'):
            read(text, [*text, wrong])


def test_a_file_keeps_its_zone(tmp_path):
    times = HOURS.dt.tz_convert("America/Chicago")
    times.to_frame("v").to_csv(tmp_path / "times.csv", index=False)
    np.testing.assert_array_equal(
        read(times, read_table(tmp_path / "times.csv")["v"])[1], seconds(HOURS)
    )


@pytest.mark.parametrize("n_rows", [1, 400])
def test_a_zone_that_training_lacked_brings_a_warning(n_rows):
    schema = infer_schema({"v": HOURS.dt.tz_localize(None)})
    for zone, risks in (("Asia/Tokyo", ["time zone"]), ("UTC", [])):
        found = read_columns({"v": HOURS[:n_rows].dt.tz_convert(zone)}, schema)
        np.testing.assert_array_equal(found.values[0], seconds(HOURS[:n_rows]))
        assert [notice.risk for notice in found.notices()] == risks


def test_dates_are_refused_where_training_had_numbers():
    with pytest.raises(InputError, match="holds dates, but held numbers"):
        read([1.7e12, 1.8e12], [dt.datetime(2024, 1, 1)])
