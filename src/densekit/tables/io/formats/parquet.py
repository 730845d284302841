"""Parquet files, whole or in chunks, including those that polars does not open by itself."""

import base64
import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import numpy as np
import polars as pl

from densekit.tables.io.content import Content
from densekit.tables.parse.zones import zone_of_offset
from densekit.tables.table import Table, check_width

_SAMPLE_ROWS = 1024
_MOST_DIGITS = 38
_OFFSET = r"([-+])([0-9]{2}):([0-9]{2})"
_ANY_ZONE = "POLARS_IGNORE_TIMEZONE_PARSE_ERROR"
_any_zone_lock = threading.Lock()


def parquet_frames(content: Content, origin: Table, size: int | None) -> Iterator[pl.DataFrame]:
    """Yield at least one frame, each of about `size` bytes; for None, the whole file."""
    schema = base64.b64decode(pl.read_parquet_metadata(content).get("ARROW:schema", ""))
    has_offsets = re.search(_OFFSET.encode() + b"\0", schema) is not None
    allowing = _allowing_offsets if has_offsets else nullcontext
    with allowing():
        scan = _checked(pl.scan_parquet(content, glob=False, hive_partitioning=False), origin)
        frames = slices(scan, size) if size else iter([scan.collect()])
    while True:
        with allowing():
            frame = next(frames, None)
        if frame is None:
            return
        yield frame


def is_plain_scan(frame: pl.LazyFrame) -> bool:
    """Whether a slice of the frame is taken by a Parquet scan itself, as its plan shows.

    Then slices are quick, and better than polars' batches, which hold several row groups at once.
    """
    plan = frame.slice(1, 1).explain()
    is_direct = plan.count("Parquet SCAN") == plan.count("SLICE") == plan.count("SLICE:") == 1
    return is_direct and "SELECTION" not in plan


def slices(scan: pl.LazyFrame, size: int) -> Iterator[pl.DataFrame]:
    step = rows_per_chunk(scan, size)
    for start in range(0, max(scan.select(pl.len()).collect().item(), 1), step):
        yield scan.slice(start, step).collect()


def rows_per_chunk(scan: pl.LazyFrame, size: int) -> int:
    """A power of two, as row groups often are, so that few are decoded twice."""
    sample = scan.head(_SAMPLE_ROWS).collect()
    per_row = max(sample.estimated_size() / max(sample.height, 1), 8 * sample.width, 64)
    return 1 << max(round(np.log2(size / per_row) - 0.1), 8)


@contextmanager
def _allowing_offsets() -> Iterator[None]:
    """Without this variable polars panics on a zone such as "+05:30", which pandas writes."""
    with _any_zone_lock:
        before = os.environ.get(_ANY_ZONE)
        os.environ[_ANY_ZONE] = "1"
        try:
            yield
        finally:
            if before is None:
                del os.environ[_ANY_ZONE]
            else:
                os.environ[_ANY_ZONE] = before


def _checked(scan: pl.LazyFrame, origin: Table) -> pl.LazyFrame:
    """The scan with named zones in place of offsets."""
    schema = scan.collect_schema()
    check_width(len(schema))
    zoned = []
    for position, (name, dtype) in enumerate(schema.items()):
        if isinstance(dtype, pl.Decimal) and (dtype.precision or 0) > _MOST_DIGITS:
            raise origin.error(
                f"its type is decimal256 with {dtype.precision} digits, and the limit is "
                f"{_MOST_DIGITS}. Save it as float64 or as text.",
                name,
            )
        if isinstance(dtype, pl.Datetime) and (found := re.match(_OFFSET, dtype.time_zone or "")):
            seconds = int(f"{found[1]}1") * (3600 * int(found[2]) + 60 * int(found[3]))
            zoned.append(pl.nth(position).dt.convert_time_zone(zone_of_offset(seconds)))
    return scan.with_columns(zoned) if zoned else scan
