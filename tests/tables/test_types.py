"""Every type of column is read or refused by name, and reads alike at any length."""

import datetime as dt
import io
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from densekit.errors import InputError
from densekit.tables import as_frame, infer_schema, read_columns
from densekit.tables.schema.categories import export_spellings

DAY = 86_400
NAN = np.nan
DAYS = [dt.date(1970, 1, 2), None, dt.date(1970, 1, 4)]
MOMENTS = [dt.datetime(1970, 1, 2), None, dt.datetime(1970, 1, 4)]
SPANS = [dt.timedelta(days=1), None, dt.timedelta(days=3)]
DECIMALS = [Decimal("1.00"), None, Decimal("3.00")]
IN_UTC = pd.Series(pd.to_datetime(MOMENTS, utc=True))
NUMBERS, SECONDS, CODES = [1, NAN, 3], [DAY, NAN, 3 * DAY], [2, 0, 3]


def arrow(values, kind):
    return pa.array(values, kind)


def case(kind, expected, *columns):
    return [
        pytest.param(c, kind, expected, id=f"{type(c).__name__}-{getattr(c, 'dtype', 0) or c.type}")
        for c in columns
    ]


def with_pandas(*arrays):
    return [*arrays, *(pd.Series(pd.arrays.ArrowExtensionArray(array)) for array in arrays)]


NUMBER_TYPES = "float16 float32 float64 Int8 UInt64 Int64 Float32 Float64 object Sparse[float]"
TEXT_TYPES = "str string string[python] string[pyarrow] object category"
CASES = [
    *case(
        "number",
        NUMBERS,
        *(pd.Series([1, None, 3]).astype(name) for name in NUMBER_TYPES.split()),
        pd.Series(DECIMALS),
        *(
            pl.Series([1, None, 3]).cast(t)
            for t in (pl.UInt8, pl.Int128, pl.Float16, pl.Decimal(9, 2))
        ),
        *with_pandas(
            *(arrow(DECIMALS, t(9, 2)) for t in (pa.decimal32, pa.decimal128, pa.decimal256)),
            arrow([1, None, 3], pa.uint64()),
            arrow([1, None, 3], pa.float32()).cast(pa.float16()),
            pc.run_end_encode(pa.array([1.0, None, 3.0])),
        ),
    ),
    *case("number", [100, NAN, 300], arrow([100, None, 300], pa.decimal128(5, -2))),
    *case(
        "number",
        SECONDS,
        *(pd.Series(SPANS, dtype=name) for name in ("m8[s]", "m8[ns]", "object")),
        pd.Series([pd.Timedelta(days=1), pd.NaT, pd.Timedelta(days=3)], dtype=object),
        pl.Series(SPANS, dtype=pl.Duration("ms")),
        *with_pandas(*(arrow(SPANS, pa.duration(unit)) for unit in ("s", "ns"))),
    ),
    *case(
        "number",
        [60, NAN, 3600],
        pd.Series([dt.time(0, 1), None, dt.time(1)]),
        pl.Series([dt.time(0, 1), None, dt.time(1)]),
        *with_pandas(arrow([60, None, 3600], pa.time32("s"))),
    ),
    *case(
        "date",
        SECONDS,
        *(pd.Series(MOMENTS, dtype=name) for name in ("M8[s]", "M8[ns]", "object", "period[D]")),
        pd.Series(DAYS),
        pd.Series(MOMENTS, dtype="period[h]").astype(object),
        *(IN_UTC.dt.tz_convert(z) for z in ("UTC", "Asia/Tokyo", "+05:45", "dateutil/Asia/Baku")),
        IN_UTC.dt.tz_convert("-03:00").astype(object),
        pl.Series(DAYS),
        pl.Series(MOMENTS, dtype=pl.Datetime("ns", "Europe/Paris")),
        pa.array(pd.Series(MOMENTS, dtype="period[D]")),
        *with_pandas(
            arrow(DAYS, pa.date32()),
            arrow(DAYS, pa.date64()),
            *(arrow(MOMENTS, pa.timestamp(*t)) for t in (["s"], ["ns", "+05:30"], ["ms", "CET"])),
        ),
    ),
    *case(
        "category",
        CODES,
        *(pd.Series(["a", None, "b"], dtype=name) for name in TEXT_TYPES.split()),
        *(pd.Series(v, dtype="category") for v in (SPANS, MOMENTS, [0.1, None, 0.3], IN_UTC)),
        pd.Series(MOMENTS, dtype="period[D]").astype("category"),
        pd.Series([False, None, True], dtype="boolean"),
        pd.Series([b"a", None, b"b"]),
        pd.cut(pd.Series([1, None, 3]), [0, 2, 4]),
        pd.Series([pd.Interval(0, 1), None, pd.Interval(1, 2)]),
        pa.array(pd.Series([pd.Interval(0, 1), None, pd.Interval(1, 2)])),
        pl.Series(["a", None, "b"], dtype=pl.Categorical),
        pl.Series(["a", None, "b"], dtype=pl.Enum(["b", "a", "c"])),
        arrow([UUID(int=1).bytes, None, UUID(int=2).bytes], pa.uuid()),
        *with_pandas(
            arrow(["a", None, "b"], pa.large_string()),
            arrow([b"a", None, b"b"], pa.binary(1)),
            arrow([False, None, True], pa.bool_()),
            pa.array([7, None, 9]).dictionary_encode(),
            pa.array(SPANS).dictionary_encode(),
        ),
        arrow(["a", None, "b"], pa.string_view()),
        pa.table(pl.DataFrame({"v": ["a", None, "b"]}, {"v": pl.Categorical}))["v"].chunk(0),
        pa.table(pl.DataFrame({"v": ["a", None, "b"]}, {"v": pl.Enum(["b", "a"])}))["v"].chunk(0),
        pc.run_end_encode(pa.array(["a", None, "b"])),
    ),
    *case(
        "ignored",
        None,
        pd.Series([[1], None, [2, 3]]),
        pd.Series([{"a": 1}, None, {}]),
        pl.Series([{"a": 1}, None, {"a": 2}]),
        pl.Series([None] * 3),
        *with_pandas(arrow([[1], None, [2]], pa.list_(pa.decimal256(9))), pa.nulls(3)),
        arrow([[("a", 1)], None, []], pa.map_(pa.string(), pa.int8())),
    ),
]


def frame_of(cells, repeats):
    other = np.arange(3.0 * repeats)
    if isinstance(cells, pd.Series):
        return pd.concat([cells] * repeats, ignore_index=True).to_frame("v").assign(other=other)
    if isinstance(cells, pl.Series):
        return pl.DataFrame({"v": pl.concat([cells] * repeats), "other": other})
    return pa.table({"v": pa.chunked_array([cells] * repeats), "other": other})


@pytest.mark.parametrize(("cells", "kind", "expected"), CASES)
def test_a_column_reads_alike_at_any_length(cells, kind, expected):
    frames = {repeats: frame_of(cells, repeats) for repeats in (1, 10, 100)}
    for training in (frames[1], frames[100]):
        schema = infer_schema(training)
        assert schema.columns[0].kind == kind
        for repeats, frame in frames.items():
            for given in (frame, as_frame(frame)):
                found = read_columns(given, schema)
                np.testing.assert_array_equal(found.values[0], expected and expected * repeats)
                assert found.warnings == []


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (pd.DataFrame({"v": [1j, 2j]}), 'Column "v".*complex128'),
        (pa.table({"v": arrow([(1, 2, 3)], pa.month_day_nano_interval())}), '"v".*month_day_nano'),
        (pa.table([[1], [2]], names=["v", "v"]), 'called "v"'),
        ({"v": np.array(["\ud800"], object)}, 'Column "v"'),
    ],
)
def test_what_cannot_be_read_is_refused_by_name(X, message):
    with pytest.raises(InputError, match=message):
        infer_schema(X)
    with pytest.raises(InputError, match='"v"'):
        read_columns(X, infer_schema({"v": [1.5, 2.5]}))


@pytest.mark.parametrize("dtype", ["str", "string[python]", "category", "object"])
def test_text_with_thousands_of_values(dtype):
    names = [f"shop {n % 1500:04}" for n in range(4500)]
    X = pd.DataFrame({"v": pd.Series(names, dtype=dtype)})
    [codes] = read_columns(X, infer_schema(X)).values
    assert codes.tolist() == [2 + n % 1500 for n in range(4500)]


@pytest.mark.parametrize(
    "cells",
    [
        pd.Series(SPANS),
        pd.Series(MOMENTS),
        pd.Series(MOMENTS, dtype="period[D]"),
        pd.Series([0.1, None, 1e-7], dtype="float32"),
        pd.Series([False, None, True]),
    ],
)
def test_an_export_knows_typed_categories_as_pandas_prints_them(cells):
    known = export_spellings(infer_schema(cells.astype("category").to_frame("v")))[0]
    for texts in (cells.dropna().astype(str), cells.dropna().map(str)):
        assert [known.get(text) for text in texts] == [2, 3]


def test_unused_pandas_categories_are_not_reported():
    X = pd.DataFrame({"v": pd.Categorical(["a", "c"] * 20, categories=["a", "b", "c", "d"])})
    assert read_columns(X, infer_schema({"v": ["a", "z"]})).unseen == {"v": ["c"]}


@pytest.mark.parametrize(
    "frequency", ["Y", "Y-JUN", "Q", "Q-MAR", "M", "W", "W-WED", "D", "2D", "h", "min", "s"]
)
def test_periods_in_parquet_from_pandas_start_when_pandas_says(frequency):
    periods = pd.Series([*pd.period_range("1969-11-05", periods=40, freq=frequency), None])
    file = io.BytesIO()
    periods.to_frame("v").to_parquet(file)
    found = as_frame(pl.read_parquet(file.getvalue())).frame["v"].to_numpy()
    np.testing.assert_array_equal(found, periods.dt.start_time)


def test_pandas_still_has_the_private_method_that_makes_one_row_quick():
    """If this fails, `cells.unpack` is right but slow, and needs the method's successor."""
    X = pd.DataFrame({"a": [1.5], "b": ["x"], "c": pd.Categorical([7])})
    assert [list(cells) for cells in X._iter_column_arrays()] == [[1.5], ["x"], [7]]
