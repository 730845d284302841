"""Categories and text: their levels and spellings in training, and the codes of new cells."""

import re
from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from densekit.fork_safe import cached_property
from densekit.spec.arrays import DAY, Array
from densekit.spec.schema import (
    FIRST_LEVEL_CODE,
    MISSING_CODE,
    TEXT,
    UNSEEN_CODE,
    Column,
    Kind,
    Note,
    Schema,
)
from densekit.tables.cells import Cells, plain, scalars
from densekit.tables.parse.dates import parse_date
from densekit.tables.parse.numbers import CLOCK, parse_number
from densekit.tables.parse.text import (
    NO_VALUE,
    TRUTH,
    as_text,
    composed,
    find_levels,
    is_true_or_false,
    level_key,
    sample_evenly,
    spelling,
    strip,
    trimmed,
)
from densekit.tables.schema.readers import BadCellError, Finding, Reader, ReadState

_INTERVAL = re.compile(r"([(\[])(-?[0-9]+(?:\.[0-9]+)?), (-?[0-9]+(?:\.[0-9]+)?)([)\]])")

_FEWEST_FILLED = 20
# A word has letters and no digit, or is an emoji. Without spaces, about two characters make one.
_TOKEN, _WORD = r"[^\s,;|/]+", r"^\D*\pL[\pL\pM]\D*$"
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}]{2}|[\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]{4}"
_EMOJI = r"\p{Extended_Pictographic}"
_JUDGED_CHARACTERS = 200
_WORDS_IF_DISTINCT, _WORDS_IF_REPEATED = 1.5, 2.0  # On average, among the different values.
# A category is known well enough by its levels, unless they are many and some rows' are rare.
_MANY_LEVELS, RARE_COUNT, _RARE_SHARE = 32, 10, 0.03
LONGEST_LEVEL = 100  # Characters. A longer value of a text column is known by its words alone.


def describe_category(cells: pl.Series, note: Note = Note.NONE, numbers: bool = False) -> Column:
    """The column with a level for every value. With `numbers`, "none" is a missing cell.

    A fit then drops the levels that would give a row away: see `tabular.problem.privacy`.
    """
    written = as_text(cells)
    levels = find_levels(strip(written))
    names = (name for name in levels.values() if not (numbers and name.lower() in NO_VALUE))
    if not (distinct := tuple(dict.fromkeys(names))):
        return Column(cells.name, Kind.IGNORED, Note.EMPTY)
    note = note or (Note.TRUE_OR_FALSE if is_true_or_false(distinct) else Note.NONE)
    return _with_spellings(Column(cells.name, Kind.CATEGORY, note, distinct), written)


def codes_of(texts: Iterable[str | None], column: Column) -> Array:
    return np.fromiter(map(CategoryReader(column).code, texts), np.int64)


def extended(column: Column, written: pl.Series) -> Column:
    """The column with the levels and spellings of more of training's text."""
    new = find_levels(strip(written.filter(codes_of(written, column) == UNSEEN_CODE)))
    levels = tuple(dict.fromkeys([*column.levels, *new.values()]))
    return _with_spellings(replace(column, levels=levels), written)


def _with_spellings(column: Column, written: pl.Series) -> Column:
    others = {*column.spellings, *written.drop_nulls().unique().to_list()}.difference(column.levels)
    return replace(column, spellings=tuple(sorted(others)))


def export_spellings(schema: Schema) -> dict[int, dict[str, int]]:
    """For each category's position, the texts that an export knows and their codes.

    Exported code compares text exactly. So it gets the saved spellings of training and the usual
    variants, each as `predict` reads it.
    """
    spellings = {}
    for position, column in enumerate(schema.columns):
        if column.kind in (Kind.CATEGORY, Kind.TEXT):
            reader = CategoryReader(column)
            codes = {text: reader.code(text) for text in sorted(_usual_spellings(column))}
            spellings[position] = {t: code for t, code in codes.items() if code != UNSEEN_CODE}
    return spellings


def _usual_spellings(column: Column) -> set[str]:
    keys = [level_key(level, column.normalises) for level in column.levels]
    words = [*column.levels, *keys, *NO_VALUE, *TRUTH]
    texts = {"NaN", "NaT", *words, *column.spellings}
    texts.update(case(word) for word in words for case in (str.lower, str.upper, str.title))
    texts.update(padded for word in (*column.levels, "?") for padded in (f" {word}", f"{word} "))
    texts.update(f"{key}.0" for key in keys if key.isdigit())
    texts.update(level.removesuffix(" 00:00:00") for level in column.levels)
    # Python writes some floats, and float32 ones once widened, otherwise than polars does.
    for value in map(_meaning, column.levels):
        if isinstance(value, float):
            texts.update([repr(value), repr(_in_float32(value))])
    return texts.union(map(composed, texts))


class CategoryReader(Reader):
    """A level is found by its text, then by its `level_key`, then by the value that it spells."""

    dtype = np.dtype(np.int32)

    def __init__(self, column: Column) -> None:
        super().__init__(column)
        self._exact = {level: code for code, level in enumerate(column.levels, FIRST_LEVEL_CODE)}
        if column.normalises:
            self._exact = {composed(text): code for text, code in self._exact.items()} | self._exact

    def cell(self, value: Any, state: ReadState) -> int:
        if type(value) is str:
            if code := self._exact.get(value):
                return code
            text: str | None = value
        elif isinstance(value, list | dict | set | np.ndarray):
            if code := self._exact.get(str(value)):
                return code
            raise BadCellError(f"a {type(value).__name__} is not a category. Give a single value.")
        else:
            text = spelling(plain(value))
        if (code := self.code(text)) == UNSEEN_CODE:
            # A pandas period, for one, may have been text in training.
            code = self._exact.get(str(value), UNSEEN_CODE)
        if code == UNSEEN_CODE:
            state.note(Finding.UNSEEN, str(text))
        return code

    def report(self, state: ReadState, name: str) -> None:
        state.unseen[self.column.name] = sorted(state.findings[Finding.UNSEEN])

    def code(self, text: str | None) -> int:
        if text is None:
            return MISSING_CODE
        if code := self._exact.get(text):
            return code
        normalises = self.column.normalises
        if code := self._exact.get(text := trimmed(composed(text) if normalises else text)):
            return code
        if code := self._by_key.get(level_key(text, normalises)):
            return code
        if text.lower() in NO_VALUE:
            return MISSING_CODE
        if (value := _meaning(text)) is None:
            return UNSEEN_CODE
        rounded = _in_float32(value) if isinstance(value, float) else value
        return self._by_value.get(value) or self._by_value.get(rounded, UNSEEN_CODE)

    @cached_property
    def _by_key(self) -> dict[Hashable, int]:
        normalises = self.column.normalises
        codes = _index((level_key(text, normalises), code) for text, code in self._exact.items())
        if codes.keys() <= TRUTH.keys():
            meant = {TRUTH[str(key)]: code for key, code in codes.items()}
            words = {word: meant[value] for word, value in TRUTH.items() if value in meant}
            return {**words, **codes}  # type: ignore[dict-item]
        return codes

    @cached_property
    def _by_value(self) -> dict[Hashable, int]:
        """A float is also known by what it becomes in float32."""
        values = [(_meaning(level), code) for level, code in self._exact.items()]
        singles = ((_in_float32(v), code) for v, code in values if isinstance(v, float))
        return _index(singles) | _index(values)


def _index(pairs: Iterable[tuple[Hashable, int]]) -> dict[Hashable, int]:
    """A key that two levels share finds neither."""
    codes: dict[Hashable, int] = {}
    for key, code in pairs:
        codes[key] = code if codes.get(key, code) == code else UNSEEN_CODE
    return codes


def _meaning(text: str) -> Hashable:
    """The number, interval, duration or moment that a program wrote as this text, if it is one."""
    if interval := _INTERVAL.fullmatch(text):  # pandas prints whole ends as floats beside a gap.
        return interval[1], float(interval[2]), float(interval[3]), interval[4]
    if not (text[:1].isdigit() or text[:1] in "-."):
        return None
    point, _, unit = parse_number(text)
    if unit == CLOCK:
        return "duration", point
    if text.endswith((" day", " days")) and point == point:
        return "duration", point * DAY
    # Longer digit strings are codes, which may differ beyond what a float holds.
    if point == point and not unit and not (text.isdigit() and len(text) > 15):
        return point
    if (date := parse_date(text)) and date.day.has_century and date.day.dmy == date.day.mdy:
        return "moment", date.seconds("dmy", 0, None)
    return None


def _in_float32(value: float) -> float:
    """Whole numbers are codes, and stay as they are."""
    return float(np.float32(value)) if abs(value) < 2**24 and value % 1 else value


def reads_as_text(present: pl.Series) -> bool:
    """Whether a column's filled cells have words that say more than whole cells do."""
    if len(present) < _FEWEST_FILLED:
        return False
    if not _repeats(present):
        return _mean_words(present) >= _WORDS_IF_DISTINCT
    texts, counts = present.alias("text").value_counts().sort("text").get_columns()
    rare_rows, enough = counts * (counts < RARE_COUNT), _RARE_SHARE * len(present)
    if rare_rows.filter(texts.str.len_chars() > LONGEST_LEVEL).sum() >= enough:
        return True
    has_many_rare = len(texts) > _MANY_LEVELS and rare_rows.sum() >= enough
    return has_many_rare and _mean_words(texts) >= _WORDS_IF_REPEATED


def describe_text(cells: pl.Series, present: pl.Series, note: Note = Note.NONE) -> Column:
    """Text whose values repeat is also a category, whose levels are the short ones."""
    if not len(present):
        return Column(cells.name, Kind.IGNORED, Note.EMPTY)
    if _repeats(present):
        short = cells.filter(as_text(cells).str.normalize("NFKC").str.len_chars() <= LONGEST_LEVEL)
        return replace(describe_category(short), kind=Kind.TEXT, note=note)
    return Column(cells.name, Kind.TEXT, note)


def _repeats(present: pl.Series) -> bool:
    return 2 * present.n_unique() <= len(present)


def _mean_words(texts: pl.Series) -> float:
    sample = sample_evenly(texts).str.normalize("NFKC").str.head(_JUDGED_CHARACTERS)
    spaced = sample.str.extract_all(_TOKEN).explode().str.contains(_WORD).sum()
    unspaced, emoji = (int(sample.str.count_matches(each).sum()) for each in (_UNSPACED, _EMOJI))
    return (max(int(spaced), unspaced) + emoji) / len(sample)


class TextCell(int):
    """One cell's code, which carries its text."""

    text: str


class TextReader(Reader):
    """A cell becomes its category's code and its text, which is empty if the cell is missing."""

    dtype = TEXT

    def __init__(self, column: Column) -> None:
        super().__init__(column)
        self._levels = CategoryReader(column) if column.levels else None

    def cell(self, value: Any, state: ReadState) -> TextCell:
        code, text = self._pair(value)
        cell = TextCell(code)
        cell.text = text
        return cell

    def each(self, values: Iterable[Any], state: ReadState) -> Array:
        return np.array(list(map(self._pair, values)), TEXT)

    def shortcut(self, cells: Cells, state: ReadState) -> Array | None:
        return None if self._levels else self.each(scalars(cells), state)  # Few cells repeat.

    def _pair(self, value: Any) -> tuple[int, str]:
        text = value
        if type(value) is not str:
            if isinstance(value, list | dict | set | np.ndarray):
                raise BadCellError(f"a {type(value).__name__} is not a text. Give a single value.")
            text = spelling(plain(value)) or ""
        if self._levels:
            code = self._levels.code(text)
        else:
            word = trimmed(composed(text) if self.column.normalises else text).lower()
            code = MISSING_CODE if word in NO_VALUE else UNSEEN_CODE
        return code, "" if code == MISSING_CODE else text
