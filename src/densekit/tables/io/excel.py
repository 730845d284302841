"""Workbooks, with each cell as the text that a CSV export would hold at full precision."""

from dataclasses import replace
from typing import TYPE_CHECKING, Literal
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile, ZipFile

import numpy as np
import polars as pl

from densekit.messages import listed, quoted
from densekit.spec.arrays import Array
from densekit.spec.limits import MAX_UNZIPPED_BYTES, MAX_UNZIPPED_RATIO
from densekit.tables.io.header import find_layout
from densekit.tables.io.layout import TOP_ROWS, Layout
from densekit.tables.io.lines import Content, opened
from densekit.tables.io.sheet_scan import SheetScan, Shown, as_grid, scan_sheets
from densekit.tables.parse.text import as_text
from densekit.tables.table import SPARSE_LIMIT, Table

if TYPE_CHECKING:
    from fastexcel import ExcelReader, ExcelSheet

_DAY_MS = 86_400_000
_FIRST_YEAR_DAYS = 366


def read_sheet(
    content: Content, origin: Table, sheet: str | int | None, header_row: int | None
) -> tuple[Table, Layout]:
    """The rows below the header. `sheet` is a name, or a number from 1."""
    import fastexcel

    try:
        scans = _scans(content, origin)
        book = fastexcel.read_excel(content)
        name = _largest_or_first(book, scans) if sheet is None else _name(book, sheet, origin)
        if len(book.sheet_names) > 1:
            origin = replace(origin, source=f"{origin.source}, sheet {quoted(name)}")
            if sheet is None:
                origin = origin.noting(
                    f"Read sheet {quoted(name)} of {len(book.sheet_names)}. "
                    "Give --sheet for another."
                )
        if name in scans:
            _check_extent(scans[name], origin)
        else:
            origin = origin.noting(
                "In this kind of workbook, a cell shown as 25% is read as 0.25. Save it as .xlsx "
                "to read 25."
            )
        cells = _cells(book, name, scans.get(name, SheetScan()))
    except (fastexcel.FastExcelError, BadZipFile, ParseError, LookupError, RuntimeError) as error:
        raise origin.error(
            f"this is not a readable workbook ({str(error).splitlines()[0]}). "
            "Remove any password and save it again, as .xlsx or CSV."
        ) from error
    top = cells.head(max(TOP_ROWS, header_row or 0)).iter_rows()
    layout = find_layout([[cell or "" for cell in row] for row in top], header_row)
    frame = cells.slice(layout.start)
    frame.columns = layout.names(frame.width)
    rows = np.arange(frame.height) + layout.start + 1
    return replace(origin, frame=frame, rows=rows, typed=False), layout


def _scans(content: Content, origin: Table) -> dict[str, SheetScan]:
    with opened(content) as file:
        if file.read(2) != b"PK":
            return {}
        with ZipFile(file) as archive:
            size = sum(part.file_size for part in archive.infolist())
            zipped = sum(part.compress_size for part in archive.infolist())
            if size > max(MAX_UNZIPPED_BYTES, MAX_UNZIPPED_RATIO * zipped):
                raise origin.error(
                    f"it unpacks to {size // 10**6:,} MB, and the limit is "
                    f"{MAX_UNZIPPED_BYTES // 10**6} MB or {MAX_UNZIPPED_RATIO} times its size. "
                    "Save the table as CSV."
                )
            scans = scan_sheets(archive)
            if "content.xml" in archive.namelist():  # Opening one loads all of its sheets.
                for scan in scans.values():
                    _check_extent(scan, origin)
            return scans


def _check_extent(scan: SheetScan, origin: Table) -> None:
    from xlsxwriter.utility import xl_col_to_name

    if scan.is_too_sparse:
        raise origin.error(
            f"the sheet reaches row {scan.last_row + 1:,} and column "
            f"{xl_col_to_name(scan.last_column)}, which makes {scan.n_cells:,} cells, and "
            f"{SPARSE_LIMIT}. Delete the stray cells; Ctrl+End leads to them."
        )


def _name(book: "ExcelReader", sheet: str | int, origin: Table) -> str:
    names = {str(number): name for number, name in enumerate(book.sheet_names, start=1)}
    names |= {name.casefold().strip(): name for name in book.sheet_names}
    if (name := names.get(str(sheet).casefold().strip())) is None:
        sheets = listed(book.sheet_names, 12)
        raise origin.error(f"there is no sheet {quoted(sheet)}. The sheets are {sheets}.")
    return name


def _load(
    book: "ExcelReader", name: str, dtype: Literal["string", "float", "boolean", "duration"]
) -> "ExcelSheet":
    return book.load_sheet(name, header_row=None, skip_rows=0, dtypes=dtype)


def _largest_or_first(book: "ExcelReader", scans: dict[str, SheetScan]) -> str:
    """The first visible sheet, unless it is so much smaller than another as to be a cover."""
    if len(book.sheet_names) == 1:
        return book.sheet_names[0]
    sizes: dict[str, float] = {}
    hidden: dict[str, float] = {}
    for name in book.sheet_names:
        if (scan := scans.get(name)) is None:
            sheet = _load(book, name, "string")
            height, width, is_visible = sheet.height, sheet.width, sheet.visible == "visible"
        else:
            height, width, is_visible = scan.last_row + 1, scan.width, scan.is_visible
        size = max(height - 1, 0) * max(width - 0.9, 0)
        (sizes if is_visible else hidden)[name] = min(size, 2 * scan.n_filled) if scan else size
    sizes = sizes or hidden
    return next(name for name, size in sizes.items() if 5 * size >= max(sizes.values()))


def _cells(book: "ExcelReader", name: str, scan: SheetScan) -> pl.DataFrame:
    sheet = _load(book, name, "string")
    texts, places = sheet.to_polars(), [info.absolute_index for info in sheet.selected_columns]
    del sheet  # It holds the cells a second time.
    used = [text.name for text in texts if text.count()]
    # As text, the library rounds numbers to nine decimals, so those are read a second time.
    numbers = _load(book, name, "float").to_polars()
    commas = any(texts[n].str.contains(r"^\W*[0-9.]+,[0-9]+\W*$").any() for n in used)
    huge = any((numbers[n].abs() >= 1e16).any() for n in used)
    shown = as_grid(scan.marks, texts.height, places, np.int8(Shown.PLAIN))
    # Only another reading tells a number from text that looks like one: text is neither true
    # nor false.
    tell_apart = commas or huge or (shown == Shown.PERCENT).any()
    stored = _load(book, name, "boolean").to_polars() if tell_apart else None
    # As text, a time or a duration is a moment near the calendar's day zero, in 1900 or 1904.
    timed = (shown == Shown.ELAPSED).any() or any(
        texts[n].str.contains(r"^(1899|190[0345])-..-.. ").any() for n in used
    )
    times = _load(book, name, "duration").to_polars() if timed else None
    if scan.durations:
        grid = as_grid(scan.durations, texts.height, places, np.float64(np.nan))
        own = pl.DataFrame(grid, texts.columns, orient="row", nan_to_null=True)
        times = own.cast(pl.Int64).cast(pl.Duration("ms"))
    columns = texts.get_columns()
    for n, text in enumerate(columns):
        if text.count() or shown[:, n].any():
            is_number = None if stored is None else stored[text.name].is_not_null()
            columns[n] = _exact(text, numbers[text.name], is_number, shown[:, n], commas)
            if times is not None:
                columns[n] = _with_durations(columns[n], times[text.name], shown[:, n])
    return pl.DataFrame(columns)


def _exact(
    text: pl.Series, number: pl.Series, is_number: pl.Series | None, shown: Array, commas: bool
) -> pl.Series:
    """The text with every digit of its numbers, and with percentages as they are shown."""
    inexact = (text.cast(pl.Float64, strict=False) != number).fill_null(False)
    if is_number is None:
        return as_text(number).zip_with(inexact, text)
    is_number = (is_number & text.str.contains("[0-9]")).fill_null(False)
    exact, percent = as_text(number), is_number & pl.Series(shown == Shown.PERCENT)
    if percent.any():
        # Moving the point in the text keeps 0.07 from becoming 7.000000000000001.
        parts = exact.str.split_exact("e", 1).struct.unnest()
        exponent = parts.to_series(1).cast(pl.Int64, strict=False).fill_null(0) + 2
        scaled = (parts.to_series(0) + "e" + exponent.cast(pl.String)).cast(
            pl.Float64, strict=False
        )
        exact = (as_text(scaled) + "%").zip_with(percent, exact)
    if commas:
        # An exponent makes a number read the same beside text with decimal commas.
        exact = exact.str.replace(r"^(-?[0-9]+\.[0-9]+)(%?)$", "${1}e0${2}")
    return exact.zip_with(inexact | is_number, text).alias(text.name)


def _with_durations(text: pl.Series, times: pl.Series, shown: Array) -> pl.Series:
    """`times` has every date, time and duration as the time since the calendar's day zero."""
    days = times.dt.total_milliseconds().to_numpy() / _DAY_MS
    is_early = np.where(shown == Shown.DATE, (days >= 0) & (days < 1), abs(days) < _FIRST_YEAR_DAYS)
    is_duration = pl.Series(is_early | (shown == Shown.ELAPSED)) & times.is_not_null()
    return clock_text(times).zip_with(is_duration, text).alias(text.name)


def clock_text(durations: pl.Series) -> pl.Series:
    """Durations as hours, minutes and seconds: "36:05:00", "-0:00:01.25"."""
    microseconds = durations.dt.total_microseconds()
    seconds, fraction = microseconds.abs() // 10**6, microseconds.abs() % 10**6

    def padded(numbers: pl.Series, digits: int) -> pl.Series:
        return numbers.cast(pl.String).str.zfill(digits)

    sign = (microseconds < 0).replace_strict({True: "-", False: ""}, return_dtype=pl.String)
    clock = padded(seconds // 3600, 1) + ":" + padded(seconds // 60 % 60, 2)
    decimals = ("." + padded(fraction, 6)).str.strip_chars_end("0").str.strip_suffix(".")
    return (sign + clock + ":" + padded(seconds % 60, 2) + decimals).alias(durations.name)
