"""Workbooks, with each cell as the text that a CSV export would hold at full precision.

calamine gives the values. It tells neither a sheet's extent before loading it nor which cells are
percentages, so those are read from the XML inside .xlsx (ECMA-376) and .ods (OpenDocument) files.
"""

import datetime as dt
import posixpath
import re
import string
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from itertools import chain
from typing import IO, Any
from xml.etree import ElementTree
from zipfile import ZipFile, is_zipfile

import numpy as np
import polars as pl
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from densekit.errors import InputError
from densekit.messages import listed, quoted
from densekit.spec.arrays import Array
from densekit.tables.io.content import BLOCK_BYTES, Content, opened
from densekit.tables.io.layout.header import Layout, find_layout
from densekit.tables.parse.text import spelling
from densekit.tables.table import SPARSE_LIMIT, ReadOptions, Table, is_too_sparse

_LITERALS = r'"[^"]*"|[\\_*].|\[[^\]]*\]'  # In a number format. The sign in 0"%" is only text.
# The tag that opens a row or a cell, and the start of the closing one if the cell is empty.
_TAGS = r"<(?:\w+:)?(?:row(?:\s[^>]*)?>|c(?:\s[^>]*)?>(?:\s*</)?)"
_DECIMAL_COMMA = re.compile(r"\W*[0-9.]+,[0-9]+\W*")
_ISO_DURATION = r"^(-?)PT([0-9]+)H([0-9]+)M([0-9.]+)S$"  # OpenDocument's, of a day or more.


@dataclass
class _SheetScan:
    """Rows and columns count from 0."""

    n_filled: int = 0
    height: int = 0
    first_column: int = 2**31
    last_column: int = -1
    percentages: list[Array] = field(default_factory=list)  # Each is (cells, 2): row and column.

    @property
    def width(self) -> int:
        return max(self.last_column - self.first_column + 1, 0)

    def add(self, n_filled: int, last_row: int, first_column: int, last_column: int) -> None:
        self.n_filled += n_filled
        self.height = max(self.height, last_row + 1)
        self.first_column = min(self.first_column, first_column)
        self.last_column = max(self.last_column, last_column)

    def check_extent(self) -> None:
        if is_too_sparse(n_cells := self.height * self.width, self.n_filled):
            from xlsxwriter.utility import xl_col_to_name

            raise InputError(
                f"the sheet reaches row {self.height:,} and column "
                f"{xl_col_to_name(self.last_column)}, which makes {n_cells:,} cells, and "
                f"{SPARSE_LIMIT}. Delete the stray cells; Ctrl+End leads to them."
            )


def _scan_sheets(file: IO[bytes]) -> dict[str, _SheetScan]:
    """Each sheet by its name; for other kinds of workbook, nothing."""
    if not is_zipfile(file):
        return {}
    archive = ZipFile(file)
    parts = {name.lower().replace("\\", "/"): name for name in archive.namelist()}
    if "content.xml" in parts:
        return dict(_scan_ods(archive.open("content.xml")))

    def find(part: str, path: str) -> list[ElementTree.Element]:
        xml = archive.read(parts[part]) if part in parts else b"<none/>"
        return ElementTree.fromstring(xml).findall(path)

    codes = {"9": "0%", "10": "0.00%"}  # The built-in percentages.
    for own in find("xl/styles.xml", "{*}numFmts/{*}numFmt"):
        codes[own.get("numFmtId", "")] = re.sub(_LITERALS, "", own.get("formatCode", ""))
    used = [style.get("numFmtId", "") for style in find("xl/styles.xml", "{*}cellXfs/{*}xf")]
    styles = [n for n, code in enumerate(used) if "%" in codes.get(code, "").split(";")[0]]
    targets = {e.get("Id"): e.get("Target", "") for e in find("xl/_rels/workbook.xml.rels", "*")}
    scans = {}
    for sheet in find("xl/workbook.xml", "{*}sheets/{*}sheet"):
        target = targets.get(_attribute(sheet, "id"), "")
        if part := parts.get(posixpath.normpath(posixpath.join("/xl", target))[1:].lower()):
            scans[sheet.get("name", "")] = _scan_xlsx(archive.open(part), styles)
    return scans


def _whole_rows(file: IO[bytes]) -> Iterator[str]:
    parts: list[bytes] = []
    while block := file.read(BLOCK_BYTES):
        before, end, after = block.rpartition(b"row>")
        if end:
            yield b"".join([*parts, before, end]).decode(errors="replace")
            parts = []
        parts.append(after)
    yield b"".join(parts).decode(errors="replace")


def _scan_xlsx(file: IO[bytes], percent_styles: list[int]) -> _SheetScan:
    scan, row_above = _SheetScan(), 0
    tag = pl.col("tag")
    place = tag.str.extract(r"""\sr=["'](\w+)""")
    for block in _whole_rows(file):
        tags = pl.Series([block]).str.extract_all(_TAGS)[0].alias("tag").to_frame()
        cells = tags.select(
            is_row=tag.str.contains(r"^<(?:\w+:)?row"),
            is_empty=tag.str.ends_with("/>") | tag.str.ends_with("</"),
            letters=place.str.strip_chars_end(string.digits),
            row=place.str.strip_chars_start(string.ascii_letters).cast(pl.Int64, strict=False),
            style=tag.str.extract(r"""\ss=["'](\d{1,9})""").cast(pl.Int64).fill_null(0),
        )
        is_row = cells["is_row"].to_numpy()
        names = cells["letters"].drop_nulls().unique()
        numbers = [_column_number(name) for name in names]
        given = cells["letters"].replace_strict(names, numbers, default=None, return_dtype=pl.Int64)
        columns = _counted_on(np.where(is_row, 0, given.to_numpy()), ~is_row, 0)
        rows = _counted_on(cells["row"].to_numpy(), is_row, row_above)
        row_above = int(rows[-1]) if len(rows) else row_above
        used = ~is_row & ~cells["is_empty"].to_numpy()
        if len(places := np.column_stack([rows, columns])[used] - 1):
            last_row, last_column = places.max(axis=0).tolist()
            scan.add(len(places), last_row, int(places[:, 1].min()), last_column)
            scan.percentages.append(places[np.isin(cells["style"].filter(used), percent_styles)])
    return scan


def _column_number(letters: str) -> int:
    """1 for "A" and 27 for "AA"."""
    return sum(26**n * (ord(letter) - 64) for n, letter in enumerate(letters.upper()[::-1][:6]))


def _counted_on(given: Array, steps: Array, before: int) -> Array:
    """A position may be left out (NaN). It then follows from the one before and its step."""
    counts = np.cumsum(steps)
    offsets = pl.Series(given - counts, dtype=pl.Float64).fill_nan(None).forward_fill()
    return np.asarray(offsets.fill_null(before).to_numpy() + counts, dtype=np.int64)


def _scan_ods(file: IO[bytes]) -> Iterator[tuple[str, _SheetScan]]:
    """A row or a cell may stand for any number of equal ones."""
    scan, row = _SheetScan(), 0
    for _, element in ElementTree.iterparse(file):
        if element.tag.endswith("}table-row"):
            height, column = int(_attribute(element, "number-rows-repeated") or 1), 0
            for cell in element:
                width = int(_attribute(cell, "number-columns-repeated") or 1)
                if kind := _attribute(cell, "value-type"):
                    # A vast block of copies is no data.
                    scan.add(
                        min(width * height, 1000), row + height - 1, column, column + width - 1
                    )
                if kind == "percentage" and not is_too_sparse(width * height, 0):
                    block = np.mgrid[row : row + height, column : column + width]
                    scan.percentages.append(block.reshape(2, -1).T)
                column += width
            row += height
            element.clear()
        elif element.tag.endswith("}table"):
            scan.check_extent()  # Opening such a workbook loads all of its sheets.
            yield _attribute(element, "name"), scan
            scan, row = _SheetScan(), 0


def _attribute(element: ElementTree.Element, name: str) -> str:
    return next((value for key, value in element.items() if key.endswith(f"}}{name}")), "")


def read_sheet(content: Content, origin: Table, options: ReadOptions) -> tuple[list[Table], Layout]:
    """The rows below the header, as one chunk."""
    try:
        with opened(content) as file:
            scans = _scan_sheets(file)
            file.seek(0)
            book = CalamineWorkbook.from_filelike(file)
        known = {str(number): name for number, name in enumerate(book.sheet_names, start=1)}
        known |= {name.casefold().strip(): name for name in book.sheet_names}
        if options.sheet is None:
            name = _largest_or_first(book, scans)
        elif not (name := known.get(str(options.sheet).casefold().strip(), "")):
            sheets = listed(book.sheet_names, 12)
            raise origin.error(
                f"there is no sheet {quoted(options.sheet)}. The sheets are {sheets}."
            )
        if (n_sheets := len(book.sheet_names)) > 1:
            origin = replace(origin, source=f"{origin.source}, sheet {quoted(name)}")
            note = f"Read sheet {quoted(name)} of {n_sheets}. Give --sheet for another."
            origin = origin.noting(note) if options.sheet is None else origin
        if name not in scans:
            origin = origin.noting(
                "In this kind of workbook, a cell shown as 25% is read as 0.25. Save it as .xlsx "
                "to read 25."
            )
        scan = scans.get(name, _SheetScan())
        scan.check_extent()
        cells = _cells(book.get_sheet_by_name(name, load_merged_cells=False), scan)
    except (CalamineError, ElementTree.ParseError, LookupError) as error:
        raise origin.error(
            f"this is not a readable workbook ({str(error).splitlines()[0]}). "
            "Remove any password and save it again, as .xlsx or CSV."
        ) from error
    layout = find_layout(list(map(list, cells.head(options.n_top).fill_null("").rows())), options)
    frame = cells.slice(layout.start)
    frame.columns = layout.names(frame.width)
    rows = np.arange(frame.height) + layout.start + 1
    return [replace(origin, frame=frame, rows=rows, typed=False)], layout


def _largest_or_first(book: CalamineWorkbook, scans: dict[str, _SheetScan]) -> str:
    """The first visible sheet, unless it is so much smaller than another as to be a cover."""

    def size(name: str) -> float:
        sheet = scans.get(name) or book.get_sheet_by_name(name, load_merged_cells=False)
        area = max(sheet.height - 1, 0) * max(sheet.width - 0.9, 0)
        return min(area, 2 * sheet.n_filled) if isinstance(sheet, _SheetScan) else area

    visible = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
    sizes = {name: size(name) if visible[1:] else 0 for name in visible or book.sheet_names}
    return next(name for name in sizes if 5 * sizes[name] >= max(sizes.values()))


def _cells(sheet: CalamineSheet, scan: _SheetScan) -> pl.DataFrame:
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
            # A time of 24 hours or more comes as a date. Excel counts a 29 February in 1900.
            extra = dt.timedelta(0 if value.year == 1904 else 1 + (value.month > 2))
            value = dt.datetime(*value.timetuple()[:6]) - dt.datetime(value.year, 1, 1) + extra
        return clock_text(value) if isinstance(value, dt.timedelta) else spelling(value)

    return pl.Series(list(map(text, values)), dtype=pl.String).str.replace(
        _ISO_DURATION, "${1}${2}:${3}:${4}"
    )


def clock_text(duration: dt.timedelta) -> str:
    """Hours, minutes and seconds: "36:05:00", "-0:00:01.25"."""
    minutes, rest = divmod(abs(duration), dt.timedelta(minutes=1))
    seconds = f"{rest.total_seconds():09.6f}".rstrip("0").removesuffix(".")
    return f"{'-' if duration.days < 0 else ''}{minutes // 60}:{minutes % 60:02}:{seconds}"
