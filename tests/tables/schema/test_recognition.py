"""Columns that are nearly all numbers or dates are read or refused, and codes stay categories."""

import re

import numpy as np
import pandas as pd
import pytest

from densekit.errors import InputError
from densekit.spec.schema import Column, Kind, Schema
from densekit.tables import infer_schema, read_columns

DATES = list(pd.date_range("2018-01-01", periods=80, freq="5D").strftime("%Y-%m-%d"))
STREETS = ["Elm", "Oak", "Ash", "Main", "High", "Mill", "Park"]
COUNTS = range(1, 81)


def schema_of(cells):
    return infer_schema({"v": cells})


@pytest.mark.parametrize("repeats", [1, 700])
@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["32.88M", "1.08B", "12K", "950"], [32.88e6, 1.08e9, 12e3, 950]),
        (["$5m", "$1.2bn", "-$300k"], [5e6, 1.2e9, -3e5]),
        (["1,25 Mio €", "900 €", "2,5 Mio €"], [1.25e6, 900, 2.5e6]),
        (["7 million", "1.5 billion"], [7e6, 1.5e9]),
        ([f"{n}K" for n in range(10, 40)], range(10_000, 40_000, 1000)),
    ],
)
def test_thousands_millions_and_billions_are_multiplied_out(cells, expected, repeats):
    schema = schema_of(cells * repeats)
    assert schema.columns[0].high == pytest.approx(max(expected))
    [values] = read_columns({"v": cells * repeats}, schema).values
    np.testing.assert_allclose(values, list(expected) * repeats)


def test_a_scale_is_read_after_training_on_plain_numbers_of_that_size():
    assert read_columns({"v": "2.5M"}, schema_of([1e5, 4e6])).values[0] == 2.5e6
    with pytest.raises(InputError, match='"12B" is not a number'):
        read_columns({"v": "12B"}, schema_of([1, 90]))


def test_a_saved_unit_that_is_also_a_scale_stays_a_unit():
    schema = Schema((Column("v", Kind.NUMBER, low=1, high=90, unit="M"),))
    assert read_columns({"v": ["5 M", "7"]}, schema).values[0].tolist() == [5, 7]
    with pytest.raises(InputError, match="were in M"):
        read_columns({"v": "5K"}, schema)


@pytest.mark.parametrize(
    ("cells", "named"),
    [
        ([*DATES, *map(str, range(43101, 43131))], "43101"),
        ([*DATES, *(f"2019-02-{n}" for n in range(30, 42))], "2019-02-30"),
        ([*(f"{n} kg" for n in COUNTS), *(f"{10 * n} g" for n in range(1, 60))], "10 g"),
        ([f"{n} {unit}" for n in COUNTS for unit in ("cm", "km", "mm")], "1 km"),
        ([*(f"{n}.5m" for n in COUNTS), *(f"{n}00k" for n in range(1, 9))], "100k"),
        ([*(f"{n}.25B" for n in COUNTS), "2T", "3T"], "2T"),
        ([*map(str, COUNTS), "12B"], "12B"),
    ],
)
def test_many_values_in_mixed_forms_are_an_error_that_names_a_cell(cells, named):
    with pytest.raises(InputError, match=re.escape(f'column "v": "{named}"')):
        schema_of(cells)


@pytest.mark.parametrize(
    "cells",
    [
        ["4K", "8K", "2.7K"],
        ["32B", "34B", "36B", "32A"],
        [f"{band} {cup}" for band in range(28, 50, 2) for cup in ("A", "B", "C", "DD")],
        [f"{row}{seat}" for row in range(1, 40) for seat in "BK"] + ["1A", "2A", "1C"],
        [*map(str, COUNTS), *(f"{n}B" for n in range(1, 20))],
        [*map(str, range(1000, 1080)), *(f"PC {n}" for n in range(20))],
        [f"{n} {street}" for n in range(9) for street in STREETS],
        ["250 g", "500 g", "1 kg", "2 kg"],
        ["10-5-1", "12-4-0", "11-4-1"],
    ],
)
def test_sizes_seats_and_flats_stay_categories(cells):
    assert len(schema_of(cells * 12).columns[0].levels) == len(cells)
