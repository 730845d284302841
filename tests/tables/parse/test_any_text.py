"""Seeded fuzzing: any text is read or refused, and alike one cell at a time and in bulk.

Set FUZZ_ROUNDS for a longer run.
"""

import os
import random

import numpy as np
import polars as pl
import pytest
from saved_tables import quick

from densekit.errors import InputError
from densekit.spec.schema import Column, Kind, Schema
from densekit.tables import infer_schema, read_columns
from densekit.tables.parse.dates import parse_date
from densekit.tables.parse.numbers import parse_number, parse_numbers
from densekit.tables.parse.text import strip
from densekit.tables.parse.times import iso_moments, to_seconds

ROUNDS = range(int(os.environ.get("FUZZ_ROUNDS", 2)))
NUMBERS = [
    *("1,234.5", "1.234,5", "1.234", "1,234", "12", "-0.5", "(5)", "$ 7", "5 €", "25%", "1e-7"),
    *("1,5E+03", "12 kg", "5 m2", "1 234", "1'234.5", "inf", "9:30", "1:15 PM", "3 days 04:00:00"),
    *("P1DT2H", "1h 30m", "−5", "５", "12,34,567", "3 days"),
]
ISO = ["2024-01-31", "2024-02-29 23:59:59", "2024-01-31T10:00", "2024-01-31T10:00:00.25+05:30"]
DATES = [
    *ISO,
    *("01/02/2024", "31.01.24", "29-Feb-00", "Sept. 3rd, 2024", "1990Q2", "Q2-90", "1990M04"),
    *("Jan-90", "2015-W05-1", "45323", "2024年1月31日", "9999-12-31 23:59 EST"),
    *("0001-01-01 00:00 Asia/Tokyo", "Wed Jan 31 15:00:00 UTC 2024", "1/31/99 12:30:15 AM"),
    "2024-01-31 10:00 -0500",
]
PIECES = [*"0123456789000999.,-+:/ '()eE%$TZqw²٣İß\0\n\u00a0", "00", "60", "24", "am", "9" * 30]


def mutated(random, seeds):
    letters = [
        random.choice("0123456789") if letter.isdigit() and random.random() < 0.15 else letter
        for letter in random.choice(seeds)
    ]
    for _ in range(random.choice([0, 1, 1, 2, 3])):
        place = random.randrange(len(letters) + 1)
        letters[place : place + random.randrange(2)] = random.choice(["", *PIECES])
    return "".join(letters)


def cells_from(seeds, seed, count):
    chance = random.Random(seed)
    return [mutated(chance, seeds) for _ in range(count)]


@pytest.mark.parametrize("seed", quick(ROUNDS, 2))
def test_a_column_of_numbers_is_parsed_as_its_cells_are(seed):
    text = strip(pl.Series(cells_from(NUMBERS, seed, 3000)))
    written = parse_numbers(text)
    for cell, point, comma, pattern in zip(text, *written[:3], strict=True):
        alone = parse_number(cell or "")
        assert np.array_equal(alone[:2], [point, comma], equal_nan=True), cell
        assert cell is None or parse_number(written.examples[pattern]).unit == alone.unit, cell


# polars reads each of these as a time.
LENIENT = [
    *("2024-02-29 23:9:59", "2024-01-31T 0:00", "2024-02-2912:59:59", "2024-02-29 23:"),
    *("2024-02-26 23: 59:50", "2024-01-31T10:0", "2024- 1-31", "05-01-24", "2024-02-29 23:59:60"),
]


@pytest.mark.parametrize("seed", quick(ROUNDS, 2))
def test_the_shortcut_for_iso_dates_agrees_with_the_rules(seed):
    for cell in strip(pl.Series(LENIENT + cells_from(ISO, seed, 60))).drop_nulls():
        for first in ISO:
            if (moments := iso_moments(pl.Series([first, cell]))) is not None and moments[1]:
                assert (date := parse_date(cell)), cell
                assert date.seconds("dmy", 0, None) == to_seconds(moments)[1], cell


COLUMNS = [
    Column("v", Kind.NUMBER, low=0, high=5000, whole=True),
    Column("v", Kind.NUMBER, low=0.5, high=2, percent_as_fraction=False),
    Column("v", Kind.NUMBER, low=0, high=1),
    Column("v", Kind.NUMBER, low=0, high=90, convention=",", unit="%"),
    Column("v", Kind.NUMBER, low=0, high=90, convention=".", unit="h:mm"),
    Column("v", Kind.DATE, convention="mdy", zone="Europe/Paris", first_year=1890),
    Column("v", Kind.CATEGORY, levels=("0.5", "2024-01-31", "1 day, 0:00:00")),
]


@pytest.mark.parametrize("seed", quick(ROUNDS, 2))
@pytest.mark.parametrize("column", COLUMNS)
def test_a_cell_is_the_same_alone_and_among_thousands(column, seed):
    schema, by_unit = Schema((column,)), {}
    for cell in cells_from(DATES if column.kind is Kind.DATE else NUMBERS + ISO, seed, 600):
        try:
            value = read_columns({"v": cell}, schema).values[0][0]
        except InputError:
            continue
        unit = parse_number(cell.strip("\0\n\u00a0 ")).unit if column.kind is Kind.NUMBER else ""
        by_unit.setdefault(unit, {})[cell] = value
    assert sum(map(len, by_unit.values())) > 40
    plain = {c: v for c, v in by_unit[""].items() if c.replace(".", "", 1).isdigit()}
    for alone in (plain, *(by_unit[""] | by_unit.get(unit, {}) for unit in ("%", "h:mm", "days"))):
        repeats = 2500 // (len(alone) + 1) + 1
        [found] = read_columns(pl.DataFrame({"v": list(alone) * repeats}), schema).values
        np.testing.assert_array_equal(found, list(alone.values()) * repeats)


@pytest.mark.parametrize("seed", quick(ROUNDS, 2))
def test_training_reads_its_own_rows_as_prediction_does(seed):
    chance = random.Random(seed)
    for _ in range(40):
        seeds = chance.sample(chance.choice([NUMBERS, DATES]), chance.choice([1, 1, 2]))
        X = {
            "v": seeds * 2 + [mutated(chance, seeds) for _ in range(2)],
            "other": [1] * (2 * len(seeds) + 2),
        }
        try:
            schema = infer_schema(X)
        except InputError:
            continue
        column, found = schema.columns[0], read_columns(X, schema)
        assert {notice.risk for notice in found.notices()} <= {"fractions"}, X
        if column.kind in (Kind.NUMBER, Kind.DATE):
            ends = np.nanmin(found.values[0]), np.nanmax(found.values[0])
            assert ends == (column.low, column.high), X
