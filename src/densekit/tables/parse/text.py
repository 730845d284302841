"""Text cells: the ways of writing nothing, true and false, a month, and one category."""

import math
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np
import polars as pl

from densekit.spec.arrays import Array
from densekit.spec.ngrams import normalised

_PADDING = " \t\r\n\0\x1a\u00a0\u2007\u2009\u200b\u200e\u200f\u202f\u3000\ufeff"

MISSING = {
    *("", "na", "n/a", "n.a.", "n.a", "n/d", "nan", "-nan", "nat", "null", "(null)", "\\n", "<na>"),
    *("-", "--", "---", "–", "—", "?", ".", "..", "...", "missing", "(blank)", "undefined"),
    *("#n/a", "#na", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "#nv", "#wert!"),
}
# These can be real categories, but among numbers or dates they stand for no value.
NO_VALUE = MISSING | {
    *("none", "nil", "unknown", "not available", "not applicable", "no data", "n.d.", "k.a."),
    *("tbd", "blank", "empty", "0000-00-00", "0000-00-00 00:00:00"),
    *(mark * count for mark in ":*._/?#†…·-–—" for count in (1, 2, 3)),  # Punctuation alone.
}

_PAIRS = (
    "false/true no/yes n/y f/t 0/1 off/on falsch/wahr nein/ja faux/vrai non/oui falso/verdadero"
)
TRUTH = {word: value for pair in _PAIRS.split() for value, word in enumerate(pair.split("/"))}
TRUTH |= {"si": 1, "sí": 1, "sì": 1}

_MONTHS = (
    "jan january januar janv janvier ene enero|feb february februar févr février febrero|"
    "mar march mär märz mrz mars marzo|apr april avr avril abr abril|may mai mayo|"
    "jun june juni juin junio|jul july juli juil juillet julio|aug august août ago agosto|"
    "sep sept september septembre septiembre|oct october okt oktober octobre octubre|"
    "nov november novembre noviembre|dec december dez dezember déc décembre dic diciembre"
)
MONTH_NUMBERS = {
    name: number
    for number, names in enumerate(_MONTHS.split("|"), start=1)
    for name in names.split()
}

# A look-up among these is several times quicker than changing the case of a column.
_STYLES = str.lower, str.upper, str.title, str.capitalize
_NO_VALUE_SPELLINGS = [
    *{f(word) for word in NO_VALUE for f in _STYLES},
    "NaN",
    "NaT",
    "n/A",
    "k.A.",
]
_DISTINCT_BY_HAND = 200  # Up to this many cells, a dictionary is quicker than starting a query.


def strip(cells: pl.Series) -> pl.Series:
    """Text without padding, with null for blank cells."""
    text = cells.cast(pl.String).str.strip_chars(_PADDING)
    blank = text == ""
    return text.set(blank, None) if blank.any() else text


def null_missing(text: pl.Series) -> pl.Series:
    """Stripped text, with null for every way of writing that there is no number or date."""
    absent = text.is_in(_NO_VALUE_SPELLINGS)
    return text.set(absent, None) if absent.any() else text


def without_missing(text: pl.Series) -> pl.Series:
    """Stripped text, with null for every way of writing that there is no category."""
    found = text.filter(text.is_in(_NO_VALUE_SPELLINGS)).unique()
    missing = _missing_among({*found, *sample_evenly(text, 1000)}) if len(found) else set()
    return text.set(text.is_in(list(missing)), None) if missing else text


def trimmed(cell: str) -> str:
    return cell.strip(_PADDING)


def spelling(value: object) -> str | None:
    """One cell of any type as text. 7.0 is "7", as a column with gaps often turns into floats."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float):
        return None if math.isnan(value) else repr(value).removesuffix(".0")
    return str(value)


def as_text(cells: pl.Series) -> pl.Series:
    """A column of any type as text, with the same rule for whole floats as `spelling`."""
    if cells.dtype.is_float():
        return cells.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    if isinstance(cells.dtype, pl.Duration | pl.Datetime):
        values, positions = factorise(cells)
        texts = pl.Series(cells.name, [*map(spelling, values), None], pl.String)
        return texts.gather(positions)
    return cells.cast(pl.String)


def factorise(cells: pl.Series) -> tuple[list[Any], Array]:
    """A column's distinct values, and each row's position among them: -1 for a null."""
    if len(cells) <= _DISTINCT_BY_HAND:
        places: dict[Any, int] = {None: -1}
        positions = [places.setdefault(value, len(places) - 1) for value in cells.to_list()]
        return list(places)[1:], np.array(positions, np.int32)
    if isinstance(cells.dtype, pl.Categorical | pl.Enum | pl.Null):
        cells = cells.cast(pl.String)
    distinct = cells.drop_nulls().unique(maintain_order=True)
    if cells.dtype == pl.String:  # Three times as quick as the general way.
        found = cells.cast(pl.Enum(distinct)).to_physical().cast(pl.Int32)
    else:
        numbers = pl.Series(np.arange(len(distinct), dtype=np.int32))
        found = cells.replace_strict(distinct, numbers, default=None, return_dtype=pl.Int32)
    return distinct.to_list(), found.fill_null(-1).to_numpy()


def per_row(values: Sequence[float | None], positions: Array) -> Array:
    """One number for each distinct value as one for each row. NaN stands for None and for null."""
    rows: Array = np.array([*values, None], np.float64)[positions]
    return rows


def sample_evenly(cells: pl.Series, count: int = 300) -> pl.Series:
    """About `count` filled cells, from the whole length of a column."""
    present = cells.drop_nulls()
    # An odd step, so that rows which alternate between two kinds show both.
    step = len(present) // count
    return present[np.arange(0, len(present), step if step % 2 else step + 1)]


def composed(text: str) -> str:
    """Unicode's NFKC form, which is the same for decomposed, half-width and full-width text."""
    return unicodedata.normalize("NFKC", text)


def level_key(text: str, normalises: bool = True) -> str:
    """What is left of a category without its case, spacing, final stop or leading zeros."""
    text = trimmed(text)
    key = composed(normalised(text)) if normalises else composed(text).casefold()
    key = " ".join(key.split())
    if code := re.fullmatch(r'(?:\'|="?)?0*([0-9]+)(?:[.,]0)?"?', key):
        return code[1]
    return key.removesuffix(".") or key


def is_true_or_false(spellings: Iterable[str]) -> bool:
    keys = set()
    for key in map(level_key, spellings):
        if key not in TRUTH:
            return False
        keys.add(key)
    # A column of nothing but "F" is more likely a sex than a falsehood.
    return len({TRUTH[key] for key in keys}) == 2 or any(len(key) > 1 for key in keys)


def _missing_among(spellings: Collection[str]) -> set[str]:
    """Those of a category's spellings that mean no value."""
    missing = {text for text in spellings if text.lower() in MISSING}
    others = [text for text in spellings if text not in missing]
    if "+" in others:
        missing.discard("-")
    if not is_true_or_false(others):
        for word, like in (("NA", str.isupper), ("na", str.islower), ("Na", str.istitle)):
            # Namibia among countries, North America among regions, sodium among elements.
            peers = sum(len(text) == 2 and text.isalpha() and like(text) for text in others)
            if 2 * peers >= len(others) > 0 or {"EMEA", "APAC", "LATAM"}.intersection(others):
                missing.discard(word)
    return missing


def find_levels(text: pl.Series, zeros_matter: bool = False) -> dict[str, str]:
    """Each spelling's category, named by its commonest spelling, in an order free of spelling.

    If `zeros_matter`, "01" and "1" are different categories.
    """
    counts = dict(without_missing(text).drop_nulls().alias("text").value_counts().iter_rows())
    truth = is_true_or_false(counts)
    groups: dict[str, dict[str, int]] = {}
    for cell in sorted(counts, key=lambda cell: (-counts[cell], cell)):
        key = level_key(cell)
        if zeros_matter and key.isdigit() and (padded := re.search("(?<![0-9.,])0[0-9]+", cell)):
            key = padded[0]
        elif truth:
            key = str(TRUTH[key])
        groups.setdefault(key, {})[cell] = counts[cell]
    levels: dict[str, str] = {}
    for key, group in sorted(groups.items()):
        if len(group) == 1 or key.isdigit() or not _case_matters(key, group):
            levels |= dict.fromkeys(group, next(iter(group)))
        else:
            names = {composed(cell): cell for cell in reversed(group)}
            levels |= {cell: names[composed(cell)] for cell in sorted(group)}
    return levels


def _case_matters(key: str, counts: dict[str, int]) -> bool:
    """As in the genotypes "AA" and "Aa", or the keys "x7Qa" and "x7qA". The commonest is first."""
    forms = {composed("".join(text.split())).rstrip(".") for text in counts}
    words = [word for text in counts for word in re.findall(r"[^\W\d_]+", composed(text))]
    mixed = not all(word.islower() or word.isupper() or word.istitle() for word in words)
    first, second, *others = counts.values()
    short = len(key) <= 2 and (5 * second > first or len(others) > 0)
    return len(forms) > 1 and (short or mixed)
