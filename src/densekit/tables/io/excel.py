"""Workbooks, with each cell as the text that a CSV export would hold at full precision."""

import datetime as dt
import re
from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal
from itertools import chain
from typing import Any
from xml.etree.ElementTree import ParseError

import numpy as np
import polars as pl
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from densekit.messages import listed, quoted
from densekit.tables.io.header import find_layout
from densekit.tables.io.layout import Layout, ReadOptions
from densekit.tables.io.sheet_scan import SheetScan, scan_sheets
from densekit.tables.io.unpacking import Content, opened
from densekit.tables.parse.text import spelling
from densekit.tables.table import Table

_DECIMAL_COMMA = re.compile(r"\W*[0-9.]+,[0-9]+\W*")
_ISO_DURATION = r"^(-?)PT([0-9]+)H([0-9]+)M([0-9.]+)S$"  # OpenDocument's, of a day or more.


def read_sheet(content: Content, origin: Table, options: ReadOptions) -> tuple[Table, Layout]:
    """The rows below the header."""
    try:
        with opened(content) as file:
            scans = scan_sheets(file)
            file.seek(0)
            book = CalamineWorkbook.from_filelike(file)
        name = _largest_or_first(book, scans) if options.sheet is None else options.sheet
        name = _sheet_name(book.sheet_names, name, origin)
        if (n_sheets := len(book.sheet_names)) > 1:
            origin = replace(origin, source=f"{origin.source}, sheet {quoted(name)}")
            note = f"Read sheet {quoted(name)} of {n_sheets}. Give --sheet for another."
            origin = origin.noting(note) if options.sheet is None else origin
        if name not in scans:
            origin = origin.noting(
                "In this kind of workbook, a cell shown as 25% is read as 0.25. Save it as .xlsx "
                "to read 25."
            )
        scan = scans.get(name, SheetScan())
        scan.check_extent()
        cells = _cells(book.get_sheet_by_name(name, load_merged_cells=False), scan)
    except (CalamineError, ParseError, LookupError) as error:
        raise origin.error(
            f"this is not a readable workbook ({str(error).splitlines()[0]}). "
            "Remove any password and save it again, as .xlsx or CSV."
        ) from error
    layout = find_layout(list(map(list, cells.head(options.n_top).fill_null("").rows())), options)
    frame = cells.slice(layout.start)
    frame.columns = layout.names(frame.width)
    rows = np.arange(frame.height) + layout.start + 1
    return replace(origin, frame=frame, rows=rows, typed=False), layout


def _sheet_name(names: list[str], sheet: str | int, origin: Table) -> str:
    known = {str(number): name for number, name in enumerate(names, start=1)}
    known |= {name.casefold().strip(): name for name in names}
    if (name := known.get(str(sheet).casefold().strip())) is None:
        problem = f"there is no sheet {quoted(sheet)}. The sheets are {listed(names, 12)}."
        raise origin.error(problem)
    return name


def _largest_or_first(book: CalamineWorkbook, scans: dict[str, SheetScan]) -> str:
    """The first visible sheet, unless it is so much smaller than another as to be a cover."""

    def size(name: str) -> float:
        sheet = scans.get(name) or book.get_sheet_by_name(name, load_merged_cells=False)
        area = max(sheet.height - 1, 0) * max(sheet.width - 0.9, 0)
        return min(area, 2 * sheet.n_filled) if isinstance(sheet, SheetScan) else area

    visible = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
    sizes = {name: size(name) if visible[1:] else 0 for name in visible or book.sheet_names}
    return next(name for name in sizes if 5 * sizes[name] >= max(sizes.values()))


def _cells(sheet: CalamineSheet, scan: SheetScan) -> pl.DataFrame:
    """The sheet from its first row, and from its first column that is not empty."""
    top, left = sheet.start or (0, 0)
    rows: list[list[Any]] = [[None] * sheet.width] * top + sheet.to_python(empty_as_none=True)
    for row, column in chain.from_iterable(places.tolist() for places in scan.percentages):
        values = rows[row] if row < len(rows) and 0 <= column - left < sheet.width else None
        if values and type(values[column - left]) in (float, int):
            # Moving the point keeps 0.07 from becoming 7.000000000000001.
            values[column - left] = Decimal(repr(values[column - left])).scaleb(2)
    texts = {cell for row in rows for cell in row if isinstance(cell, str)}
    commas = any(map(_DECIMAL_COMMA.fullmatch, texts))
    columns = (_as_text(values, commas) for values in zip(*rows, strict=True))
    return pl.DataFrame({str(number): cells for number, cells in enumerate(columns)})


def _as_text(values: Sequence[Any], commas: bool) -> pl.Series:
    """`commas` says that some text in the sheet has a decimal comma. A Decimal is a percentage."""
    has_times = dt.time in set(map(type, values))

    def text(value: Any) -> str | None:
        if isinstance(value, float | Decimal):
            is_percentage, digits = isinstance(value, Decimal), str(spelling(float(value)))
            # An exponent makes a number read the same beside text with decimal commas.
            exponent = "e0" if commas and "." in digits and "e" not in digits else ""
            return f"{digits}{exponent}{'%' if is_percentage else ''}"
        if has_times and isinstance(value, dt.date) and value.year in (1900, 1904):
            value = _since_day_zero(dt.datetime(*value.timetuple()[:6]))
        return clock_text(value) if isinstance(value, dt.timedelta) else spelling(value)

    return pl.Series(list(map(text, values)), dtype=pl.String).str.replace(
        _ISO_DURATION, "${1}${2}:${3}:${4}"
    )


def _since_day_zero(moment: dt.datetime) -> dt.timedelta:
    """A time of 24 hours or more comes as a date. Excel counts a 29 February in 1900."""
    extra_days = 0 if moment.year == 1904 else 1 + (moment.month > 2)
    return moment - dt.datetime(moment.year, 1, 1) + dt.timedelta(extra_days)


def clock_text(duration: dt.timedelta) -> str:
    """Hours, minutes and seconds: "36:05:00", "-0:00:01.25"."""
    minutes, rest = divmod(abs(duration), dt.timedelta(minutes=1))
    seconds = f"{rest.total_seconds():09.6f}".rstrip("0").removesuffix(".")
    return f"{'-' if duration.days < 0 else ''}{minutes // 60}:{minutes % 60:02}:{seconds}"
