"""A table as an .xlsx file. A value that a cell would change is written as text."""

import datetime as dt
import io
import math
from collections.abc import Iterable
from decimal import Decimal
from pathlib import Path
from typing import Any

import polars as pl

from densekit.errors import InputError
from densekit.messages import quoted

_MOST_ROWS, _MOST_COLUMNS, _MOST_CHARACTERS = 2**20, 2**14, 2**15 - 1
_MOST_DIGITS = 15
# Excel has no dates before 1900, and counts a 29 February in that year which others do not.
_FIRST_DAY, _LAST_DAY = dt.date(1900, 3, 1), dt.date(9999, 12, 31)
_FORMATS = {
    dt.date: "yyyy-mm-dd",
    dt.datetime: "yyyy-mm-dd hh:mm:ss",
    dt.time: "hh:mm:ss",
    dt.timedelta: "[h]:mm:ss",
}


class _AllDigits(float):
    """xlsxwriter formats a number with 16 digits, and a float can need 17."""

    def __format__(self, _: str) -> str:
        return repr(float(self)).removesuffix(".0").upper()


def workbook_bytes(chunks: Iterable[list[pl.Series]], path: Path) -> bytes:
    """Each chunk is a list of columns. `path` is for messages."""
    import xlsxwriter

    parts, height = [], 0
    for columns in chunks:
        parts.append(columns)
        height += len(columns[0]) if columns else 0
        if height >= _MOST_ROWS or len(columns) > _MOST_COLUMNS:
            raise InputError(f"{path}: the table is too large for a sheet. Use .csv or .parquet.")
    # In memory, so that a full disk is met by one plain write.
    file = io.BytesIO()
    book = xlsxwriter.Workbook(file, {"in_memory": True})
    sheet = book.add_worksheet()
    formats = {kind: book.add_format({"num_format": code}) for kind, code in _FORMATS.items()}
    for number, cells in enumerate(zip(*parts, strict=True)):
        values = [cells[0].name, *(value for part in cells for value in _values(part))]
        for row, value in enumerate(values):
            if not isinstance(value, str):
                sheet.write(row, number, value, formats.get(type(value)))
            # `write` would take some strings for formulas or links.
            elif sheet.write_string(row, number, value):
                raise InputError(
                    f"{path}, row {row + 1}, column {quoted(cells[0].name)}: a workbook's cell "
                    f"holds {_MOST_CHARACTERS:,} characters, and this has more. Use .csv or "
                    ".parquet."
                )
    book.close()
    return file.getvalue()


def _values(cells: pl.Series) -> list[Any]:
    if not cells.dtype.is_temporal():
        return [_number(v) if isinstance(v, int | float | Decimal) else v for v in cells.to_list()]
    # A cell has no zone, and its times go down to milliseconds.
    if cells.dtype == pl.Duration:
        return cells.to_list()
    fits = pl.repeat(getattr(cells.dtype, "time_zone", None) is None, len(cells), eager=True)
    if cells.dtype != pl.Time:
        fits &= cells.dt.date().is_between(_FIRST_DAY, _LAST_DAY)
    if cells.dtype != pl.Date:
        fits &= cells.dt.nanosecond() % 10**6 == 0
    fits = fits.fill_null(False)
    moments = cells.zip_with(fits, cells.clear(len(cells))).to_list()
    texts = cells.dt.to_string().to_list()
    return [text if moment is None else moment for moment, text in zip(moments, texts, strict=True)]


def _number(value: int | float | Decimal) -> object:
    if isinstance(value, bool):
        return value
    if isinstance(value, float):
        return _AllDigits(value) if math.isfinite(value) else None if value != value else str(value)
    text = format(Decimal(value), "f")
    digits = (text.rstrip("0") if "." in text else text).replace(".", "").lstrip("-0")
    return text if len(digits) > _MOST_DIGITS else float(value)
