"""Workbooks, with each cell as the text that a CSV export would hold at full precision."""

from dataclasses import replace
from typing import TYPE_CHECKING, Literal

import numpy as np
import polars as pl

from densekit.messages import listed, quoted
from densekit.tables.io.delimited import Content
from densekit.tables.io.header import TOP_ROWS, Layout, find_layout
from densekit.tables.parse.text import as_text
from densekit.tables.table import Table

if TYPE_CHECKING:
    from fastexcel import ExcelReader, ExcelSheet


def read_sheet(
    content: Content, origin: Table, sheet: str | int | None, header_row: int | None
) -> tuple[Table, Layout]:
    """The rows below the header. `sheet` is a name, or a number from 1."""
    import fastexcel

    try:
        book = fastexcel.read_excel(content)
        chosen = (
            _largest_or_first(book) if sheet is None else _load(book, _name(book, sheet, origin))
        )
        cells = _cells(book, chosen)
    except fastexcel.FastExcelError as error:
        raise origin.error(
            f"this is not a readable workbook ({str(error).splitlines()[0]}). "
            "Remove any password and save it again, as .xlsx or CSV."
        ) from error
    if len(book.sheet_names) > 1:
        origin = replace(origin, source=f"{origin.source}, sheet {quoted(chosen.name)}")
        if sheet is None:
            origin = origin.noting(
                f"Read sheet {quoted(chosen.name)} of {len(book.sheet_names)}. "
                "Give --sheet for another."
            )
    top = cells.head(max(TOP_ROWS, header_row or 0)).fill_null("").iter_rows()
    layout = find_layout([list(row) for row in top], header_row)
    frame = cells.slice(layout.start)
    frame.columns = layout.names(frame.width)
    rows = np.arange(frame.height) + layout.start + 1
    return replace(origin, frame=frame, rows=rows), layout


def _name(book: "ExcelReader", sheet: str | int, origin: Table) -> str:
    names = {str(number): name for number, name in enumerate(book.sheet_names, start=1)}
    names |= {name.casefold().strip(): name for name in book.sheet_names}
    if (name := names.get(str(sheet).casefold().strip())) is None:
        sheets = listed(book.sheet_names, 12)
        raise origin.error(f"there is no sheet {quoted(sheet)}. The sheets are {sheets}.")
    return name


def _load(
    book: "ExcelReader", name: str, dtype: Literal["string", "float", "boolean"] = "string"
) -> "ExcelSheet":
    return book.load_sheet(name, header_row=None, skip_rows=0, dtypes=dtype)


def _largest_or_first(book: "ExcelReader") -> "ExcelSheet":
    """The first visible sheet, unless it is so much smaller than another as to be a cover."""
    sheets = [_load(book, name) for name in book.sheet_names]
    sheets = [sheet for sheet in sheets if sheet.visible == "visible"] or sheets
    sizes = [max(sheet.height - 1, 0) * (sheet.width - 0.9) for sheet in sheets]
    return next(s for s, size in zip(sheets, sizes, strict=True) if 5 * size >= max(sizes))


def _cells(book: "ExcelReader", sheet: "ExcelSheet") -> pl.DataFrame:
    texts = sheet.to_polars()
    # As text, the library rounds numbers to nine decimals, so those are read a second time.
    numbers = _load(book, sheet.name, "float").to_polars()
    commas = any(text.str.contains(r"^\W*[0-9.]+,[0-9]+\W*$").any() for text in texts)
    huge = any((number.abs() >= 1e16).any() for number in numbers)
    # Only a third reading tells a number from text that looks like one: text is neither true
    # nor false.
    stored = _load(book, sheet.name, "boolean").to_polars() if commas or huge else None
    columns = []
    for text, number in zip(texts, numbers, strict=True):
        inexact = (text.cast(pl.Float64, strict=False) != number).fill_null(False)
        exact = as_text(number)
        if stored is not None:
            # An exponent makes a number read the same beside text with decimal commas.
            inexact |= stored[text.name].is_not_null() & text.str.contains("[0-9]")
            exact = exact.str.replace(r"^(-?[0-9]+\.[0-9]+)$", "${1}e0") if commas else exact
        # A time of day is stored as a moment of the calendar's day zero.
        columns.append(exact.zip_with(inexact, text).str.strip_prefix("1899-12-31 "))
    return pl.DataFrame(columns)
