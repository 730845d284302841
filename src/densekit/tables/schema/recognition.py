"""Whether a column of text holds numbers or dates, or only resembles them."""

import numpy as np
import polars as pl

from densekit.spec.schema import Kind
from densekit.tables.parse.candidates import ParseCandidates
from densekit.tables.parse.conventions import PARSERS, Values, settle
from densekit.tables.parse.dates import parse_date
from densekit.tables.parse.numbers import parse_number, split_scale, unit_key
from densekit.tables.parse.text import null_missing, sample_evenly
from densekit.tables.parse.times import are_regular_months
from densekit.tables.schema.identifiers import (
    CODE_NAME,
    has_identifier_name,
    looks_personal,
    words_of,
)
from densekit.tables.table import Table

# Where not every cell is a number, 01.1 and 207a show that none is.
_CODE = r"^(0[0-9]+\.[0-9]+|[0-9]+[aA])$"
_LETTERED = "^[0-9]+ ?([A-Z]|[A-F]+)$"  # A size, a seat or a flat, as 32DD and 14C are.
_AMOUNT = r"[.,][0-9]{2}|\p{Sc}"
_FEW_VALUES = 20  # Up to this many different values make a useful category.
_MANY_VALUES, _FEW_ROWS_EACH = 50, 10  # More values than this, or fewer rows for each, do not.
_NEARLY_ALL = 0.8
_MOST_UNITS = 6  # With more, the words beside the numbers are names, as of streets.


def recognise(table: Table, text: pl.Series) -> tuple[Kind, Values] | None:
    """Stripped text as numbers or dates, if that is what it holds. A stray cell is an error."""
    sample = null_missing(sample_evenly(text))
    kind, n_read = Kind.NUMBER, PARSERS[Kind.NUMBER](sample).either.count()
    if 2 * n_read <= sample.count() and (n := PARSERS[Kind.DATE](sample).either.count()) > n_read:
        kind, n_read = Kind.DATE, n
    if 2 * n_read < sample.count() and not (n_read and _are_measurements(text, sample)):
        return None
    if kind is Kind.NUMBER and (has_leading_zeros(text) or looks_personal(sample)):
        return None
    found = PARSERS[kind](text)
    understood = found.either.is_not_null()
    strays = null_missing(text.filter(~understood)).drop_nulls()
    if kind is Kind.NUMBER and _are_codes(text, sample, strays):
        return None
    if kind is Kind.DATE and _only_resemble_months(text, sample, found):
        return None
    if text.count() and not understood.any():
        return None
    if (
        not len(strays)
        or _are_typos(text.filter(understood), strays)
        or _are_measurements(text, sample)
    ):
        return kind, settle(table, text, kind, found)
    return None


def _only_resemble_months(text: pl.Series, sample: pl.Series, found: ParseCandidates) -> bool:
    if sample.str.contains("^[0-9]{4}[-/_][0-9]{1,2}$").any():
        after = text.str.extract("^[0-9]{4}[-/_]([0-9]+)$").drop_nulls()
        are_seasons = not after.cast(pl.Float64).is_between(1, 12).all()  # As in 2012-13.
        are_terms = after.is_in(["1", "2", "3", "4"]).all()  # As in 2012-1 and 2012-2.
        return are_seasons or are_terms
    if sample.str.contains(r"^\pL+\.? ?[0-9]{2}$").any():  # "Mar 15" may be a day with no year.
        could_be_days = text.str.extract("([0-9]+)$").cast(pl.Float64).is_between(1, 31).all()
        return could_be_days and not are_regular_months(found.either)
    return False


def has_leading_zeros(text: pl.Series) -> bool:
    if not text.str.starts_with("0").any() and not text.str.contains("^['=]").any():
        return False
    padded = text.str.contains(r"""^(?:'|=")?0[0-9]+"?$""").sum()
    if not padded or text.str.contains(r"^-|[.,][0-9]*[1-9]").any():
        return False
    return padded > 1 or null_missing(text).str.len_bytes().drop_nulls().n_unique() == 1


def _are_codes(text: pl.Series, sample: pl.Series, strays: pl.Series) -> bool:
    """Whether cells that read as numbers are codes. `strays` are the cells that do not."""
    # Under a name like "zip", a few cells such as "K1A 0B1" are codes too, and not typos.
    hinted = CODE_NAME.search(words_of(text.name)) or has_identifier_name(text.name)
    if hinted and null_missing(text).str.contains(r"\pL|[0-9][- ][0-9]").any():
        return True
    if sample.str.contains("[0-9] ?[kKMB]$").sum() > 1 and not sample.str.contains(_AMOUNT).any():
        # 2.7K and 4K are too few for amounts, and 34B is a size if 34C is there too.
        is_lettered = strays.str.contains(_LETTERED).sum() > 1
        if text.n_unique() <= _FEW_VALUES or (is_lettered and not sample.str.contains(r"\.").any()):
            return True
    return len(strays) > 0 and text.str.contains(_CODE).sum() > 1


def _are_typos(good: pl.Series, strays: pl.Series) -> bool:
    """Whether the cells that were not understood are mistakes, and not categories like "5+"."""
    share, kinds = len(strays) / (len(good) + len(strays)), strays.n_unique()
    if len(strays) == 1 or (kinds == len(strays) and share <= 0.05):
        return len(good) > 1
    return good.n_unique() > _FEW_VALUES and (share <= 0.1 or (kinds <= 3 and share <= 0.5))


def _are_measurements(text: pl.Series, sample: pl.Series) -> bool:
    """Whether too many values for a category are nearly all dates or numbers, in whatever unit.

    Bare digits count neither for nor against, since codes have them too.
    """
    if text.n_unique() <= np.clip(text.count() / _FEW_ROWS_EACH, _FEW_VALUES, _MANY_VALUES):
        return False
    cells = sample.filter(~sample.str.contains("^[0-9]+$"))
    units = []
    for cell in cells.filter(~cells.str.contains(_LETTERED)):
        point, comma, unit = parse_number(cell)
        if not np.isnan([point, comma]).all() or parse_date(cell):
            units.append(unit_key(split_scale(unit)[0]))
    return len(units) > _NEARLY_ALL * len(cells) and len(set(units)) <= _MOST_UNITS
