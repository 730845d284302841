"""What the top of a sheet or text file shows: its header, below any titles, and its data."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

from densekit.fork_safe import cached_property
from densekit.messages import Notice
from densekit.tables.parse.text import NO_VALUE, trimmed
from densekit.tables.table import UNNAMED, ReadOptions, check_width, usable_name

Row = list[str]
END_ROWS = 150  # The last rows of a file: its notes, and the data that they are compared with.
COLUMNS_JUDGED = 200
ROWS_LEFT_OUT = "rows left out"  # The two risks of telling data from the rest.
DOUBTFUL_ROWS = "rows that may not be data"

# A number or a date, with a few signs and letters around it. "2020=100" is the base of an index.
VALUE = re.compile(r"(?!.*\d ?= ?\d)[^\w#]{0,4}\d(?:[\W\d]*[^\W\d_]){0,4}[\W\d]*")
_WITHHELD = re.compile(
    r"(?i)[^\w%‰°$€£¥₹]{1,2}|\*{3}"
    r"|[(\[]?(?:[a-z]|x+|n[./]?[acdprs]\.?|suppressed|withheld|confidential|redacted)[)\]]?"
)

_MOST_LABEL_ROWS = 4
_LONGEST_UNIT = 6
_MANY_RISING = 8  # So many numbers seldom rise along a row by chance.
_SYMBOL = re.compile(r"[%‰°/²³=$€£¥₹]|^[(\[]?[a-zµμ][a-zA-Z][23]?[)\]]?$")  # As in "m/s" and "kg".
# Statistical offices also write a letter for a value that they withhold, mostly as (D) or [c].
_ONE_LETTER = re.compile(r"[a-wA-W]|\([a-w]\)|\[[abd-wA-W]\]")
_LETTER = re.compile(r"(?![eE][-+]?\d)[^\W\d_]")
# What survey tools write below a question that has one answer.
_RESPONSE = ("Response", "Open-Ended Response")


def is_value(cell: str) -> bool:
    return len(cell) < 100 and VALUE.fullmatch(cell) is not None


def is_withheld(cell: str) -> bool:
    """Whether a cell is a mark that data has in place of a value, such as "n/a", "**" or "(D)"."""
    return bool(cell) and (cell.lower() in NO_VALUE or _WITHHELD.fullmatch(cell) is not None)


def shape(cell: str) -> str:
    """The same for "P7" and "Q30", and for "3 May 2024" and "14 June 2023"."""
    return re.sub(r"\d+", "9", re.sub(r"[^\W\d_]+", "a", cell))


def measured_columns(rows: Sequence[Row]) -> set[int]:
    """The positions of the columns that hold more numbers and dates than words."""
    lead: Counter[int] = Counter()
    for row in rows:
        for number, cell in enumerate(row[:COLUMNS_JUDGED]):
            if cell and cell.lower() not in NO_VALUE:
                lead[number] += 1 if is_value(cell) else -1
    return {number for number, count in lead.items() if count > 0}


@dataclass(frozen=True)
class Layout:
    headings: Row  # One for each cell of the header row; empty if there is no such row.
    start: int  # The position of the first row of data.
    sample: Sequence[Row] = ()  # The first rows from there on that are not blank.
    notes: tuple[Notice, ...] = ()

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

    @cached_property
    def measured(self) -> set[int]:
        return measured_columns([row for row in self.sample if row != self.headings])

    def column(self, number: int) -> list[str]:
        """A column's filled cells in the sample."""
        return [row[number] for row in self.sample if number < len(row) and row[number]]

    def is_comment(self, row: Row) -> bool:
        """Whether a row that starts with "# " has text alone."""
        is_short = len(row) > len(self.headings) > 0 or 2 * sum(map(bool, row)) <= max(len(row), 2)
        return not any(map(is_value, row[1:])) and (is_short or bool(self.measured))

    @cached_property
    def has_hashes(self) -> bool:
        """Whether rows of data start with "# ", as the flat "# 12" does."""
        return any(
            row[0].startswith("# ") and len(row) <= len(self.headings) and not self.is_comment(row)
            for row in self.sample
        )


def find_layout(top: list[Row], options: ReadOptions) -> Layout:
    check_width(max(map(len, top), default=0))
    numbers = [n for n in range(1, len(top) + 1) if n not in options.skip_rows]
    rows = [[trimmed(cell) for cell in top[n - 1]] for n in numbers]
    marked = [options.with_gaps_marked(row) for row in rows]
    if (start := options.header_row) is None:
        headings, start, notes = _guess(rows, marked, [*numbers, len(top) + 1])
    else:
        headings, notes = list(map(trimmed, top[start - 1])) if 0 < start <= len(top) else [], []
    sample = [row for n, row in zip(numbers, marked, strict=True) if n > start and any(row)]
    return Layout(headings, start, sample, tuple(notes))


def _guess(rows: list[Row], marked: list[Row], numbers: list[int]) -> tuple[Row, int, list[Notice]]:
    """The headings, the number of the row above the data, and what was left out on the way."""
    sketch = _Sketch([row[:COLUMNS_JUDGED] for row in marked])
    if not sketch.wide:
        return [], 0, []
    header = sketch.header()
    if header is None:
        first = sketch.first_data()
        unnamed = Notice(f"Found no header, so the columns are {UNNAMED}1, {UNNAMED}2 and so on.")
        return [], numbers[first] - 1, [*sketch.skipped(first, numbers), unnamed]
    header += sketch.continues_header(header + 1)
    headings = _with_merged_headings(rows, header)
    notes = sketch.skipped(header - (headings != rows[header]), numbers)
    last = header
    while last < header + _MOST_LABEL_ROWS:
        is_numbering = sketch.numbers_columns(last + 1)
        if not (is_numbering or sketch.holds_labels(last + 1, last > header)):
            break
        last, what = last + 1, "column numbers" if is_numbering else "units"
        notes.append(Notice(f"Left out row {numbers[last]}: it holds {what}.", ROWS_LEFT_OUT))
    # NumPy writes its header as a comment.
    return [re.sub(r"^# (?!of\b)", "", headings[0]), *headings[1:]], numbers[last], notes


def _with_merged_headings(rows: list[Row], header: int) -> Row:
    """A heading that spans two rows is stored in the upper one, and one over several columns in
    the first. Where the lower headings alone do not tell the columns apart, both are used."""
    above, below = rows[header - 1] if header else [], rows[header]
    if len(above) > len(below) or sum(map(bool, above)) < 2 or above[0].endswith(":"):
        return below
    padded = above + [""] * (len(below) - len(above))
    groups: Iterable[str] = accumulate(padded, lambda left, cell: cell or left)
    both = [
        upper if lower in ("", *_RESPONSE) else f"{group} {lower}".strip()
        for upper, group, lower in zip(padded, groups, below, strict=True)
    ]
    has_groups = _repeats(below) and ("" in padded or _repeats(above))
    is_survey = any(cell in _RESPONSE for cell in below) and not below[0]
    if is_survey or (has_groups and not _repeats(both)):
        return [name or lower for name, lower in zip(both, below, strict=True)]
    if len(above) < len(below):
        return below
    return [lower or upper for upper, lower in zip(above, below, strict=True)]


def _look(cell: str) -> tuple[str, bool, bool]:
    """Whether it is a word or a code, in lower case, and a sentence."""
    return shape(cell.partition(" ")[0]), cell[:1].islower(), cell.count(" ") > 2


def _is_mark(cell: str) -> bool:
    return is_withheld(cell) and not _ONE_LETTER.fullmatch(cell)


def _is_setting(row: Row) -> bool:
    return row[0].endswith(":") or row[0].startswith("# ")


def _repeats(row: Row) -> bool:
    return len(set(row) - {""}) < sum(map(bool, row))


def _wide_rows(rows: list[Row]) -> list[int]:
    """The rows that fill most of the table's width, as titles and comments do not."""
    usual = Counter(len(row) for row in rows if any(row)).most_common(1)
    sizes = {
        r: sum(map(bool, row)) + (len(row) == 2 and not row[0])  # An index needs no heading.
        for r, row in enumerate(rows)
        if any(row) and not (row[0].startswith(("#", "//", "```")) and len(row) != usual[0][0])
    }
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
            {n for n, cell in enumerate(row) if is_value(cell)} - (letters - spelt)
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
        self.n_settings = sum(_is_setting(rows[r]) for r in self.wide)

    def header(self) -> int | None:
        if not self.measured:
            return self._header_of_words()
        # Data starts where two rows running have values; one such row may be "Exported, 5 May".
        is_data = [self._is_data(r) for r in self.wide]
        start = [*pairwise([*is_data, True, True])].index((True, True))
        candidates = [r for n, r in enumerate(self.wide[:start]) if not is_data[n]]
        if start < len(self.wide) and self._is_numbered_header(self.wide[start:]):
            candidates.append(self.wide[start])
        # Below a header, a row with marks in place of its values is the first row of data.
        for n, (upper, r) in enumerate(pairwise(candidates), start=1):
            is_below_header = self.measured - {0} <= self.words[upper] and all(self.filled[upper:r])
            if is_below_header and self._has_marks_only(r):
                return max(candidates[:n], key=self._merit)
        return max(candidates, key=self._merit, default=None)

    def first_data(self) -> int:
        """With no header, data may start in rows that are mostly empty."""
        first = self.wide[0]
        while first and self._may_be_data(first - 1) and not self.words[first - 1] & self.measured:
            first -= 1
        return first

    def skipped(self, first: int, numbers: list[int]) -> list[Notice]:
        """Titles are merely worth knowing of. Rows with a value where data has one are a risk."""
        if not any(self.filled[:first]):
            return []
        row = numbers[first]
        if any(r in self.wide and self._may_be_data(r) for r in range(first)):
            text = f"Left out the rows above row {row}. If they are data, give --header-row."
            return [Notice(text, ROWS_LEFT_OUT)]
        return [Notice(f"Skipped the text above row {row}.")]

    def continues_header(self, r: int) -> bool:
        """Whether the row below a header is its second row, as surveys and merged cells have."""
        if r >= self.wide[-1] or self.values[r] & self.measured:
            return False
        below = [cell for row in self.rows[r + 1 :] for cell in row]
        responses = set(_RESPONSE).intersection(self.rows[r]).difference(below)
        if responses and not self.rows[r][0]:
            return True
        unnamed = self.usual - self.filled[r - 1] - {0}
        always = set.intersection(*(self.filled[n] for n in self.wide if n > r))
        has_gaps = bool(always & self.filled[r - 1] - self.filled[r])
        is_marked = bool(self.filled[r] & self.measured) and self._has_marks_only(r)
        is_new = not is_marked and not self._recurs(r)
        return bool(unnamed) and unnamed <= self.words[r] and has_gaps and is_new

    def numbers_columns(self, r: int) -> bool:
        """Whether a row counts (1), (2), (3). Without brackets, it must do so above words too."""
        cells = list(filter(None, self.rows[r])) if r < self.wide[-1] else []
        if len(cells) < 2 or any(cell.strip("()[]-") != str(n) for n, cell in enumerate(cells, 1)):
            return False
        above_words = self.filled[r].intersection(*(self.words[n] for n in self.wide if n > r))
        return cells[0][0] in "([" or (len(cells) > 2 and bool(above_words))

    def holds_labels(self, r: int, follows_labels: bool) -> bool:
        """Whether a row has words, such as units, above the numbers, and nothing that data has."""
        if r >= self.wide[-1] or self.values[r] & self.measured:
            return False
        row, data = self.rows[r], [self.rows[n] for n in self.wide if n > r and self.values[n]]
        below = {n: {other[n] for other in data if n < len(other)} for n in self.words[r]}
        if any(row[n] in cells for n, cells in below.items()):
            return False
        words = [row[n] for n in self.words[r] & self.measured]
        names = {n for n in self.words[r] - self.measured if row[n][0] not in "(["}
        if names or self.values[r]:  # Then "too few" is a remark in a row of data, and "kg" a unit.
            if all(map(is_withheld, words)) or any(_is_mark(w) or is_value(w) for w in words):
                return False
            is_unlike = any(_look(row[n]) not in map(_look, below[n]) for n in names)
            may_be_units = is_unlike or max(map(len, words)) <= _LONGEST_UNIT
            are_units = all(map(_SYMBOL.search, words)) or (may_be_units and len(set(words)) > 1)
            return are_units and (is_unlike or len(words) == len(self.measured))
        if self.usual - self.measured - self.filled[r]:  # Data has a name or a category here.
            is_rule = set("".join(row)) == {"-"} and row not in self.rows[r + 1 :]
            return is_rule or (self.words[r] != {0} and not all(map(_is_mark, words)))
        if all(map(_is_mark, words)) and len(set(words)) < 3:
            return False
        has_more = follows_labels or len(set(words)) > 1 or not self.usual <= self.words[r]
        return any(map(_SYMBOL.search, words)) or (has_more and self.words[r] != {0})

    def _header_of_words(self) -> int:
        """The first row that names every column, unless it is like the data below it."""
        top = self.wide[0]
        full = next((r for r in self.wide if self.usual - {0} <= self.filled[r]), top)
        is_apart = not all(self.filled[top:full])
        names_most = 4 * len(self.filled[top]) >= 3 * len(self.usual)
        return full if is_apart or not (names_most or self._recurs(full)) else top

    def _recurs(self, r: int) -> bool:
        """Whether half of a row's words are found again further down their columns."""
        row, below = self.rows[r], self.rows[r + 1 :]
        again = [any(other[n : n + 1] == [row[n]] for other in below) for n in self.words[r]]
        return 2 * sum(again) >= len(again) > 0

    def _has_marks_only(self, r: int) -> bool:
        cells = [self.rows[r][n] for n in self.filled[r] & self.measured]
        is_one_remark = len(cells) > 1 and len(set(cells)) == 1
        is_lettered = len(set(cells)) > 1 and all(len(c) == 1 and c.isalpha() for c in cells)
        return is_one_remark or (all(map(is_withheld, cells)) and not is_lettered)

    def _may_be_data(self, r: int) -> bool:
        is_as_long = len(self.rows[r]) == len(self.rows[self.wide[-1]])
        return is_as_long and bool(self.values[r] & self.measured) and self._is_data(r)

    def _is_data(self, r: int) -> bool:
        """Whether a row has more values than words, and is no setting such as "Gain:,2"."""
        is_narrow = len(self.filled[r]) < len(self.usual) or len(self.filled[r]) <= 2
        if is_narrow and _is_setting(self.rows[r]) and 2 * self.n_settings <= len(self.wide):
            return False
        return len(self.values[r] & self.measured) > len(self.words[r] & self.measured)

    def _merit(self, r: int) -> tuple[int, bool, int]:
        """Many different headings; then, a gap above it; then, coming first."""
        row = self.rows[r]
        headings = {row[n] for n in self.filled[r] if not row[n].endswith(":") or n}
        if self.usual - self.filled[r] == {0}:
            headings.add("")  # An index needs no heading.
        names_all = self.measured <= self.words[r]
        if (self.words[r] & self.measured and not self.values[r]) or self._rises(r):
            headings = max(headings, set(_with_merged_headings(self.rows, r)) - {""}, key=len)
        elif not names_all and not self._is_data(r):
            headings -= {row[n] for n in self.filled[r] - self.words[r]}
        return len(headings), names_all and r > 0 and not self.filled[r - 1], -r

    def _is_numbered_header(self, wide: list[int]) -> bool:
        """Headings such as 0, 1, 2 or years or wavelengths rise along the row, unlike the data."""
        first, *below = wide
        if any(self.rows[first][n][-1:].isalpha() for n in self.words[first] & self.measured):
            row, words = self.rows[first], self.words[first] & self.measured
            names_index = words == {0} and not is_withheld(row[0]) and not _repeats(row)
            return len(words) > 1 or names_index or self._rises(first, 2)
        cells = [self.rows[first][n] for n in sorted(self.values[first])]
        counts = cells == [str(n) for n in range(len(cells))]
        counts &= len(cells) > 2 or not self.words[first]
        is_like_data = below and all(map(self._rises, below[:5]))
        return self._rises(first, 2 if counts else _MANY_RISING) and not is_like_data

    def _rises(self, r: int, fewest: int = _MANY_RISING) -> bool:
        """Whether at least `fewest` values rise along a row, or two years in each group."""
        cells = [self.rows[r][n] for n in sorted(self.values[r])]
        are_years = all(re.match(r"(19|20)\d\d(\D|$)", cell) for cell in cells)
        keys = [tuple(map(int, re.findall(r"\d{1,18}", cell))) for cell in cells]
        run = keys[: len(set(keys))]
        if are_years and run and keys == run * (len(keys) // len(run)):
            keys = run
        return len(keys) >= (2 if are_years else fewest) and all(a < b for a, b in pairwise(keys))
