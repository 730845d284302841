"""What fastexcel does not tell of a sheet: its extent before it is loaded, and its number formats.

Both are read from the XML inside .xlsx (ECMA-376) and .ods (OpenDocument) files.
"""

import posixpath
import re
import string
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from xml.etree import ElementTree
from zipfile import ZipFile

import numpy as np
import polars as pl

from densekit.spec.arrays import Array
from densekit.tables.io.lines import BLOCK_BYTES
from densekit.tables.table import is_too_sparse


class Shown(IntEnum):
    """How a cell's number is shown."""

    PLAIN = 0
    PERCENT = 1
    DATE = 2
    ELAPSED = 3


_BUILT_IN = {9: "0%", 10: "0.00%", 46: "[h]:mm:ss"} | dict.fromkeys((14, 15, 16, 17, 22), "yy")
_LITERALS = r'"[^"]*"|[\\_*].|\[(?![hms]+\])[^\]]*\]'
# The tag that opens a row or a cell, and the start of the closing one if the cell is empty.
_TAGS = r"<(?:\w+:)?(?:row(?:\s[^>]*)?>|c(?:\s[^>]*)?>(?:\s*</)?)"


@dataclass
class SheetScan:
    """Rows and columns count from 0."""

    is_visible: bool = True
    n_filled: int = 0
    last_row: int = -1
    first_column: int = 2**31
    last_column: int = -1
    marks: list[Array] = field(default_factory=list)  # Each is (3, cells): row, column, `Shown`.
    # The same with milliseconds. fastexcel drops OpenDocument's durations of a day or more.
    durations: list[Array] = field(default_factory=list)

    @property
    def width(self) -> int:
        return max(self.last_column - self.first_column + 1, 0)

    @property
    def n_cells(self) -> int:
        return (self.last_row + 1) * self.width

    @property
    def is_too_sparse(self) -> bool:
        return is_too_sparse(self.n_cells, self.n_filled)

    def add(self, rows: Array, columns: Array, shown: Array) -> None:
        if len(rows):
            self.n_filled += len(rows)
            self.last_row = max(self.last_row, int(rows.max()))
            self.first_column = min(self.first_column, int(columns.min()))
            self.last_column = max(self.last_column, int(columns.max()))
            self.marks.append(np.array([rows, columns, shown], dtype=np.int32)[:, shown > 0])


def as_grid(cells: list[Array], height: int, columns: list[int], empty: np.generic) -> Array:
    """A scan's `marks` or `durations` as (height, columns). The columns are consecutive."""
    grid = np.full((height, len(columns)), empty)
    for rows, places, values in cells if columns else ():
        inside = (rows < height) & (places >= columns[0]) & (places <= columns[-1])
        grid[rows[inside], places[inside] - columns[0]] = values[inside]
    return grid


def scan_sheets(archive: ZipFile) -> dict[str, SheetScan]:
    """Each sheet by its name; for other kinds of workbook, nothing."""
    parts = {name.lower().replace("\\", "/"): name for name in archive.namelist()}
    if "content.xml" in parts:
        return _scan_ods(archive)
    if "xl/workbook.xml" not in parts:
        return {}

    def tree(part: str) -> ElementTree.Element:
        return ElementTree.fromstring(archive.read(parts[part]) if part in parts else b"<none/>")

    styles = _styles(tree("xl/styles.xml"))
    targets = {
        link.get("Id"): link.get("Target", "") for link in tree("xl/_rels/workbook.xml.rels")
    }
    scans = {}
    for sheet in tree("xl/workbook.xml").iterfind("{*}sheets/{*}sheet"):
        link = next((value for key, value in sheet.items() if key.endswith("}id")), "")
        part = posixpath.normpath(posixpath.join("/xl", targets.get(link, "")))[1:].lower()
        if part in parts:
            scan = _scan_xlsx(_whole_rows(archive, parts[part]), styles)
            scan.is_visible = sheet.get("state", "visible") == "visible"
            scans[sheet.get("name", "")] = scan
    return scans


def _shown_by(code: str) -> Shown:
    """The kind of a number format. A sign in quotes, as in 0"%", is only text."""
    bare = re.sub(_LITERALS, "", code.lower()).split(";")[0].replace("general", "")
    if "[" in bare:
        return Shown.ELAPSED
    return Shown.PERCENT if "%" in bare else Shown.DATE if re.search("[yd]", bare) else Shown.PLAIN


def _styles(root: ElementTree.Element) -> Array:
    codes = {str(number): code for number, code in _BUILT_IN.items()}
    for own in root.iterfind("{*}numFmts/{*}numFmt"):
        codes[own.get("numFmtId", "")] = own.get("formatCode", "")
    used = [style.get("numFmtId", "") for style in root.iterfind("{*}cellXfs/{*}xf")]
    return np.array([*(_shown_by(codes.get(number, "")) for number in used), Shown.PLAIN])


def _whole_rows(archive: ZipFile, part: str) -> Iterator[str]:
    with archive.open(part) as file:
        parts: list[bytes] = []
        while block := file.read(BLOCK_BYTES):
            before, end, after = block.rpartition(b"row>")
            if end:
                yield b"".join([*parts, before, end]).decode(errors="replace")
                parts = []
            parts.append(after)
        yield b"".join(parts).decode(errors="replace")


def _scan_xlsx(blocks: Iterator[str], styles: Array) -> SheetScan:
    scan, row_above = SheetScan(), 0
    tag = pl.col("tag")
    for block in blocks:
        tags = pl.Series([block]).str.extract_all(_TAGS)[0].alias("tag").to_frame()
        if not len(tags):
            continue
        place = tag.str.extract(r"""\sr=["'](\w+)""")
        cells = tags.select(
            is_row=tag.str.contains(r"^<(?:\w+:)?row"),
            is_empty=tag.str.ends_with("/>") | tag.str.ends_with("</"),
            letters=place.str.strip_chars_end("0123456789"),
            row=place.str.strip_chars_start(string.ascii_letters).cast(pl.Int64, strict=False),
            style=tag.str.extract(r"""\ss=["'](\d{1,9})""").cast(pl.Int64).fill_null(0),
        )
        is_row = cells["is_row"].to_numpy()
        names = cells["letters"].drop_nulls().unique()
        numbers = [_column_number(name) for name in names]
        given = cells["letters"].replace_strict(names, numbers, default=None, return_dtype=pl.Int64)
        columns = _counted_on(np.where(is_row, 0, given.to_numpy()), ~is_row, 0)
        rows = _counted_on(cells["row"].to_numpy(), is_row, row_above)
        row_above = int(rows[-1])
        used = ~is_row & ~cells["is_empty"].to_numpy()
        shown = styles[np.minimum(cells["style"].to_numpy(), len(styles) - 1)]
        scan.add(rows[used] - 1, columns[used] - 1, shown[used])
    return scan


def _column_number(letters: str) -> int:
    """1 for "A" and 27 for "AA"."""
    return sum(26**n * (ord(letter) - 64) for n, letter in enumerate(letters.upper()[::-1][:6]))


def _counted_on(given: Array, steps: Array, before: int) -> Array:
    """A position may be left out (NaN). It then follows from the one before and its step."""
    counts = np.cumsum(steps)
    offsets = pl.Series(given - counts, dtype=pl.Float64).fill_nan(None).forward_fill()
    return np.asarray(offsets.fill_null(before).to_numpy() + counts, dtype=np.int64)


def _scan_ods(archive: ZipFile) -> dict[str, SheetScan]:
    """A row or a cell may stand for any number of equal ones."""
    scans: dict[str, SheetScan] = {}
    scan, row, hidden = SheetScan(), 0, set[str]()
    with archive.open("content.xml") as file:
        for _, element in ElementTree.iterparse(file):
            if element.tag.endswith("}table-row"):
                height = int(_attribute(element, "number-rows-repeated") or 1)
                _add_ods_row(scan, element, row, height)
                row += height
                element.clear()
            elif element.tag.endswith("}style"):
                if any(_attribute(setting, "display") == "false" for setting in element):
                    hidden.add(_attribute(element, "name"))
            elif element.tag.endswith("}table"):
                scan.is_visible = _attribute(element, "style-name") not in hidden
                scans[_attribute(element, "name")] = scan
                scan, row = SheetScan(), 0
    return scans


def _add_ods_row(scan: SheetScan, cells: ElementTree.Element, row: int, height: int) -> None:
    kinds = {"percentage": Shown.PERCENT, "date": Shown.DATE, "time": Shown.ELAPSED}
    column = 0
    for cell in cells:
        width = int(_attribute(cell, "number-columns-repeated") or 1)
        if kind := _attribute(cell, "value-type"):
            scan.n_filled += min(width * height, 1000)  # A vast block of copies is no data.
            scan.last_row = row + height - 1
            scan.first_column = min(scan.first_column, column)
            scan.last_column = max(scan.last_column, column + width - 1)
            if kind in kinds and not is_too_sparse(width * height, 0):
                rows, columns = np.mgrid[row : row + height, column : column + width].reshape(2, -1)
                scan.marks.append(np.array([rows, columns, np.full_like(rows, kinds[kind])]))
                if (time := _milliseconds(_attribute(cell, "time-value"))) is not None:
                    scan.durations.append(np.array([rows, columns, np.full_like(rows, time)]))
        column += width


def _milliseconds(duration: str) -> int | None:
    """Of an ISO 8601 duration, such as "PT36H30M00S"."""
    form = r"(-?)P(?:(\d{1,7})D)?T?(?:(\d{1,9})H)?(?:(\d{1,9})M)?(?:(\d{1,9}\.?\d*)S)?"
    if (found := re.fullmatch(form, duration)) is None:
        return None
    seconds = np.dot([float(part or 0) for part in found.groups()[1:]], [86_400, 3600, 60, 1])
    return round(float(seconds) * (-1000 if found[1] else 1000))


def _attribute(element: ElementTree.Element, name: str) -> str:
    return next((value for key, value in element.items() if key.endswith(f"}}{name}")), "")
