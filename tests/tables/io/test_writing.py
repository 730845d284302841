import datetime as dt
import errno
import io
import os
import signal
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import openpyxl
import polars as pl
import pyarrow.parquet as pq
import pytest

from densekit.errors import InputError
from densekit.tables.io import writing
from densekit.tables.io.writing import write_table

SUFFIXES = ["csv", "tsv", "csv.gz", "jsonl", "parquet", "xlsx"]


def written(suffix, *frames):
    write_table(iter(frames), file := io.BytesIO(), Path(f"out.{suffix}"), [])
    return file.getvalue()


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (pl.Series([2**64 - 1, 10**15 - 1], dtype=pl.UInt64), [str(2**64 - 1), 10**15 - 1]),
        (pl.Series([-(10**30)], dtype=pl.Int128), [str(-(10**30))]),
        ([Decimal("12345678901234567890.5"), Decimal("2.5")], ["12345678901234567890.5", 2.5]),
        ([0.1 + 0.2, 1.2345678901234567e300], None),
        ([float("inf"), float("nan"), 1.0], ["inf", None, 1]),
        ([dt.date(1850, 3, 1), dt.date(1900, 3, 1)], ["1850-03-01", dt.datetime(1900, 3, 1)]),
        ([dt.datetime(1900, 1, 1, 6)], ["1900-01-01 06:00:00.000000"]),
        ([dt.datetime(2024, 1, 1, 6, 0, 0, 7)], ["2024-01-01 06:00:00.000007"]),
        ([dt.datetime(2024, 1, 1, tzinfo=dt.UTC)], ["2024-01-01 00:00:00.000000+00:00"]),
        ([dt.datetime(2024, 1, 1, 6, 30), None, dt.datetime(2024, 1, 2)], None),
        ([dt.timedelta(hours=36)], None),
        ([dt.timedelta(hours=-6.5)], ["-6:30:00"]),
        ([dt.time(9, 30)], None),
        (["<r>a & b</r>", "=1+1", "{=A1}", "http://example.org", "007", "x" * 32_767], None),
        ([True, False], None),
    ],
)
def test_a_workbook_keeps_every_value(cells, expected):
    book = openpyxl.load_workbook(io.BytesIO(written("xlsx", pl.DataFrame({"x": cells}))))
    assert [cell.value for cell in book.active["A"]] == ["x", *(expected or cells)]
    assert all(cell.data_type != "f" for cell in book.active["A"])


@pytest.mark.parametrize("text", ["x" * 32_768, "😀" * 16_384], ids=["letters", "emoji"])
def test_a_cell_too_long_for_a_workbook_is_refused(text):
    with pytest.raises(InputError, match=r'row 3, column "x": .* 32,767 characters'):
        written("xlsx", pl.DataFrame({"x": ["a"]}), pl.DataFrame({"x": [text]}))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_every_type_can_be_written_and_read_again(read, suffix):
    wait = dt.timedelta(hours=50)
    frame = pl.DataFrame({"n": [2**62], "wait": [wait], "raw": [b"a"], "list": [[b"a"]]})
    again = read(written(suffix, frame, frame))
    assert again.shape == (2, 4) and again.row(1)[:2] == (2**62, wait)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("n_chunks", [1, 3])
def test_a_full_disk_is_reported_as_such(capfd, suffix, n_chunks):
    class FullDisk(io.BytesIO):
        def write(self, data):
            if self.tell() + len(data) > 200:
                raise OSError(errno.ENOSPC, "No space left on device")
            return super().write(data)

    frames = [pl.DataFrame({"x": range(3000)})] * n_chunks
    with pytest.raises(OSError, match="No space left") as caught:
        write_table(iter(frames), FullDisk(), Path(f"out.{suffix}"), [])
    assert caught.value.errno == errno.ENOSPC and not capfd.readouterr().err


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_sigterm_ends_a_long_parquet_write_and_leaves_nothing(tmp_path):
    script = """
import itertools, os, pathlib, time, polars as pl
from densekit.formats.atomic import replacing
from densekit.tables.io import writing
from densekit.tables.io.writing import write_table

def frames():
    for n in itertools.count():
        if n == 5:
            os.kill(os.getpid(), 15)
        time.sleep(0.01)
        yield pl.DataFrame({"x": [n]})

with replacing("out.parquet") as temporary, temporary.open("wb") as file:
    write_table(frames(), file, pathlib.Path("out.parquet"), [])
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, timeout=120)
    assert done.returncode == -signal.SIGTERM and not list(tmp_path.iterdir())


def test_a_wide_parquet_file_is_written_a_few_rows_at_a_time(monkeypatch):
    monkeypatch.setattr(writing, "_ROW_GROUP_BYTES", 8 * 20 * 50)
    frames = [pl.DataFrame({f"p{i}": [float(n)] * 10 for i in range(20)}) for n in range(20)]
    write_table(iter(frames), file := io.BytesIO(), Path("out.parquet"), [])
    assert pq.ParquetFile(file).num_row_groups == 4
    assert pl.read_parquet(file.getvalue()).equals(pl.concat(frames))
