"""Sparse bags: hashing texts into them, and projecting them to a few inputs.

`spec.ngrams` says what the n-grams are. Those of words go to even buckets, and runs of characters
to odd ones. This is the hashing trick (Weinberger et al., 2009), so no vocabulary is needed.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from densekit.engine.cpu.compiler.builtin import BuiltinCode, builtin
from densekit.engine.cpu.compiler.code import Code
from densekit.engine.cpu.compiler.target import Simd, current_target
from densekit.engine.cpu.compiler.values import BYTE, DOUBLE, FLOAT, INT16, INT32, INT64, Number
from densekit.spec import ngrams
from densekit.spec.arrays import Array
from densekit.spec.features import Projection

LANES = 16  # A table's width is a multiple of this.
_MULTIPLIER = ngrams.MULTIPLIER - 2**64  # As a signed number.
_MOST_PER_CHARACTER = 4  # N-grams, counting the end of a text as a character.
_BLOCK_CHARACTERS, _FEW_TEXTS = 2**18, 16


class Bags(NamedTuple):
    """Compressed sparse rows. Row r has the entries from starts[r] to starts[r + 1]."""

    starts: Array  # int64
    indices: Array  # int32
    values: Array  # float32


def _mixed(key: Number) -> Number:
    product = key * _MULTIPLIER
    return product ^ (product >> 32)


class _Tokeniser:
    """The state of the scan of one text, which adds each n-gram's bucket once."""

    def __init__(self, code: Code, n_buckets: Number, add: Callable[[Number], None]) -> None:
        self._code, self._mask, self._add = code, n_buckets - 2, add
        self._word, self._previous, self._run = (code.variable(0) for _ in range(3))

    def take(self, folded: Number) -> None:
        code = self._code
        for is_letter in code.either(folded > ngrams.NOTHING):
            if is_letter:
                self._run.value = self._run.value.equals(0).choose(ord(" "), self._run.value)
                self._word.value = _mixed(self._word.value + folded)
                self._extend_run(folded)
            else:
                with code.when(folded < ngrams.NOTHING):
                    self.end_word()
                with code.when(folded < 0):
                    self._token(_mixed(-folded))

    def end_word(self) -> None:
        with self._code.when(self._run.value.is_not_zero()):
            self._extend_run(self._code.integer(ord(" ")))
            self._token(self._word.value)
            self._word.value = self._run.value = self._code.integer(0)

    def _extend_run(self, letter: Number) -> None:
        run = self._run.value = (self._run.value << ngrams.LETTER_BITS) | letter
        for length in ngrams.RUN_LENGTHS:
            unused = 64 - length * ngrams.LETTER_BITS
            with self._code.when((run >> (length - 1) * ngrams.LETTER_BITS).is_not_zero()):
                self._ngram(_mixed((run << unused) >> unused), 1)

    def _token(self, key: Number) -> None:
        self._ngram(key, 0)
        with self._code.when(self._previous.value.is_not_zero()):
            self._ngram(_mixed(_mixed(self._previous.value) + key), 0)
        self._previous.value = key

    def _ngram(self, key: Number, parity: int) -> None:
        self._add(((key * _MULTIPLIER) >> 40) & self._mask | parity)


@dataclass(frozen=True)
class _Hash:
    """Takes characters, lengths, gains, zeroed bits, the bags' three arrays, rows and buckets."""

    def build(self, simd: Simd) -> Code:
        code = BuiltinCode(simd)
        kinds = INT32, INT64, FLOAT, BYTE, INT64, INT32, FLOAT
        characters, lengths, gains, seen, starts, indices, values = (
            code.array_argument(n).cast(kind) for n, kind in enumerate(kinds)
        )
        n_rows, n_buckets = code.integer_argument(7), code.integer_argument(8)
        first, count = code.variable(0), code.variable(0)

        def add(bucket: Number) -> None:
            before, shift = seen[bucket >> 3], (bucket & 7).to(BYTE)
            seen[bucket >> 3] = before | (before.like(1) << shift)
            indices[count.value] = bucket.to(INT32)  # The next overwrites it if it is a repeat.
            count.value += ((before >> shift) & 1 ^ 1).to(INT64)

        with code.releasing_the_gil():
            starts[0] = count.value
            for row in code.range(0, n_rows):
                tokeniser, stop = _Tokeniser(code, n_buckets, add), first.value + lengths[row]
                for i in code.range(first.value, stop):
                    tokeniser.take(self._folded(code, characters[i].to(INT64)))
                tokeniser.end_word()
                first.value, starts[row + 1] = stop, count.value
                squares = code.variable(code.integer(0).to(DOUBLE))
                for i in code.range(starts[row], count.value):
                    bucket = indices[i].to(INT64)
                    seen[bucket >> 3], values[i] = code.integer(0).to(BYTE), gains[bucket]
                    squares.value += (values[i] * values[i]).to(DOUBLE)
                factor = (1 / squares.value.at_least(1e-30).intrinsic("sqrt")).to(FLOAT)
                for i in code.range(starts[row], count.value):
                    values[i] *= factor
        code.return_integer(count.value)
        return code

    def _folded(self, code: BuiltinCode, point: Number) -> Number:
        def within(span: range) -> Number:
            return (point > span.start - 1) & (point < span.stop)

        point = within(ngrams.WIDE_ASCII).choose(point - ngrams.WIDE_OFFSET, point)
        later = point.equals(ngrams.WIDE_SPACE).choose(ngrams.SPACE, -point)
        for span in ngrams.INVISIBLE:
            later = within(span).choose(ngrams.NOTHING, later)
        listed = code.words.cast(INT16)[point.at_most(ngrams.N_FOLDED - 1)].to(INT64)
        return (point < ngrams.N_FOLDED).choose(listed, later)


@dataclass(frozen=True)
class _Multiply:
    """Takes the bags' three arrays, the table, the result, the rows and the table's width."""

    in_bytes: bool

    def build(self, simd: Simd) -> Code:
        code = BuiltinCode(simd)
        starts, indices, values, table, result = map(code.array_argument, range(5))
        indices, values, result = indices.cast(INT32), values.cast(FLOAT), result.cast(FLOAT, LANES)
        table = table.cast(BYTE if self.in_bytes else FLOAT, LANES)
        n_rows, width = code.integer_argument(5), code.integer_argument(6)
        with code.releasing_the_gil():
            for row in code.range(0, n_rows):
                for column in code.range(0, width, LANES):
                    total = code.variable(code.integer(0).to(FLOAT).spread(LANES))
                    for i in code.range(starts[row], starts[row + 1]):
                        own = table + (indices[i].to(INT64) * width + column)
                        total.value += own.load().to(FLOAT) * values[i]
                    (result + (row * width + column)).store(total.value)
        code.return_integer(n_rows)
        return code


@cache
def _hasher() -> Callable[..., int]:
    return builtin(_Hash(), Simd(current_target(), np.dtype(np.float32)), ngrams.folding())


@cache
def _multiplier(in_bytes: bool) -> Callable[..., int]:
    return builtin(_Multiply(in_bytes), Simd(current_target(), np.dtype(np.float32)), np.zeros(1))


def hashed(texts: Sequence[str], gains: Array, normalises: bool = True) -> Bags:
    """Return each text's buckets with their `gains`, scaled to a length of 1."""
    if not (len(gains) in ngrams.BUCKET_COUNTS and _is_plain(gains, np.float32)):
        raise ValueError("The gains do not fit the buckets.")
    if normalises:  # The kernel folds ASCII by itself.
        texts = [text if text.isascii() else ngrams.normalised(text) for text in texts]
    characters = np.frombuffer("".join(texts).encode("utf-32-le", "surrogatepass"), np.uint32)
    lengths = np.array([len(text) for text in texts], np.int64)
    room = min(_MOST_PER_CHARACTER * (len(characters) + len(texts)), len(gains) * len(texts)) + 1
    starts = np.empty(len(texts) + 1, np.int64)
    indices, values = np.empty(room, np.int32), np.empty(room, np.float32)
    seen = np.zeros(len(gains) // 8, np.uint8)
    count = _hasher()(
        characters, lengths, gains, seen, starts, indices, values, len(texts), len(gains)
    )
    return Bags(starts, indices[:count], values[:count])


def text_blocks(texts: Sequence[str]) -> Iterator[slice]:
    """Cut texts into runs that are hashed in little memory."""
    ends = np.cumsum(np.fromiter(map(len, texts), np.int64, len(texts)) + LANES)
    start = 0
    while start < len(texts):
        stop = int(np.searchsorted(ends, ends[start] + _BLOCK_CHARACTERS))
        yield slice(start, stop)
        start = stop


def padded(table: Array) -> Array:
    """Return a copy with columns of zeros added, as `product` takes it."""
    wide = np.zeros((len(table), -(-table.shape[1] // LANES) * LANES), table.dtype)
    wide[:, : table.shape[1]] = table
    return wide


def product(bags: Bags, table: Array) -> Array:
    """Multiply by a `padded` table of int8 or float32, which must have a row for every index."""
    in_bytes = table.dtype == np.int8
    fits = _is_plain(table, np.int8 if in_bytes else np.float32) and not table.shape[1] % LANES
    if not (fits and all(map(_is_plain, bags, (np.int64, np.int32, np.float32)))):
        raise ValueError("The table does not fit the bags.")
    result = np.empty((len(bags.starts) - 1, table.shape[1]), np.float32)
    _multiplier(in_bytes)(*bags, table, result, *result.shape)
    return result


def _is_plain(array: Array, dtype: type) -> bool:
    return array.dtype == dtype and array.flags.c_contiguous


class Projector:
    """Turns a column's values, as `Columns` holds them, into (rows, components)."""

    def __init__(self, projection: Projection) -> None:
        self._projection, self._table = projection, padded(projection.weights)
        self._gains = projection.gains.astype(np.float32)
        if (columns := projection.columns) is not None:
            # The last entry stands for every later column. 0 is for those that are not used.
            self._places = np.zeros(columns[-1] + 2, np.int32)
            self._places[columns] = 1 + np.arange(len(columns))

    def __call__(self, values: Any) -> Array:
        if self._projection.columns is None:
            return self.of_texts(values["text"].tolist())
        is_dense = isinstance(values, np.ndarray)
        return self._projected(self._dense_bags(values) if is_dense else self._sparse_bags(values))

    def of_texts(self, texts: Sequence[str]) -> Array:
        gains, normalises = self._gains, self._projection.normalises
        if len(texts) <= _FEW_TEXTS:
            return self._projected(hashed(texts, gains, normalises))
        blocks = (hashed(texts[block], gains, normalises) for block in text_blocks(texts))
        return np.concatenate([self._projected(bags) for bags in blocks])

    def _dense_bags(self, matrix: Array) -> Bags:
        values = matrix.take(np.asarray(self._projection.columns), axis=1) * self._gains
        indices = np.tile(np.arange(len(self._gains), dtype=np.int32), len(matrix))
        return Bags(np.arange(len(matrix) + 1) * len(self._gains), indices, values.ravel())

    def _sparse_bags(self, matrix: Any) -> Bags:
        places = self._places.take(matrix.indices, mode="clip")
        indices = np.maximum(places - 1, 0)
        values = np.where(places > 0, matrix.data * self._gains[indices], 0)
        return Bags(matrix.indptr.astype(np.int64), indices, values.astype(np.float32))

    def _projected(self, bags: Bags) -> Array:
        scales, centres = self._projection.scales, self._projection.centres
        return np.asarray(product(bags, self._table)[:, : len(scales)] * scales - centres)
