"""Columns of text, such as titles, names and reviews: which they are, and how they are read."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from densekit.spec.arrays import Array
from densekit.spec.schema import MISSING_CODE, TEXT, UNSEEN_CODE, Column, Kind, Note
from densekit.tables.cells import Cells, plain, scalars
from densekit.tables.parse.text import NO_VALUE, as_text, composed, sample_evenly, spelling, trimmed
from densekit.tables.schema.categories import CategoryReader, describe_category
from densekit.tables.schema.readers import BadCellError, Reader, ReadState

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
