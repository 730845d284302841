"""Totals in a sheet: rows with a label, and with sums or means that chance cannot explain.

Evidence is the logarithm of a rough p-value: the chance that a row of data would come as close to
the sum of the rows above it. Rows with too little evidence stay, and are reported.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import polars as pl

from densekit.spec.arrays import Array
from densekit.tables.io.layout import COLUMNS_JUDGED
from densekit.tables.parse.numbers import number_candidates
from densekit.tables.parse.text import strip
from densekit.tables.table import Table

_WORDS = (
    "(?:sub-?)?totals?|totale[sn]?|totaal|sums?|somme|suma|(?:gesamt|zwischen)?summe|(?:ins)?gesamt"
)
_OTHER_SCRIPTS = "合計|合计|小計|小计|総計|总计|итого|всего"
_TOTAL = rf"(?i)\b(?:{_WORDS})\b|{_OTHER_SCRIPTS}"
_PLAIN_TOTAL = rf"(?i)^\W*(?:grand |overall |sous-)?(?:{_WORDS}|{_OTHER_SCRIPTS})\W*$"
_MEAN = r"(?i)^\W*(?:overall |grand )?(?:averages?|avg|mean|mittelwert|durchschnitt|moyenne)\W*$"
_STATISTIC = r"(?i)^\W*(?:median|min|max|minimum|maximum|count|sd|std\.? ?(?:dev\.?)?)\W*$"

_LAST_ROWS = 10  # Means and other statistics are looked for only here.
_RECENT_ROWS = 100
_LONGEST_LABEL = 60
_MOST_NUMBERS = 1_000_000  # Of labelled rows. So many are a category, and only the last are judged.
# The highest chances accepted: at the end under "Total", there under "Total knee replacement",
# anywhere else, and to warn of a last row with no label.
_PLAIN_LEVEL, _WORDED_LEVEL, _INNER_LEVEL, _UNLABELLED_LEVEL = np.log([0.04, 0.01, 0.002, 0.001])
_MEAN_AS_TOTAL = 10  # A mean is so many times weaker evidence if its label says "Total".
_MISMATCH = np.log(10)  # What each number that is no sum takes from the evidence.


@dataclass(frozen=True)
class Totals:
    sure: list[int]  # The numbers of the rows to leave out.
    doubts: list[int]


def has_total_label(frame: pl.DataFrame) -> bool:
    return frame.width > 1 and _labels(frame, _TOTAL).count() > 0


def columns_to_sum(frame: pl.DataFrame, amounts: list[str]) -> list[str] | None:
    """Return those that could show a total at a table's end, or None if there is no sign of one."""
    end = frame.tail(_RECENT_ROWS)
    if end.width < 2 or len(end) < 3:
        return None
    if _labels(end.tail(_LAST_ROWS), f"{_TOTAL}|{_MEAN}|{_STATISTIC}").count():
        return amounts
    # A last row of sums with no label stands out. So does an outlier, which must cost little.
    sizes = np.abs(np.nan_to_num(_numbers(end, amounts)))
    if not (sizes[-1] > 1.5 * sizes[:-1].max(axis=0)).any():
        return None
    return [name for name, last in zip(amounts, sizes[-1], strict=True) if last.any()]


def find_totals(chunks: Iterable[Table], summed: list[str], anywhere: bool) -> Totals:
    """`summed` names the columns to add up. The last chunk is not short, unless it is the first.

    Unless totals may be left out `anywhere`, those above the end of the table are only reported.
    """
    rows = _Candidates.of(chunks, summed)
    sure = rows.grand_totals()
    subtotals, weak = rows.subtotals(sure)
    sure |= subtotals & (anywhere | rows.at_end)
    weak |= subtotals
    has_numbers = ~np.isnan(rows.values).all(axis=(1, 2))
    doubts = ~sure & has_numbers & (weak | rows.odd_at_the_end(sure))
    return Totals(rows.numbers[sure].tolist(), rows.numbers[doubts].tolist())


def _texts(frame: pl.DataFrame) -> list[pl.Series]:
    return [cells for cells in frame[:, :COLUMNS_JUDGED] if cells.dtype == pl.String]


def _labels(frame: pl.DataFrame, pattern: str) -> pl.Series:
    """Each row's first short cell that matches, or null."""
    labels = pl.Series([], dtype=pl.String).clear(frame.height)
    for cells in reversed(_texts(frame)):
        if (matches := cells.str.contains(pattern).fill_null(False)).any():
            labels = cells.zip_with(matches & (cells.str.len_chars() <= _LONGEST_LABEL), labels)
    return labels


def _numbers(frame: pl.DataFrame, names: list[str]) -> Array:
    """(rows, columns, 2): each cell read with a decimal point and with a decimal comma, or NaN."""
    numbers = np.full((frame.height, len(names), 2), np.nan, order="F")  # For sums down the rows.
    for column, name in enumerate(names):
        cells = frame[name]
        if cells.dtype.is_numeric():
            numbers[:, column] = cells.cast(pl.Float64).to_numpy()[:, None]
        elif cells.dtype == pl.String and cells.str.contains("[0-9]").any():
            for mark, values in enumerate(number_candidates(strip(cells)).by_convention.values()):
                numbers[:, column, mark] = values.to_numpy()
    return np.where(np.abs(numbers) < 1e100, numbers, np.nan)


def _terms(numbers: Array) -> Array:
    """(rows, 3, columns, 2): what a row adds to a sum, to its count and to its non-zero count."""
    amounts = np.nan_to_num(numbers)
    return np.stack([amounts, ~np.isnan(numbers), amounts != 0], axis=1)


def _last_digit(numbers: Array) -> Array:
    """The worth of each number's last decimal place: 1 for 120, and 0.01 for 1.25."""
    worth = 1e-7 * np.maximum(np.abs(numbers), 1e-30)
    for places in range(6, -1, -1):
        worth[np.abs(np.round(numbers, places) - numbers) <= 1e-12 * np.abs(numbers)] = (
            10.0**-places
        )
    return worth


@dataclass(frozen=True)
class _Candidates:
    """The labelled rows and the last row, with running sums of the unlabelled rows."""

    numbers: Array  # Each one's number in the file.
    places: Array  # Its position among the rows that are not blank.
    labels: pl.Series  # Empty for a last row without one.
    values: Array  # As `_numbers` gives them.
    above: Array  # The sums of the `_terms` of the unlabelled rows above each.
    whole: Array  # Those of all the unlabelled rows.
    low: Array
    high: Array
    has_gaps: Array  # Whether it ends the table, and is blank where the rows above never are.
    n_rows: int

    @classmethod
    def of(cls, chunks: Iterable[Table], summed: list[str]) -> "_Candidates":
        parts: list[tuple[Array, ...]] = []
        whole = np.zeros((3, len(summed), 2))
        low, high = np.full((2, len(summed), 2), np.nan)
        n_rows, n_numbers, tables = 0, 0, iter(chunks)
        following = next(tables, None)
        while (table := following) is not None:
            following = next(tables, None)
            labels = _labels(table.frame, _TOTAL)
            if following is None:
                labels = _with_last_labels(labels, table.frame)
            own, labelled = labels.is_not_null().to_numpy(), labels.drop_nulls()
            rows = np.flatnonzero(own)
            above = np.zeros((len(rows), *whole.shape))
            values = np.zeros((len(rows), *low.shape))
            for n, name in enumerate(summed):  # A column at a time, to spare memory.
                numbers = _numbers(table.frame, [name])[:, 0]
                values[:, n], numbers[own] = numbers[own], np.nan
                running = whole[:, n] + _terms(numbers).cumsum(axis=0)
                above[:, :, n], whole[:, n] = running[rows], running[-1]
                low[n] = np.fmin(low[n], np.fmin.reduce(numbers))
                high[n] = np.fmax(high[n], np.fmax.reduce(numbers))
            gaps = _gaps(table.frame, own)[rows] if following is None else np.zeros(len(rows), bool)
            numbered = table.take(rows).rows
            assert numbered is not None
            parts.append((numbered, rows + n_rows, labelled.to_numpy(), values, above, gaps))
            n_rows += len(table)
            if (n_numbers := n_numbers + values.size) > _MOST_NUMBERS:
                # The last few are kept, and the rest are counted as data.
                *columns, kept, sums, gaps = map(np.concatenate, zip(*parts, strict=True))
                whole += _terms(kept[:-_LAST_ROWS]).sum(axis=0)
                parts = [tuple(x[-_LAST_ROWS:] for x in (*columns, kept, sums * np.nan, gaps))]
        numbered, places, texts, values, above, gaps = map(np.concatenate, zip(*parts, strict=True))
        # A total may be written with another decimal mark than its column.
        values = np.where(np.isnan(values), values[:, :, ::-1], values)
        labels = strip(pl.Series(texts.tolist(), dtype=pl.String)).fill_null("")
        return cls(numbered, places, labels, values, above, whole, low, high, gaps, n_rows)

    def matching(self, pattern: str) -> Array:
        return np.asarray(self.labels.str.contains(pattern))

    @property
    def at_end(self) -> Array:
        """Whether only labelled rows follow."""
        n_below = np.arange(len(self.places))[::-1]
        ends = (self.places + n_below == self.n_rows - 1) & (n_below < _LAST_ROWS)
        return np.asarray(ends & (self.labels != "").to_numpy()[-1:].all())

    @property
    def levels(self) -> Array:
        """The evidence that each row needs, given its label and place."""
        levels = np.where(self.matching(f"{_PLAIN_TOTAL}|{_MEAN}"), _PLAIN_LEVEL, _WORDED_LEVEL)
        return np.asarray(np.where(self.at_end, levels, _INNER_LEVEL))

    def grand_totals(self) -> Array:
        """The first and last rows that sum or average all the others."""
        is_total, at_end = self.matching(_TOTAL), self.at_end
        is_first = self.places == 0
        chosen = np.flatnonzero((is_total & (at_end | is_first)) | (self.matching(_MEAN) & at_end))
        # The other labelled rows are subtotals, or else data.
        others = (self.labels == "").to_numpy()
        found = np.zeros(len(self.places), dtype=bool)
        for row in chosen:
            rest = ~at_end & ~is_first
            mean_odds = np.inf if not at_end[row] else _MEAN_AS_TOTAL if is_total[row] else 1
            before = np.arange(len(found)) < row
            evidence = min(
                self._evidence(self.values[[row]], sums[None], mean_odds)[0]
                for data in (others, rest, before | others)
                for sums in [self.whole + _terms(self.values[data]).sum(axis=0)]
            )
            # Among many rows with this label, one may add up by chance.
            n_tries = (self.labels == self.labels[int(row)]).sum()
            found[row] = evidence + np.log(n_tries) <= self.levels[row]
        return found

    def subtotals(self, taken: Array) -> tuple[Array, Array]:
        """The rows that sum a group, and those that seem to. Every row of their label must."""
        rows = np.flatnonzero(self.matching(_TOTAL))
        sure, weak = np.zeros((2, len(self.places)), dtype=bool)
        if not len(rows):
            return sure, weak
        unlabelled = _terms(self.values[(self.labels == "").to_numpy()]).sum(axis=0)
        above, places = self.above[rows], self.places[rows]
        below = (self.whole + unlabelled - above)[::-1]
        ways = [above, _groups(above, places), _groups(below, -places[::-1])[::-1]]
        evidence = np.min([self._evidence(self.values[rows], sums) for sums in ways], axis=0)
        rows, evidence = rows[~taken[rows]], evidence[~taken[rows]]
        _, kinds = np.unique(self.labels.to_numpy()[rows].astype(str), return_inverse=True)
        fits = evidence <= 0
        is_regular = np.bincount(kinds, fits) >= 0.9 * np.bincount(kinds)
        chosen = fits & is_regular[kinds]
        if chosen.any():
            evidence = np.minimum(evidence[chosen] - np.log(chosen.mean()), 0)
            level = self.levels[rows[chosen]].min()
            if evidence.sum() + np.log(len(rows) / chosen.sum()) <= level:
                sure[rows[chosen]] = True
            weak[rows[is_regular[kinds]]] = evidence.sum() < 0
        return sure, weak

    def odd_at_the_end(self, sure: Array) -> Array:
        """Last rows that look like a summary, though their numbers do not prove it."""
        largest = np.fmax(np.abs(self.low), np.abs(self.high))
        is_large = (np.abs(self.values) > 1.5 * largest).any(axis=(1, 2))
        is_single = self.labels.is_unique().to_numpy()
        is_plain = self.matching(f"{_PLAIN_TOTAL}|{_MEAN}")
        in_company = sure[self.at_end].any() or self.at_end.sum() > 1
        is_odd = is_plain | self.has_gaps | is_large | (in_company & self.matching(_STATISTIC))
        odd = (self.at_end | (is_plain & (self.places == 0) & is_large)) & is_single & is_odd
        odd |= self.matching("(?i)sub-?total|grand total")
        if not self.labels[-1]:
            sums = self.whole + _terms(self.values[:-1]).sum(axis=0)
            odd[-1] = self._evidence(self.values[-1:], sums[None])[0] <= _UNLABELLED_LEVEL
        return np.asarray(odd)

    def _evidence(self, values: Array, sums: Array, mean_odds: float = np.inf) -> Array:
        """For each row, the log of the chance of such a match: infinite for none, 0 for a copy.

        A match with the mean counts too, with its chance multiplied by `mean_odds`.
        """
        total, n_filled, n_terms = sums.swapaxes(0, 1)
        size, digit = np.abs(values), _last_digit(values)
        with np.errstate(all="ignore"):
            # Figures that were rounded may not add up exactly.
            miss = np.abs(values - total)
            allowed = np.maximum(digit / 2, np.minimum(digit * np.sqrt(n_terms), 0.01 * size))
            # A number far beyond every row's is the less likely to be a row's own.
            reach = np.fmin(np.fmax(np.abs(self.low), np.abs(self.high)) / size, 1)
            chance = np.where(n_terms > 1, np.maximum(digit, 2 * miss) / size * reach**2, 1)
            chance[~(miss <= allowed + 1e-9 * size) | (size == 0)] = np.inf
            if np.isfinite(mean_odds):
                is_mean = np.abs(values - total / n_filled) <= 0.501 * digit
                as_mean = np.minimum(mean_odds * digit / (self.high - self.low), 1)
                chance = np.fmin(chance, np.where(is_mean & (n_filled > 2), as_mean, np.inf))
            logs = np.log(np.maximum(chance.min(axis=2, initial=np.inf), 1e-300))
        matched = np.isfinite(logs)
        logs = np.where(matched, np.minimum(logs, 0), 0)
        n_mismatched = np.count_nonzero((size > 0).any(axis=2) & ~matched, axis=1)
        # Columns often move together, so all but the best count by half.
        evidence = (logs.sum(axis=1) + logs.min(axis=1, initial=0)) / 2 + _MISMATCH * n_mismatched
        return np.where(matched.any(axis=1), evidence, np.inf)


def _with_last_labels(labels: pl.Series, frame: pl.DataFrame) -> pl.Series:
    """With those of means and other statistics at the end, and "" for a last row without one."""
    recent = _labels(frame.tail(_RECENT_ROWS), f"{_MEAN}|{_STATISTIC}")
    once = recent.zip_with(recent.is_unique(), recent.clear(len(recent)))  # Others are a category.
    last = labels.tail(_LAST_ROWS).fill_null(once.tail(_LAST_ROWS)).to_list()
    n_ending = next((n for n, label in enumerate(reversed(last)) if label is None), len(last))
    ending = last[len(last) - n_ending :] or [""]
    return labels.head(len(labels) - len(ending)).append(pl.Series(ending))


def _gaps(frame: pl.DataFrame, labelled: Array) -> Array:
    gaps = np.zeros(frame.height, dtype=bool)
    for cells in frame.tail(_RECENT_ROWS)[:, :COLUMNS_JUDGED]:
        blank = (strip(cells) if cells.dtype == pl.String else cells).is_null().to_numpy()
        if not blank[~labelled[-len(blank) :]].any():
            gaps[-len(blank) :] |= blank
    return gaps


def _groups(running: Array, places: Array) -> Array:
    """The sums since the total before. One that directly follows another is a level higher."""
    starts = np.zeros(len(places), dtype=int)
    latest: list[int] = []  # For each level, the last total at that level or above, from 1.
    level = 0
    for row, place in enumerate(places.tolist()):
        level = min(level + 1, _LAST_ROWS) if row and place == places[row - 1] + 1 else 0
        starts[row] = latest[level] if level < len(latest) else 0
        latest[: level + 1] = [row + 1] * (level + 1)
    return np.asarray(running - np.concatenate([np.zeros_like(running[:1]), running])[starts])
