"""Where the table starts in a sheet or text file: below titles and notes, at its header."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

from densekit.tables.table import UNNAMED, check_width, usable_name
from densekit.tables.words import NO_VALUE, trimmed

Row = list[str]
TOP_ROWS = 100  # How many rows `find_layout` needs to see.

_VALUE = re.compile(r"[^\w#]{0,4}\d(?:[\W\d]*[^\W\d_]){0,4}[\W\d]*")
_UNIT = re.compile(r"[(\[].*[)\]]|[\W_]+|°?[CF]|[kmcµ]?[gmlsWV][23²³]?(/\w+)?|h|min|USD|EUR|GBP")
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
    return Layout(_with_merged_headings(rows, header), start, tuple(notes))


def _with_merged_headings(rows: list[Row], header: int) -> Row:
    """A heading that spans two rows is stored in the upper one."""
    above = rows[header - 1] if header else []
    if len(above) != len(rows[header]) or sum(map(bool, above)) < 2:
        return rows[header]
    return [below or upper for upper, below in zip(above, rows[header], strict=True)]


class _Sketch:
    """Which cells of the top rows hold values (numbers and dates), and which hold words."""

    def __init__(self, rows: list[Row]) -> None:
        self.rows = rows
        self.filled = [{n for n, cell in enumerate(row) if cell} for row in rows]
        self.values = [{n for n, c in enumerate(row) if _VALUE.fullmatch(c)} for row in rows]
        self.words = [
            {n for n in filled - values if row[n].lower() not in NO_VALUE}
            for row, filled, values in zip(rows, self.filled, self.values, strict=True)
        ]
        longest = Counter(len(row) for row in rows if any(row)).most_common(1)
        comments = {
            r
            for r, row in enumerate(rows)
            if row and row[0].startswith(("#", "//", "```")) and len(row) != longest[0][0]
        }
        sizes = {r: len(cells) for r, cells in enumerate(self.filled) if r not in comments}
        widest = max(sizes.values(), default=0)
        self.wide = [
            r
            for r, size in sizes.items()
            # The corner above an index column is blank.
            if size and 2 * (size + (size == 1 and self._is_corner(r))) > widest
        ]
        body = self.wide[len(self.wide) // 2 :]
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
        return len(worded) > 1 or all(map(_UNIT.fullmatch, cells))

    def _is_corner(self, r: int) -> bool:
        return self.filled[r] == {1} and not self.values[r] and len(self.rows[r]) == 2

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
        counts = cells == [str(n) for n in range(len(cells))] and len(cells) > 1 + bool(
            self.words[first]
        )
        years = all(re.match(r"(19|20)\d\d(\D|$)", cell) for cell in cells)
        fewest = 2 if years or counts else 8
        return self._rises(first, fewest) and not (
            below and all(self._alike(first, r) for r in below[:5])
        )

    def _alike(self, first: int, r: int) -> bool:
        starts = [{self.rows[row][n][:2] for n in self.values[row]} for row in (first, r)]
        return self._rises(r, 2) and (starts[1] <= {"19", "20"} or len(self.values[r]) >= 8)

    def _rises(self, r: int, fewest: int) -> bool:
        cells = [self.rows[r][n] for n in sorted(self.values[r])]
        keys = [tuple(map(int, re.findall(r"\d{1,18}", cell))) for cell in cells]
        return len(keys) >= fewest and all(a < b for a, b in pairwise(keys))
