"""What calamine does not tell of a sheet: its extent before it is loaded, and its percentages.

Both are read from the XML inside .xlsx (ECMA-376) and .ods (OpenDocument) files.
"""

import posixpath
import re
import string
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO
from xml.etree import ElementTree
from zipfile import ZipFile, is_zipfile

import numpy as np
import polars as pl

from densekit.errors import InputError
from densekit.spec.arrays import Array
from densekit.tables.io.unpacking import BLOCK_BYTES
from densekit.tables.table import SPARSE_LIMIT, is_too_sparse

_LITERALS = r'"[^"]*"|[\\_*].|\[[^\]]*\]'  # In a number format. The sign in 0"%" is only text.
# The tag that opens a row or a cell, and the start of the closing one if the cell is empty.
_TAGS = r"<(?:\w+:)?(?:row(?:\s[^>]*)?>|c(?:\s[^>]*)?>(?:\s*</)?)"


@dataclass
class SheetScan:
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


def scan_sheets(file: IO[bytes]) -> dict[str, SheetScan]:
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


def _scan_xlsx(file: IO[bytes], percent_styles: list[int]) -> SheetScan:
    scan, row_above = SheetScan(), 0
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


def _scan_ods(file: IO[bytes]) -> Iterator[tuple[str, SheetScan]]:
    """A row or a cell may stand for any number of equal ones."""
    scan, row = SheetScan(), 0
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
            scan, row = SheetScan(), 0


def _attribute(element: ElementTree.Element, name: str) -> str:
    return next((value for key, value in element.items() if key.endswith(f"}}{name}")), "")
