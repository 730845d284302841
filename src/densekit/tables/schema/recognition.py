"""Whether a column of text holds numbers or dates, or only resembles them."""

import polars as pl

from densekit.spec.schema import Kind
from densekit.tables.parse.candidates import ParseCandidates
from densekit.tables.parse.conventions import PARSERS, Values, settle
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


def recognise(table: Table, text: pl.Series) -> tuple[Kind, Values] | None:
    """Stripped text as numbers or dates, if that is what it holds."""
    sample = null_missing(sample_evenly(text))
    for kind, parse in PARSERS.items():
        if 2 * parse(sample).either.count() < sample.count():
            continue
        if kind is Kind.NUMBER and (
            has_leading_zeros(text) or _are_mixed_codes(text) or looks_personal(sample)
        ):
            return None
        found = parse(text)
        if kind is Kind.DATE and _only_resemble_months(text, sample, found):
            return None
        understood = found.either
        if understood.count() < text.count():
            if not _are_typos(text, understood.is_not_null()):
                continue
            has_others = understood.count() < null_missing(text).count()
            if kind is Kind.NUMBER and has_others and text.str.contains(_CODE).sum() > 1:
                return None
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


def _are_mixed_codes(text: pl.Series) -> bool:
    """Under a name like "zip", a few cells such as "K1A 0B1" are codes too, and not typos."""
    hinted = CODE_NAME.search(words_of(text.name)) or has_identifier_name(text.name)
    return bool(hinted and null_missing(text).str.contains(r"\pL|[0-9][- ][0-9]").any())


def _are_typos(text: pl.Series, understood: pl.Series) -> bool:
    """Whether the cells that were not understood are mistakes, and not categories like "5+"."""
    good, bad = text.filter(understood), null_missing(text.filter(~understood)).drop_nulls()
    if not len(bad):
        return len(good) > 0
    share, kinds = len(bad) / (len(good) + len(bad)), bad.n_unique()
    if len(bad) == 1 or (kinds == len(bad) and share <= 0.05):
        return len(good) > 1
    # Numbers with so many values would make a useless category.
    return good.n_unique() > 20 and (share <= 0.1 or (kinds <= 3 and share <= 0.5))
