"""Totals in a sheet: rows with a label, in any language, whose numbers add up other rows.

The evidence for a total is a count of the digits in which it agrees with the sums. Small whole
numbers have few digits, so rows that add up by chance stay.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from densekit.spec.arrays import Array
from densekit.tables.io.layout.header import COLUMNS_JUDGED, END_ROWS, Layout
from densekit.tables.parse.numbers import number_candidates, parse_number
from densekit.tables.parse.text import as_text, null_missing, strip
from densekit.tables.table import Table

ROWS_SEARCHED = 10_000  # A longer file is added up only if its top or its end hints at totals.
_MOST_NUMBERS = 2_000_000  # With more, only the first and the last rows can be totals.
_LAST_ROWS = 5  # The most rows of totals and other statistics that may end a table.
_MOST_TRIES = 10  # Of rows that may close a group, and of groups that show too few digits.
_ROUNDING = 0.01  # The largest share by which rounded figures may fail to add up.
# The digits that must agree: for a warning, for a total at an end of the table, and for any other.
_FEW_DIGITS, _SOME_DIGITS, _MANY_DIGITS = 1.0, 2.0, 3.5
_MEAN_COST = 1.5  # A mean needs so many digits more, since ordinary rows lie around it.


class Totals(NamedTuple):
    sure: list[int]  # The numbers of the rows to leave out.
    doubts: list[int]


class _Sums(NamedTuple):
    """Of each column, over some rows."""

    total: Array
    n_filled: Array
    low: Array
    high: Array

    @classmethod
    def of(cls, values: Array) -> "_Sums":
        low, high = (f.reduce(values, initial=np.nan) for f in (np.fmin, np.fmax))
        return cls(np.nansum(values, axis=0), np.isfinite(values).sum(axis=0), low, high)

    def plus(self, values: Array) -> "_Sums":
        ways = np.add, np.add, np.fmin, np.fmax
        return _Sums(*(f(a, b) for f, a, b in zip(ways, self, _Sums.of(values), strict=True)))

    @property
    def largest(self) -> Array:
        return np.asarray(np.fmax(-self.low, self.high))

    def are_far_below(self, row: Array) -> bool:
        """Whether each number of a row is over twice the largest of its column."""
        sizes = np.abs(row) / np.where(self.largest > 0, self.largest, np.nan)
        return bool(np.fmin.reduce(sizes, initial=np.nan) > 2)

    @np.errstate(all="ignore")
    def digits(self, row: Array) -> tuple[float, float]:
        """The evidence that a row holds these sums, and these means: -inf for none, 0 for a copy.

        A sum far beyond every row counts for more, and a number that is neither costs a digit.
        """
        size, step, miss = np.abs(row), _last_digit(row), np.abs(row - self.total)
        allowed = np.maximum(step / 2, np.minimum(step * np.sqrt(self.n_filled), _ROUNDING * size))
        is_sum = (miss <= allowed + 1e-9 * size) & (size > 0)
        is_mean = np.abs(row - self.total / self.n_filled) <= 0.501 * step
        n_others = np.count_nonzero(np.isfinite(row) & ~is_sum & ~is_mean & (row != self.total))
        # Two round numbers, such as 100 and 200, often add up to a third.
        grain = np.where(self.n_filled > 2, step, _last_digit(row, -6))
        of_sums = np.log10(size / np.maximum(grain, 2 * miss) * (size / self.largest) ** 2)
        of_sums[np.abs(self.total) == self.largest] = 0
        is_finer = step < np.minimum(_last_digit(self.low), _last_digit(self.high))
        of_means = (np.log10((self.high - self.low) / step) + is_finer)[is_mean]
        return (
            np.fmax(of_sums[is_sum], 0).sum() - n_others if is_sum.any() else -np.inf,
            np.fmax(of_means, 0).sum() if is_mean.any() and not n_others else -np.inf,
        )


class Amounts:
    """The columns of a file that may be added up, each with its decimal mark."""

    def __init__(self, layout: Layout, positions: dict[str, int]) -> None:
        self.marks: dict[str, str] = {}
        for name, number in list(positions.items())[:COLUMNS_JUDGED]:
            both = [parse_number(cell)[:2] for cell in layout.column(number)[:20]]
            # The mark that reads more cells, and then the one that makes 1.200 a thousand.
            point, comma = (
                (np.isfinite(sizes).sum(), np.nansum(sizes))
                for sizes in np.abs(np.reshape(both, (-1, 2))).T
            )
            if 2 * max(point, comma)[0] >= len(both):
                self.marks[name] = "," if comma > point else "."

    def read(self, frame: pl.DataFrame) -> Array:
        """(rows, amounts), with NaN for a cell that is no number."""
        values = np.full((len(frame), len(self.marks)), np.nan, order="F")
        for column, (name, mark) in enumerate(self.marks.items()):
            if (cells := frame[name]).dtype == pl.String:
                found = number_candidates(strip(cells))
                cells = found.by_convention[mark].fill_null(found.either)
            if cells.dtype.is_numeric():
                values[:, column] = cells.cast(pl.Float64).to_numpy()
        return np.where(np.abs(values) < 1e100, values, np.nan)

    def has_label(self, frame: pl.DataFrame) -> Array:
        """Whether each row has a word. The "kg" of an amount is none."""
        labelled = np.zeros(len(frame), dtype=bool)
        for cells in frame[:, :COLUMNS_JUDGED]:
            if cells.dtype == pl.String and not labelled.all():
                word = r"^\D*\p{L}\D*$|\p{L}{5}" if cells.name in self.marks else r"\p{L}"
                if (found := cells.str.contains(word)).any():
                    labelled |= (found & null_missing(strip(cells)).is_not_null()).to_numpy()
        return labelled

    def start_with_totals(self, top: pl.DataFrame) -> bool:
        """Whether the top of a long file has a subtotal, or a first row that may be a total."""
        values, labelled = self.read(top), self.has_label(top)
        if labelled[0] and (np.abs(values[0]) > 1.5 * _Sums.of(values[1:]).largest).any():
            return True
        ends = _near(values[0], np.nancumsum(values[1:], axis=0))[:_MOST_TRIES] + 2
        digits = [_Sums.of(values[1:end]).digits(values[0])[0] for end in ends if labelled[0]]
        groups = _groups(values, labelled)
        return sum(d for _, d in groups) >= _MANY_DIGITS or max(digits, default=0) >= _SOME_DIGITS

    def end_with_totals(self, frame: pl.DataFrame) -> bool:
        """Whether the last rows of a long file are unlike those above, in size or in kind."""
        values = self.read(end := frame.tail(END_ROWS)[:, :COLUMNS_JUDGED])
        texts = (strip(as_text(cells)) for cells in end)
        kinds = (cells if cells.n_unique() <= 10 else cells.str.contains(r"\d") for cells in texts)
        is_large = np.abs(values[-_LAST_ROWS:]) > 10 * _Sums.of(values[:-_LAST_ROWS]).largest
        return bool(is_large.any()) or any(kind.is_unique()[-1] for kind in kinds)

    def find_totals(self, chunks: Iterable[Table], anywhere: bool) -> Totals:
        """Go through a whole file. Unless `anywhere`, only its last rows can be totals."""
        values, labelled, numbers = np.empty((0, len(self.marks))), np.empty(0, bool), np.arange(0)
        middle = _Sums.of(values)  # Of the rows that are too many to hold.
        has_all = anywhere
        for table in chunks:
            values = np.concatenate([values, self.read(table.frame)])
            labelled = np.concatenate([labelled, self.has_label(table.frame)])
            numbers = np.concatenate([numbers, table.row_numbers])
            if not (has_all := has_all and values.size <= _MOST_NUMBERS):
                middle, ends = middle.plus(values[1:-_LAST_ROWS]), np.r_[0, -_LAST_ROWS:0]
                values, labelled, numbers = values[ends], labelled[ends], numbers[ends]
        sure, doubts = _subtotals(values, labelled) if has_all else ([], [])
        rows = np.delete(np.arange(len(values)), sure)
        last, doubtful = _last_totals(values[rows], labelled[rows], middle)
        sure, doubts, rows = [*sure, *rows[last]], [*doubts, *rows[doubtful]], np.delete(rows, last)
        if anywhere and not last and len(rows) and labelled[rows[0]]:
            first, below = values[rows[0]], middle.plus(values[rows[1:]])
            sure += [rows[0]] * int(below.digits(first)[0] >= _SOME_DIGITS)
            # A total exceeds the sum of the rows if some of them are withheld.
            if len(rows) > 3 and below.are_far_below(first) and not (first < below.total).any():
                doubts.append(rows[0])
        return Totals(numbers[sure].tolist(), numbers[sorted({*doubts} - {*sure})].tolist())


def _last_totals(values: Array, labelled: Array, middle: _Sums) -> tuple[list[int], list[int]]:
    """The positions of the last rows that sum or average all above them, and of those in doubt."""
    above = middle.plus(values[: (start := max(len(values) - _LAST_ROWS, 2))])
    for first in range(start, len(values)):
        sums = above.plus(values[start:first])
        digits = {row: sums.digits(values[row]) for row in range(first, len(values))}
        sure = [row for row in digits if max(digits[row]) > 0]
        best = max(digits[first][0], digits[first][1] - _MEAN_COST)
        needed = _SOME_DIGITS if len(sure) == len(digits) else _MANY_DIGITS
        if best >= needed and labelled[first:].all():
            return sure, [row for row in digits if row not in sure]
        if first == len(values) - 1:
            is_large = labelled[first] and first > 2 and sums.are_far_below(values[first])
            return [], [first] * int(best >= _FEW_DIGITS or is_large)
    return [], []


def _subtotals(values: Array, labelled: Array) -> tuple[list[int], list[int]]:
    """The positions of subtotals if they divide the whole table, and else of those in doubt.

    They may stand below their groups or above them, with a grand total at the other end.
    """
    every, ways = np.arange(len(values)), []
    for order in (slice(None), slice(None, None, -1), slice(1, None), slice(-2, None, -1)):
        found, rows = dict(_groups(values[order], labelled[order])), every[order]
        # Times such as 10, 20, 30 and 60 may add up in every group alike, so they count once.
        if len(shown := {digits for digits in found.values() if digits >= _FEW_DIGITS}) > 1:
            is_regular = len(shown) > min(len(found) / 2, _MOST_TRIES)
            divides = is_regular and max(found) >= len(rows) - _LAST_ROWS
            ways.append((sum(shown), divides, rows[[*found]].tolist()))
    digits, divides, best = max(ways, default=(0, False, []))
    if divides and digits >= _MANY_DIGITS:
        return best, []
    return [], best if digits >= 2 * _MANY_DIGITS else []


def _groups(values: Array, labelled: Array) -> Iterator[tuple[int, float]]:
    """Yield the position and evidence of each row that sums the rows since the total before it."""
    start, patience = 0, _MOST_TRIES
    groups: list[Array] = []  # The rows of those that no higher total has closed yet.
    while patience and start < len(values):
        digits, end = 0.0, -1
        for length in 100, ROWS_SEARCHED:  # Most groups are short.
            rest = values[start : start + length]
            ends = start + 1 + _near(rest[1:], np.nancumsum(rest[:-1], axis=0))
            for row in ends[labelled[ends]][:_MOST_TRIES].tolist():
                own, _ = _Sums.of(values[start:row]).digits(values[row])
                digits, end = max((digits, end), (own, row))
            if digits >= _SOME_DIGITS:
                break
        if end < 0:
            return
        yield end, digits
        patience += 1 if digits >= _SOME_DIGITS else -1
        groups.append(np.nansum(values[start:end], axis=0))
        # A total that directly follows another sums the last few groups.
        for start in range(end + 1, len(values) + 1):
            if start == len(values) or not labelled[start]:
                break
            since = np.array(groups[: -ROWS_SEARCHED // 10 : -1])
            counts = _near(values[start], since.cumsum(axis=0))[:_MOST_TRIES] + 1
            higher = max((_Sums.of(since[:n]).digits(values[start])[0] for n in counts), default=0)
            if higher < _SOME_DIGITS:
                break
            yield start, higher


def _near(values: Array, sums: Array) -> Array:
    """The positions of the rows in which some number is close to its sum, as a quick first test."""
    return np.flatnonzero((np.abs(values - sums) < _ROUNDING * np.abs(values)).any(axis=1))


def _last_digit(numbers: Array, fewest_places: int = 0) -> Array:
    """The worth of each number's last decimal place: 1 for 120, and 0.01 for 1.25."""
    scaled = np.abs(numbers) * (powers := 10.0 ** np.arange(fewest_places, 7)[:, None])
    is_whole = np.abs(scaled - scaled.round()) <= 1e-12 * scaled
    return np.asarray(np.where(is_whole, 1 / powers, 1e-7 * np.abs(numbers)).max(axis=0))
