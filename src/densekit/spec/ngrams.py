"""How a text becomes a set of hashed n-grams. Saved models depend on every number here.

The text is `normalised`, and each character is folded to a letter, a symbol, a space or nothing. A
token is a run of letters or one symbol. The n-grams are each token, each pair of tokens, and the
runs of 3 and 4 characters of each word with a space at either end. Digits are letters. Punctuation,
emoji and the characters of Chinese, Japanese and Korean are symbols, so those need no spaces.
"""

from functools import cache
from unicodedata import normalize
from unicodedata import ucd_3_2_0 as unicode

import numpy as np

from densekit.spec.arrays import Array

SPACE, NOTHING = 0, 1  # A letter is folded to a greater number, and a symbol to a negative one.
N_FOLDED = 0x2070  # Any later character is a symbol, unless it is in one of these ranges:
WIDE_ASCII, WIDE_OFFSET = range(0xFF01, 0xFF5F), 0xFEE0  # These stand for ASCII,
WIDE_SPACE = 0x3000
INVISIBLE = range(0xFE00, 0xFE10), range(0xFEFF, 0xFF00)  # and these for nothing.

RUN_LENGTHS = 3, 4
LETTER_BITS = 16  # A run's key is its letters side by side.
MULTIPLIER = 0x9E3779B97F4A7C15  # 2⁶⁴ over the golden ratio. All arithmetic is modulo 2⁶⁴.
BUCKET_COUNTS = tuple(2**bits for bits in range(6, 19))

_LEFT_OUT = "'`\u2018\u2019\u02bc\u00ad"  # Apostrophes and the soft hyphen.
_ACCENTS = range(0x300, 0x370)


def normalised(text: str) -> str:
    """Return a text in Unicode's NFKC form, without case.

    Turkish pairs I with a dotless i, and i with a dotted I, so all four are one letter.
    """
    return normalize("NFKC", text).casefold().replace("\u0131", "i").replace("i\u0307", "i")


@cache
def folding() -> Array:
    """Return what each of the first characters is folded to, without case or accents.

    Unicode 3.2 is the one version that every Python holds, so the table never changes.
    """
    return np.array([_folded(chr(point)) for point in range(N_FOLDED)], np.int16)


def _folded(character: str) -> int:
    category = unicode.category(character)
    if character in _LEFT_OUT or ord(character) in _ACCENTS or category == "Cf":
        return SPACE if character == "\u200b" else NOTHING
    if category[0] == "Z" or category == "Cc":
        return SPACE
    if category[0] in "PS":
        return -ord(character)
    base, *marks = list(unicode.normalize("NFD", character))
    if category == "Cn" or not all(ord(mark) in _ACCENTS for mark in marks):
        return ord(character)
    lower = base.lower().replace("ς", "σ")
    is_usable = len(lower) == 1 and ord(lower) < N_FOLDED and unicode.category(lower) != "Cn"
    return ord(lower if is_usable else base)
