"""Where the table starts in a sheet or text file: below titles and notes, at its header."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

from densekit.tables.parse.text import NO_VALUE, trimmed
from densekit.tables.table import UNNAMED, check_width, usable_name

Row = list[str]
TOP_ROWS = 100  # How many rows `find_layout` needs to see.

_VALUE = re.compile(r"[^\w#]{0,4}\d(?:[\W\d]*[^\W\d_]){0,4}[\W\d]*")
_UNIT = re.compile(r"[(\[].*[)\]]|[^\w?.]+|°?[CF]|[kmcµ]?[gmlsWV][23²³]?(/\w+)?|h|min|USD|EUR|GBP")
_LETTER = re.compile(r"(?![eE][-+]?\d)[^\W\d_]")
_COLUMNS_JUDGED = 200


@dataclass(frozen=True)
class Layout:
    headings: Row  # One for each cell of the header row; empty if there is no such row.
    start: int  # The position of the first row of data.
    notes: tuple[str, ...] = ()

    def names(self, width: int) -> list[str]:
        """A different name for each column."""
        names: dict[str, None] = {}
        repeats: Counter[str] = Counter()
        for number, heading in enumerate([*self.headings, *[""] * width][:width], start=1):
            name = stem = usable_name(" ".join(heading.split()) or f"{UNNAMED}{number}")
            while name in names:
                repeats[stem] += 1
                name = f"{stem}_{repeats[stem] + 1}"
            names[name] = None
        return list(names)


def find_layout(top: list[Row], header_row: int | None = None) -> Layout:
    """`header_row` counts from 1, and 0 says that there is none."""
    check_width(max(map(len, top), default=0))
    rows = [[trimmed(cell) for cell in row] for row in top]
    if header_row is not None:
        return Layout(rows[header_row - 1] if 0 < header_row <= len(rows) else [], header_row)
    sketch = _Sketch([row[:_COLUMNS_JUDGED] for row in rows])
    if not sketch.wide:
        return Layout([], 0)
    header = sketch.header()
    first = sketch.wide[0] if header is None else header
    notes = [f"Skipped the text above row {first + 1}."] if any(map(any, rows[:first])) else []
    if header is None:
        notes.append(f"Found no header, so the columns are {UNNAMED}1, {UNNAMED}2 and so on.")
        return Layout([], first, tuple(notes))
    start = header + 1
    if start < len(rows) and sketch.holds_units(start):
        start += 1
        notes.append(f"Skipped row {start}, which holds units.")
    leftmost, *others = _with_merged_headings(rows, header)
    # NumPy writes its header as a comment.
    leftmost = re.sub(r"^# (?!of\b)", "", leftmost)
    return Layout([leftmost, *others], start, tuple(notes))


def _with_merged_headings(rows: list[Row], header: int) -> Row:
    """A heading that spans two rows is stored in the upper one."""
    above = rows[header - 1] if header else []
    if len(above) != len(rows[header]) or sum(map(bool, above)) < 2:
        return rows[header]
    return [below or upper for upper, below in zip(above, rows[header], strict=True)]


def _wide_rows(rows: list[Row]) -> list[int]:
    """The rows that fill most of the table's width, as titles and comments do not."""
    usual = Counter(len(row) for row in rows if any(row)).most_common(1)
    sizes = {}
    for r, row in enumerate(rows):
        if any(row) and not (row[0].startswith(("#", "//", "```")) and len(row) != usual[0][0]):
            corner = len(row) == 2 and not row[0]  # Above an index column.
            sizes[r] = sum(map(bool, row)) + corner
    return [r for r, size in sizes.items() if 2 * size > max(sizes.values())]


class _Sketch:
    """Which cells of the top rows hold values (numbers and dates), and which hold words."""

    def __init__(self, rows: list[Row]) -> None:
        self.rows = rows
        self.wide = _wide_rows(rows)
        body = self.wide[len(self.wide) // 2 :]
        self.filled = [{n for n, cell in enumerate(row) if cell} for row in rows]
        # "100m" is a value above "200m", but a heading above "9.58".
        lettered = [{n for n, cell in enumerate(row) if _LETTER.search(cell)} for row in rows]
        spelt = set().union(*(lettered[r] for r in body if r != self.wide[0]))
        self.values = [
            {n for n, cell in enumerate(row) if _VALUE.fullmatch(cell)} - (letters - spelt)
            for row, letters in zip(rows, lettered, strict=True)
        ]
        self.words = [
            {n for n in filled - values if row[n].lower() not in NO_VALUE}
            for row, filled, values in zip(rows, self.filled, self.values, strict=True)
        ]
        balance = Counter(n for r in body for n in self.values[r])
        balance.subtract(n for r in body for n in self.words[r])
        self.measured = {n for n, lead in balance.items() if lead > 0}
        used = Counter(n for r in body for n in self.filled[r])
        self.usual = {n for n, count in used.items() if 2 * count > len(body)}

    def header(self) -> int | None:
        if not self.measured:
            full = (r for r in self.wide if len(self.usual - self.filled[r] - {0}) == 0)
            return next(full, self.wide[0])
        # Data starts where two rows running have values; one such row may be "Exported, 5 May".
        is_data = [self._is_data(r) for r in self.wide]
        start = next(
            (n for n, pair in enumerate(pairwise([*is_data, True])) if all(pair)), len(is_data)
        )
        candidates = [r for n, r in enumerate(self.wide[:start]) if not is_data[n]]
        if start < len(self.wide) and self._is_numbered_header(self.wide[start:]):
            candidates.append(self.wide[start])
        return max(candidates, key=self._merit) if candidates else None

    def holds_units(self, r: int) -> bool:
        cells = [self.rows[r][n] for n in self.filled[r]]
        worded = self.words[r] & self.measured
        if self.values[r] or not self.filled[r] & self.measured or r >= self.wide[-1]:
            return False
        described = len(worded) > 1 and not any(cell[0].isdigit() for cell in cells)
        return described or all(map(_UNIT.fullmatch, cells))

    def _is_data(self, r: int) -> bool:
        if self.rows[r][0].endswith(":") or self.rows[r][0].startswith("# "):
            return False
        values, words = self.values[r] & self.measured, self.words[r] & self.measured
        return len(values) > len(words)

    def _merit(self, r: int) -> tuple[int, bool, int]:
        """Many different headings; then, a gap above it; then, coming first."""
        row = self.rows[r]
        headings = {row[n] for n in self.filled[r] if not row[n].endswith(":") or n}
        names_all = self.measured <= self.words[r]
        if self.words[r] & self.measured and not self.values[r]:
            headings |= set(_with_merged_headings(self.rows, r)) - {""}
        elif not names_all and not self._is_data(r):
            headings -= {row[n] for n in self.filled[r] - self.words[r]}
        return len(headings), names_all and r > 0 and not self.filled[r - 1], -r

    def _is_numbered_header(self, wide: list[int]) -> bool:
        """Headings such as 0, 1, 2 or years or wavelengths rise along the row, unlike the data."""
        first, *below = wide
        if any(self.rows[first][n][-1:].isalpha() for n in self.words[first] & self.measured):
            return len(self.words[first] & self.measured) > 1 or self._rises(first, 2)
        cells = [self.rows[first][n] for n in sorted(self.values[first])]
        counts = cells == [str(n) for n in range(len(cells))] and (
            cells[2:] or not self.words[first]
        )
        years = all(re.match(r"(19|20)\d\d(\D|$)", cell) for cell in cells)
        like_data = below and all(self._also_rises(r) for r in below[:5])
        return self._rises(first, 2 if years or counts else 8) and not like_data

    def _also_rises(self, r: int) -> bool:
        years = {self.rows[r][n][:2] for n in self.values[r]} <= {"19", "20"}
        return self._rises(r, 2 if years else 8)

    def _rises(self, r: int, fewest: int) -> bool:
        cells = [self.rows[r][n] for n in sorted(self.values[r])]
        keys = [tuple(map(int, re.findall(r"\d{1,18}", cell))) for cell in cells]
        return len(keys) >= fewest and all(a < b for a, b in pairwise(keys))
