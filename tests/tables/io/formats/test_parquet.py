import datetime as dt
import io
import os
from decimal import Decimal

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from densekit.errors import InputError
from densekit.tables.io.files import ReadOptions, read_chunks
from densekit.tables.io.formats.parquet import is_plain_scan


def saved(*columns, names):
    pq.write_table(pa.table(list(columns), names=names), file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize("zone", ["+05:30", "+05:45", "+01:00", "Europe/Oslo"])
@pytest.mark.parametrize("size", [None, 1])
def test_times_keep_their_instant_and_their_clock(tmp_path, capfd, zone, size):
    times = pd.date_range("2024-01-01", periods=600, freq="h", tz=zone)
    pd.DataFrame({"t": times}).to_parquet(path := tmp_path / "t.parquet")
    before = dict(os.environ)
    found = pl.concat(c.frame for c in read_chunks(path, ReadOptions(), lambda _: False, size))["t"]
    assert found.dt.epoch("s").to_list() == [time.timestamp() for time in times]
    assert found.dt.hour().to_list() == times.hour.tolist()
    assert os.environ == before and not capfd.readouterr().err


def test_polars_plans_still_show_which_scans_can_be_sliced(tmp_path):
    pl.DataFrame({"n": range(9)}).write_parquet(path := tmp_path / "n.parquet")
    scan = pl.scan_parquet(path)
    others = [scan.filter(pl.col("n") > 2), scan.sort("n"), scan.join(scan, on="n")]
    assert is_plain_scan(scan), "polars words its plans differently now"
    assert not any(map(is_plain_scan, others)), "polars words its plans differently now"


def test_polars_still_needs_its_variable_for_offsets():
    content = pd.DataFrame({"t": pd.date_range("2024-01-01", periods=1, tz="+05:30")}).to_parquet()
    with pytest.raises((pl.exceptions.PanicException, pl.exceptions.PolarsError)):
        pl.scan_parquet(content).collect()  # If this works, delete `_allowing_offsets`.


def test_periods_and_categorical_durations_are_temporal(read):
    months = pd.period_range("2024-01", periods=2, freq="M")
    waits = pd.Categorical(pd.to_timedelta([1, 2], "h"))
    frame = read(pd.DataFrame({"month": months, "wait": waits}).to_parquet())
    assert frame["month"].cast(pl.Date)[1] == dt.date(2024, 2, 1)
    assert frame["wait"][1] == dt.timedelta(hours=2)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (saved(pa.array([Decimal(1)], pa.decimal256(50, 2)), names=["x"]), '"x": .*decimal256'),
        (saved([1], [2], names=["a", "a"]), "two columns have one name.*'a'"),
    ],
    ids=["decimal256", "names"],
)
def test_what_cannot_be_read_is_refused_by_name(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)
