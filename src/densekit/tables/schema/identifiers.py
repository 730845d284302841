"""Columns that identify a row or a person, and so are neither learnt from nor saved."""

import re
from decimal import Decimal

import numpy as np
import polars as pl

from densekit.spec.schema import Note
from densekit.tables.parse.text import as_text, null_missing, sample_evenly, strip
from densekit.tables.table import Table

CODE_NAME = re.compile(
    r"\b(id|(?<!of )code|zip|zipcode|postcode|postalcode|postal|plz|postleitzahl|fips|sku)$"
)
_SURE_NAME = re.compile(
    r"\b(id|uuid|guid|(row|order|invoice|serial|account|customer|case) ?(num(ber)?|no|nr))$"
    r"|^(id\b.*|(user|customer|order|row|item|product)id)$"
)
_LIKELY_NAME = re.compile(
    r"\b(key|no|nr|ref)$|^(index|idx|row|rownames|#|unnamed 0|index level 0|)$"
)
_PERSONAL_NAME = re.compile(
    r"\b(phone|telephone|tel|telefon|telefono|mobile|cell|cellphone|fax|msisdn|whatsapp|contact"
    r"|account|acct|konto|iban|card|creditcard|cc|pan|ssn|social security|national insurance"
    r"|passport|licen[cs]e|nhs|mrn|imei|(national|tax)(?= id))"
    r"( ?(num|number|nummer|no|nr|id|#|home|work))?( ?[0-9])?$"
)
# One cell in twenty with any of these is enough. Each may stand among other text.
_ADDRESSES = (
    r"[\w.+-]@[\w-]+(\.[\w-]+)*\.\pL{2,}",
    r"\b[A-Z]{2}[0-9]{2} ?[A-Z0-9]{4}( ?[0-9]{4})( ?[A-Z0-9]{4}){0,5}( ?[A-Z0-9]{1,3})?\b",  # IBAN
)
_BYTE = "(25[0-5]|2[0-4][0-9]|1?[0-9]?[0-9])"
# Other things may look like these, so most cells must.
_NUMBERS = (
    r"(\+[1-9]|\(\+?[0-9]{1,5}\))([-/ ()]*[0-9]){7,14}",  # Phones.
    r"\+[0-9]{1,3}(\.[0-9]{1,4}){3,5}",
    r"0[0-9]{1,4}[-/ ]([- ]?[0-9]){7,11}",
    r"0[0-9]{3,4}[-/ ][0-9]{3} ?[0-9]{3}|0[0-9]([. ][0-9]{2}){4}",
    r"((\+|00)?1[-. ])?\(?[0-9]{3}\)?[-. ]?[0-9]{3}[-. ][0-9]{4}( ?(x|ext\.?) ?[0-9]+)?",
    r"[0-9]{3}-[0-9]{2}-[0-9]{4}",  # US social security numbers.
    r"([0-9Xx*]{4}[- ]){3}[0-9]{4}|[0-9]{4}[- ][0-9]{6}[- ][0-9]{5}",  # Cards.
    rf"{_BYTE}(\.{_BYTE}){{3}}",  # IP and hardware addresses.
    r"([0-9a-fA-F]{2}[:-]){5}[0-9a-fA-F]{2}|([0-9a-fA-F]{1,4}:){7}[0-9a-fA-F]{1,4}",
)
_ANY_ADDRESS, _ANY_NUMBER = "|".join(_ADDRESSES), f"^({'|'.join(_NUMBERS)})$"
_LEAST_CARD_NUMBER = 10**12
_FEWEST_DIGITS = 7
_FEWEST_TO_JUDGE = 20


def words_of(name: str) -> str:
    """A name such as "CustomerID" or "customer_id" as "customer id"."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return " ".join(re.findall(r"[^\W_]+|#", spaced)).lower()


def has_identifier_name(name: str) -> bool:
    words = words_of(name)
    return bool(_SURE_NAME.search(words) or _LIKELY_NAME.search(words))


def identifier_note(table: Table, present: pl.Series) -> Note:
    """Why a column's filled cells are an identifier, by name and variety, if they are."""
    name, n_filled = present.name, len(present)
    if not has_identifier_name(name):
        return Note.NONE
    # In a sample of one row in ten, a value is about a tenth as likely to come again.
    steps = np.diff(table.row_numbers)
    steps = steps[(steps > 0) & (steps < 2**32)]  # Not those from one file to the next.
    thinning = float(steps.mean()) if len(steps) and np.median(steps) > 1 else 1.0
    n_distinct = n_filled - (n_filled - present.n_unique()) * thinning
    if n_filled > 1 and n_distinct > 0.95 * n_filled:
        return Note.IDENTIFIER if n_distinct == n_filled else Note.REPEATED_IDENTIFIER
    mostly_unique = n_filled >= _FEWEST_TO_JUDGE and 2 * n_distinct > n_filled
    is_sure = mostly_unique and _SURE_NAME.search(words_of(name))
    return Note.REPEATED_IDENTIFIER if is_sure else Note.NONE


def looks_personal(sample: pl.Series) -> bool:
    """Whether stripped text has the form of e-mail addresses, phone numbers or the like."""
    n_filled = sample.count()
    if 20 * sample.str.contains(_ANY_ADDRESS).sum() > n_filled:
        return True
    matches = sample.filter(sample.str.contains(_ANY_NUMBER))
    # 1.234.567.890 is a quantity, and 1.2.0.4 a version.
    if matches.str.contains(r"^[0-9]{1,3}(\.[0-9]{3})+$|^[0-9](\.[0-9]{1,2}){3}$").all():
        return False
    return 3 * len(matches) > 2 * n_filled


def is_personal(cells: pl.Series) -> bool:
    """Whether text or whole numbers name people or their accounts, however often they repeat."""
    has_name = _PERSONAL_NAME.search(words_of(cells.name)) is not None
    least = cells.min() if cells.dtype.is_numeric() and not has_name else None
    if isinstance(least, int | float | Decimal) and least < _LEAST_CARD_NUMBER:
        return False
    sample = null_missing(strip(as_text(sample_evenly(cells)))).drop_nulls()
    if not len(sample):
        return False
    return looks_personal(sample) or _are_card_numbers(sample) or (has_name and _are_long(sample))


def _are_long(sample: pl.Series) -> bool:
    """Long runs of digits of much the same length, which amounts and counts are not."""
    codes = sample.filter(~sample.str.contains(r"^-|\p{Sc}|^[0-9]*[.,][0-9]*[1-9]$|,[0-9]{3}"))
    lengths = codes.str.strip_suffix(".0").str.count_matches("[0-9]").to_numpy()
    lengths = lengths[lengths >= _FEWEST_DIGITS - 1]
    if 5 * len(lengths) < 4 * len(sample) or np.median(lengths) < _FEWEST_DIGITS:
        return False
    return not codes.str.contains(r"000(\.0)?$|^[0-9]{4}-[0-9]{2}-[0-9]{2}|/.*/").all()


def _are_card_numbers(sample: pl.Series) -> bool:
    """By Luhn's check digit, which one number in ten passes by chance."""
    numbers = sample.unique()
    if len(numbers) < 5 or not numbers.str.contains("^[0-9]{13,19}$").all():
        return False
    return sum(map(_passes_luhn, numbers)) >= 0.9 * len(numbers)


def _passes_luhn(number: str) -> bool:
    digits = [int(digit) for digit in reversed(number)]
    doubled = [sum(divmod(2 * digit, 10)) for digit in digits[1::2]]
    return (sum(digits[::2]) + sum(doubled)) % 10 == 0
