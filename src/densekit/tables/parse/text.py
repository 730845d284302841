"""Text cells: the ways of writing nothing, true and false, and one category."""

import re
import unicodedata
from collections.abc import Collection, Iterable

import numpy as np
import polars as pl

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
}

_PAIRS = (
    "false/true no/yes n/y f/t 0/1 off/on falsch/wahr nein/ja faux/vrai non/oui falso/verdadero"
)
TRUTH = {word: value for pair in _PAIRS.split() for value, word in enumerate(pair.split("/"))}
TRUTH |= {"si": 1, "sí": 1, "sì": 1}


def tidy(cells: pl.Series) -> pl.Series:
    """Text without padding, with null for blank cells."""
    text = cells.cast(pl.String).str.strip_chars(_PADDING)
    blank = text == ""
    return text.set(blank, None) if blank.any() else text


def _in_any_case(words: set[str]) -> list[str]:
    """A look-up among these is several times quicker than changing the case of a column."""
    styles = str.lower, str.upper, str.title, str.capitalize
    return [
        *{style(word) for word in words for style in styles},
        "NaN",
        "NaT",
        "N/a",
        "n/A",
        "k.A.",
    ]


_NO_VALUE_SPELLINGS = _in_any_case(NO_VALUE)


def filled(text: pl.Series) -> pl.Series:
    """Tidy text, with null for every way of writing that there is no number or date."""
    absent = text.is_in(_NO_VALUE_SPELLINGS)
    return text.set(absent, None) if absent.any() else text


def without_missing(text: pl.Series) -> pl.Series:
    """Tidy text, with null for every way of writing that there is no category."""
    found = text.filter(text.is_in(_NO_VALUE_SPELLINGS)).unique()
    missing = _missing_among({*found, *spread(text, 1000)}) if len(found) else set()
    return text.set(text.is_in(list(missing)), None) if missing else text


def trimmed(cell: str) -> str:
    return cell.strip(_PADDING)


def as_text(cells: pl.Series) -> pl.Series:
    """Cells of any type as text. 7.0 is "7", as a column with gaps often turns into floats."""
    if cells.dtype.is_float():
        return cells.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    return cells.cast(pl.String)


def spread(cells: pl.Series, count: int = 300) -> pl.Series:
    """About `count` filled cells, from the whole length of a column."""
    present = cells.drop_nulls()
    return present[np.arange(0, len(present), len(present) // count | 1)]


def level_key(text: str) -> str:
    """What is left of a category without its case, spacing, final stop or leading zeros."""
    key = " ".join(unicodedata.normalize("NFKC", trimmed(text)).casefold().split())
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
        for spelling, like in (("NA", str.isupper), ("na", str.islower), ("Na", str.istitle)):
            # Namibia among countries, North America among regions, sodium among elements.
            peers = sum(len(text) == 2 and text.isalpha() and like(text) for text in others)
            if 2 * peers >= len(others) > 0 or {"EMEA", "APAC", "LATAM"}.intersection(others):
                missing.discard(spelling)
    return missing


def find_levels(text: pl.Series) -> dict[str, str]:
    """Each spelling's category, named by its commonest spelling, in an order free of spelling."""
    counts = dict(without_missing(text).drop_nulls().alias("text").value_counts().iter_rows())
    truth = is_true_or_false(counts)
    groups: dict[str, dict[str, int]] = {}
    for spelling in sorted(counts, key=lambda spelling: (-counts[spelling], spelling)):
        key = level_key(spelling)
        groups.setdefault(str(TRUTH[key]) if truth else key, {})[spelling] = counts[spelling]
    levels: dict[str, str] = {}
    for key, group in sorted(groups.items()):
        if len(group) == 1 or key.isdigit() or not _case_matters(key, group):
            levels |= dict.fromkeys(group, next(iter(group)))
        else:
            levels |= {spelling: spelling for spelling in sorted(group)}
    return levels


def _case_matters(key: str, counts: dict[str, int]) -> bool:
    """As in the genotypes "AA" and "Aa", or the keys "x7Qa" and "x7qA". The commonest is first."""
    forms = {unicodedata.normalize("NFKC", "".join(text.split())).rstrip(".") for text in counts}
    words = [word for text in counts for word in re.findall(r"[^\W\d_]+", text)]
    mixed = not all(word.islower() or word.isupper() or word.istitle() for word in words)
    first, second, *others = counts.values()
    short = len(key) <= 2 and (5 * second > first or len(others) > 0)
    return len(forms) > 1 and (short or mixed)
