import datetime as dt
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from saved_tables import as_csv, cells, orders

from densekit.errors import InputError
from densekit.tables import infer_schema, read_table
from densekit.tables.io.files import ReadOptions, load_table


def describe(name, values, **overrides):
    return infer_schema({name: values, "other": [0.5] * len(values)}, **overrides).columns[0]


SENTENCES = [f"the parcel came {n} days late" for n in range(30)]


@pytest.mark.parametrize(
    ("name", "values", "kind", "note"),
    [
        ("area", ["01234", "20095"], "category", "codes with leading zeros"),
        ("zip", [1234, 20095, 1234], "category", "codes"),
        ("zip", ["12345", "20095", "12345", "K1A 0B1"], "category", ""),
        ("store_id", [3.0, 4.0, 3.0, None], "category", "codes"),
        ("lines_of_code", [10, 20, 10], "number", ""),
        ("paid", [10, 20, 30], "number", ""),
        ("x", list(range(100)), "number", ""),
        ("created", list(range(1_700_000_000, 1_700_000_030)), "number", ""),
        ("CustomerID", [7, 3, 9], "ignored", "an identifier"),
        ("Unnamed: 0", [0, 1, 2], "ignored", "an identifier"),
        ("id", [2**62, 2**62 + 1], "ignored", "an identifier"),
        ("token", [f"u{n}x" for n in range(30)], "ignored", "an identifier"),
        ("comment", SENTENCES, "text", ""),
        ("answer", SENTENCES[:3] * 10, "category", ""),
        ("shop", [f"s{n % 500}" for n in range(600)], "category", ""),
        ("rooms", ["1", "2", "3", "4", "5+"] * 4, "category", ""),
        ("style", ["1Story", "2Story", "1.5Fin"], "category", ""),
        ("version", ["1.2.10", "1.3.11"], "category", ""),
        ("season", ["2010-11", "2011-12", "2012-13"], "category", ""),
        ("parent", [f"{n / 10:04}" for n in range(11, 99)] * 2 + ["A", "B"], "category", ""),
        ("subject", [*map(str, range(100, 160)), "207a", "207b", "208a"] * 2, "category", ""),
        ("band", ["18-25", "26-35"], "category", ""),
        ("order_date", [45300, 45301], "date", "spreadsheet day numbers"),
        ("date", [20240131, 20240201], "date", "yyyymmdd"),
        ("member", ["Yes", "no", "Y", "NA"], "category", "true or false"),
        ("blank", [None, None], "ignored", "empty"),
        ("blank", ["n/a", ""], "ignored", "empty"),
        ("tags", pl.Series([["a"], ["b"]]), "ignored", "not single values"),
    ],
)
def test_kinds_of_column_are_told_apart(name, values, kind, note):
    column = describe(name, values)
    assert (column.kind, column.note) == (kind, note)


@pytest.mark.parametrize(
    ("values", "levels"),
    [
        (["NA", "US", "DE"], ("DE", "NA", "US")),
        (["NA", "EMEA", "APAC"], ("APAC", "EMEA", "NA")),
        (["NA", "red", "blue", "?"], ("blue", "red")),
        (["None", "Low", "High"], ("High", "Low", "None")),
        (["+", "-"], ("+", "-")),
        (["Paris", "Paris", "PARIS ", "paris."], ("Paris",)),
        (["café", "café", "cafe\u0301"], ("café",)),
        (["AA", "Aa", "aa"], ("AA", "Aa", "aa")),
        (["01234", "01234", "1234", "00100"], ("00100", "01234")),
        (["yes", "yes", "TRUE", "no"], ("no", "yes")),
        ([True, False, None], ("false", "true")),
    ],
)
def test_spellings_of_one_category_are_one_level(values, levels):
    assert describe("v", values).levels == levels


def test_overrides_take_names_in_any_case_or_positions():
    assert describe("Rooms", [1.0, 2.0], categorical="rooms").levels == ("1", "2")
    assert describe("v", ["007", "010"], numeric=[0]).high == 10
    assert describe("v", ["yes", "no"], numeric="v").high == 1
    assert describe("v", ["1", "2", "x"], ignore="v").kind == "ignored"
    with pytest.raises(InputError, match=r'no column "room" to ignore\. Did you mean "rooms"'):
        describe("rooms", [1], ignore="room")
    with pytest.raises(InputError, match="just one of"):
        describe("v", [1], ignore="v", numeric="v")


def test_a_file_and_every_kind_of_frame_give_the_same_decisions(tmp_path):
    frame, path = orders(), tmp_path / "orders.csv"
    path.write_bytes(as_csv(cells(frame)))
    sources = [
        load_table(path, ReadOptions()),
        read_table(path),
        frame.lazy(),
        frame.to_arrow(),
        frame.to_pandas(),
        frame.to_pandas().convert_dtypes(),
        frame.to_pandas().astype(object),
        pd.read_csv(path, dtype=str, keep_default_na=False),
        frame.to_dicts(),
    ]

    def decisions(source):
        return [(c.name, c.kind, c.levels, c.low, c.high) for c in infer_schema(source).columns]

    for source in sources:
        assert decisions(source) == decisions(frame)


def test_rows_of_mixed_objects_are_read_column_by_column():
    schema = infer_schema(
        [
            [1, "a", dt.date(1970, 1, 2), Decimal("0.5"), np.float32(2), dt.timedelta(minutes=1)],
            [None, np.nan, pd.NaT, 2, "n/a", pd.NA],
        ]
    )
    assert not schema.named
    assert [(c.kind, c.high) for c in schema.columns] == [
        *[("number", 1), ("category", 0), ("date", 86400)],
        *[("number", 2), ("number", 2), ("number", 60)],
    ]


def test_pandas_categories_and_time_zones_are_respected():
    at = pd.to_datetime(["1970-01-01 01:00", None]).tz_localize("Europe/Paris")
    grade, moment = infer_schema(pd.DataFrame({"grade": pd.Categorical([1, 2]), "at": at})).columns
    assert (grade.levels, moment.kind, moment.high) == (("1", "2"), "date", 0)


@pytest.mark.slow
def test_pandas_frames_need_no_pyarrow():
    code = (
        "import sys; sys.modules['pyarrow'] = None\n"
        "import pandas as pd; from densekit.tables import infer_schema\n"
        "frame = pd.DataFrame({'a': ['x', None], 'b': pd.array([1, None])})\n"
        "print(*(column.kind for column in infer_schema(frame).columns))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "category number\n"


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.zeros(3), "Reshape your data"),
        ([[1, 2], [3]], "same length"),
        (np.zeros((0, 2)), "empty"),
        (np.zeros((2, 0)), "0 feature"),
        (np.zeros((1, 100_001)), "the limit is 100,000"),
        (np.ones((2, 2), complex), "Complex"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), 'called "a"'),
        (pa.table({"id": [1, 2]}), "No column is left"),
        ("orders.csv", "read_table"),
    ],
)
def test_what_is_not_a_table_is_refused(X, message):
    with pytest.raises(InputError, match=message):
        infer_schema(X)
