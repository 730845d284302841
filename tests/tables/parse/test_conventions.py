import datetime as dt
import re
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from densekit.errors import InputError
from densekit.spec.schema import Kind
from densekit.tables import Table, infer_schema, read_columns


def read(cells, others=None, **settings):
    table = Table(pl.DataFrame({"v": cells} | (others or {})), **settings)
    schema = infer_schema(table)
    return schema.columns[0].kind, read_columns(table, schema).values[0]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.234", "2.345"], [1.234, 2.345]),
        (["1,234", "1,234,567"], [1234, 1234567]),
        (["1,234", "0,125"], [1.234, 0.125]),
        (["1.234", "2,5"], [1234, 2.5]),
        (["12.500", "3.250", "987"], [12500, 3250, 987]),
        (["1'234.5", "12,34,567.5"], [1234.5, 1234567.5]),
        (["−5", "5-", "(5)", "+5", "５"], [-5, -5, -5, 5, 5]),
        (["-$5", "$-5", "$ (5.50)", "USD 7", "8"], [-5, -5, -5.5, 7, 8]),
        (["12 kg", "3.5kg"], [12, 3.5]),
        (["5 m²", "12m²"], [5, 12]),
        (["270.5 K", "301\u00a0K"], [270.5, 301]),
        (["2.25 K", "1.25 M", "950"], [2250, 1.25e6, 950]),
        (["$2.25 K", "$3.75 K"], [2250, 3750]),
        (["12.50-", "30.25-"], [-12.5, -30.25]),
        (["36 months", "60 months"], [36, 60]),
        (["1,5E+03", "2,5"], [1500, 2.5]),
        (["1e-30", "1e30", "1000000000.25"], [1e-30, 1e30, 1e9 + 0.25]),
        (["9:30", "1:15 PM", "12:00 am", "25:00:30"], [34200, 47700, 0, 90030]),
        (["1", "NA", "-", "#DIV/0!", "None", " ", "NaN", "?"], [1] + [np.nan] * 7),
    ],
)
def test_numbers_as_people_write_them(cells, expected):
    kind, values = read(cells)
    assert kind is Kind.NUMBER
    np.testing.assert_array_equal(values, expected)


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.integers(-(10**12), 10**12), min_size=1, max_size=5),
    st.sampled_from([",.", ".,", " ,", "'."]),
    st.sampled_from(["{}", "£{}", "{} €", "{}%"]),
)
def test_any_amount_comes_back_from_any_format(cents, marks, form):
    text = [form.format(f"{c / 100:,.2f}".translate(str.maketrans(",.", marks))) for c in cents]
    assert read(text)[1].tolist() == [c / 100 for c in cents]


@pytest.mark.parametrize(
    ("text", "moment"),
    [
        ("2024-01-31", "2024-01-31"),
        ("2024/1/31 8:05", "2024-01-31 08:05"),
        ("2024-01-31T10:00:00.25+05:30", "2024-01-31 04:30:00.25"),
        ("2024-01-31 10:00:00 -0500", "2024-01-31 15:00"),
        ("2024-01-31 10:00:00 UTC", "2024-01-31 10:00"),
        ("01.02.2024", "2024-02-01"),
        ("31-01-24", "2024-01-31"),
        ("1/31/1999 12:30:15 AM", "1999-01-31 00:30:15"),
        ("31-Jan-99", "1999-01-31"),
        ("31JAN2024", "2024-01-31"),
        ("Sept. 3rd, 2024", "2024-09-03"),
        ("3. März 2024", "2024-03-03"),
        ("Wed, 31 Jan 2024 10:00:00 GMT", "2024-01-31 10:00"),
        ("2024年1月31日", "2024-01-31"),
        ("March 2024", "2024-03-01"),
        ("2024-03", "2024-03-01"),
        ("05/05/1950", "1950-05-05"),
    ],
)
def test_dates_as_people_write_them(text, moment):
    kind, values = read([text, "n/a"])
    assert kind is Kind.DATE
    assert values[0] == dt.datetime.fromisoformat(moment).replace(tzinfo=dt.UTC).timestamp()
    assert np.isnan(values[1])


def test_ambiguous_numbers_are_settled_by_the_table_or_the_user():
    with pytest.raises(InputError, match=r'column "v": "1,234" could be 1234 or 1.234.*--decimal'):
        read(["1,234"])
    with pytest.raises(InputError, match="--decimal"):
        read(["1.234"], separator=";")
    assert read(["1,234"], decimal=",")[1] == 1.234
    assert read(["1,234"], {"w": ["0.5"]})[1] == 1234
    assert read(["1.234"], {"w": ["0,5"]})[1] == 1234


def test_ambiguous_dates_are_settled_by_the_table_or_the_user():
    january, february = (dt.datetime(2024, m, 3 - m, tzinfo=dt.UTC).timestamp() for m in (1, 2))
    with pytest.raises(InputError, match=r'column "v": "01/02/2024" could .*--date-order'):
        read(["01/02/2024"])
    assert read(["01/02/2024"], date_order="mdy")[1] == january
    assert read(["01/02/2024"], {"w": ["13/02/2024"]})[1] == february
    assert read(["01/02/2024", "01/13/2024"])[1][0] == january


@pytest.mark.parametrize(
    ("others", "slip"),
    [
        (["1.5", "2.5"], "12,5x"),
        (["1", "2"] * 20, "l"),
        (["1.5", "2.25"], "3,5"),
        (["$5", "$6"], "€7"),
        (["5 kg", "6 kg"], "700 g"),
        (["25%", "40%"], "0.3"),
        (["0.25", "0.4"], "30%"),
        (["5", "6"], "7 million"),
        (["1,234.5"] + ["2,345"] * 40, "1,23"),
        (["2024-01-05", "2024-01-06"], "2024-02-30"),
        (["13/01/2024", "14/01/2024"], "01/15/2024"),
    ],
)
def test_one_mistyped_cell_is_an_error_that_names_it(others, slip):
    with pytest.raises(InputError, match=re.escape(f'Row {len(others)}, column "v": "{slip}"')):
        read([*others, slip], decimal=".")


def test_one_slip_does_not_decide_what_all_the_other_cells_mean():
    with pytest.raises(InputError):
        read(["1,234"] * 40 + ["1,23"])


def test_a_word_among_many_different_numbers_is_an_error():
    with pytest.raises(InputError, match=r'"ask" \(and 19 more cells\) is not a number'):
        read([*map(str, range(80)), *["ask"] * 20])


@pytest.mark.parametrize("cells", [[1.0, np.inf], ["1", "-inf"], ["1,5", "1e999"]])
def test_an_infinite_value_is_an_error_that_names_it(cells):
    with pytest.raises(InputError, match='Row 1, column "v": the value is infinite'):
        read(cells)


@pytest.mark.parametrize("n_rows", [40, 3000])
@pytest.mark.parametrize("cell", ["73483¹", "12.5²", "10³", "²51", "7₂", "51①", "1½", "5¹ m²"])
def test_a_footnote_mark_is_no_digit(cell, n_rows):
    clean = [str(1000 + 37 * n) for n in range(n_rows)]
    with pytest.raises(InputError, match=f'"{cell}" is not a number'):
        read([*clean, cell])
    with pytest.raises(InputError, match=f'"{cell}" is not a number'):
        read_columns({"v": [*clean, cell]}, infer_schema({"v": clean}))


def test_a_footnote_mark_is_no_digit_of_a_date():
    with pytest.raises(InputError, match='"2024-03-1²" is not a date'):
        read(["2024-03-05", "2024-03-06", "2024-03-1²"])


@pytest.mark.parametrize("n_rows", [1, 3000])
def test_older_models_still_read_a_superscript_as_a_digit(n_rows):
    schema = infer_schema({"v": [100, 200]})
    older = replace(schema, columns=(replace(schema.columns[0], normalises=False),))
    values = read_columns({"v": [f"{n}²" for n in range(n_rows)]}, older).values[0]
    assert values.tolist() == [10 * n + 2 for n in range(n_rows)]


def test_open_bands_are_categories():
    assert read(["25-", "30-", "35-"] * 3)[0] is Kind.CATEGORY
