"""Finds exact copies of rows, as oversampling makes. On both sides of a split they flatter a score.

Equal rows are copies if their values are too rare to agree by chance. Rows that agree because
the columns are coarse are separate observations, except in a class that has been oversampled.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any, NamedTuple

import numpy as np

from densekit.spec.arrays import Array
from densekit.spec.schema import Kind, Schema
from densekit.tables import Columns, Table, read_columns

_SAMPLE_ROWS = 2_000  # Different rows enough to say how rare a value is.
# A row's values must be rarer than one in a thousand, and than any one column's could be.
_LEAST_SURPRISE, _LEAST_COLUMNS = math.log(1_000), 1.5
_AMPLE_SURPRISE = 3  # Columns are read until a usual row has this multiple of what it needs.
# A row that comes more often and fills this share of the table is a usual case, like all zeros.
_MOST_COPIES, _USUAL_SHARE = 20, 0.02
# Copies agree on the target. Equal rows whose targets differ by this share of chance are natural.
_NATURAL_CONFLICT = 0.2
# A class was oversampled if rows that come once are so many times rarer in it than in another
# class, where they make up the given share. It must have enough different rows to show that.
_LONE_FACTOR, _LONE_SHARE, _FEWEST_DIFFERENT = 5, 0.2, 10
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # Of Fibonacci hashing.


class _Rarity(NamedTuple):
    """One column's values in a sample, sorted, with the surprise of each: -log of its share."""

    place: int
    values: Array
    surprises: Array
    unseen: float  # The surprise of any other value.

    def of(self, values: Array) -> Array:
        found = np.searchsorted(self.values, values).clip(max=len(self.values) - 1)
        return np.where(self.values[found] == values, self.surprises[found], self.unseen)


@dataclass(frozen=True, eq=False)
class CopyFinder:
    """Says of any row, by its own values alone, whether equal rows are copies of it."""

    schema: Schema
    rarities: Sequence[_Rarity]  # Of the columns that tell rows apart best. Empty if none do.
    least_surprise: float
    usual: Array  # The keys of rows that are too common to be copies.
    oversampled: Array  # The classes in which all equal rows are copies, however common.

    @classmethod
    def of(cls, columns: Columns, targets: Array) -> "CopyFinder":
        """Learn from a table, or from a sample of it."""
        arrays = comparable(columns)
        features = row_hashes(list(arrays.values()))
        hashes = row_hashes([features, *_by_column(targets)])
        _, firsts, counts = np.unique(hashes, return_index=True, return_counts=True)
        sample = firsts[:_SAMPLE_ROWS]  # Neither the rows' order nor their copies can change it.
        least = max(_LEAST_SURPRISE, _LEAST_COLUMNS * math.log(len(sample)))
        rarities = _rarest_columns(columns.schema, arrays, sample, least)
        schema = columns.schema.only([rarity.place for rarity in rarities])
        none, oversampled = np.zeros(0, np.uint64), _oversampled_classes(targets[firsts], counts)
        keys = cls(schema, rarities, least, none, none)._keys(arrays, targets)
        usual = keys[firsts[counts > max(_MOST_COPIES, _USUAL_SHARE * len(columns))]]
        rare = (keys != 0) & ~np.isin(keys, usual)
        if np.median(counts) > _MOST_COPIES or _repeat_naturally(features[rare], targets[rare]):
            if not len(oversampled):
                return cls(schema.only(()), (), least, none, none)
            least = math.inf
        return cls(schema, rarities, least, usual, oversampled)

    def keys(self, chunk: Table, targets: Array) -> Array:
        """Return a hash that a row shares with its copies, or 0 if equal rows are not copies."""
        return self._keys(comparable(read_columns(chunk, self.schema)), targets)

    def merged(
        self, columns: Columns, targets: Array, others: Sequence[Array]
    ) -> tuple[Array, Array]:
        """Return the rows that stand for all, and the one that stands for each row.

        Copies agree in `others` too. The rows are shuffled in a way that their values decide, so
        that a table with copies trains as one with weights does.
        """
        arrays, every = comparable(columns), np.arange(len(columns))
        hashes = row_hashes([*arrays.values(), *_by_column(targets), *others])
        _, firsts, places = np.unique(hashes, return_index=True, return_inverse=True)
        originals = np.where(self._keys(arrays, targets) != 0, firsts[places], every)
        rarest = [arrays[each.place] for each in self.rarities[:1]]
        order = np.lexsort([*rarest, *_by_column(targets)])
        return np.random.default_rng(0).permutation(order[originals[order] == order]), originals

    def _keys(self, arrays: dict[int, Array], targets: Array) -> Array:
        keys = row_hashes([*(arrays[each.place] for each in self.rarities), *_by_column(targets)])
        surprise = sum(each.of(arrays[each.place]) for each in self.rarities)
        is_rare = (surprise > self.least_surprise) & ~np.isin(keys, self.usual)
        return np.where(is_rare | np.isin(_by_column(targets)[0], self.oversampled), keys, 0)


def comparable(columns: Columns) -> dict[int, Array]:
    """Return 64 bits for each cell of the columns that are used, equal where the cells are."""
    bags = set(columns.schema.bag_places)
    return {
        place: _bag_keys(values) if place in bags else _bits(values)
        for place, values in enumerate(columns.values)
        if values is not None
    }


def row_hashes(arrays: Sequence[Array]) -> Array:
    """Return a 64-bit hash of each row of these columns."""
    hashes = np.ones(len(arrays[0]), np.uint64)
    for values in arrays:
        hashes ^= _bits(values)
        for _ in range(2):  # Floats may differ in their high bits alone.
            hashes ^= hashes >> 32
            hashes *= _MULTIPLIER
    return hashes


def _bag_keys(values: Any) -> Array:
    """Return a 64-bit digest of each row, by which to find copies."""
    if values.dtype.names:
        rows = (text.encode(errors="surrogatepass") for text in values["text"])
    elif isinstance(values, np.ndarray):
        rows = (row.tobytes() for row in values)
    else:
        entries = np.column_stack([values.indices, values.data])
        rows = (row.tobytes() for row in np.split(entries, values.indptr[1:-1]))
    return np.frombuffer(b"".join(blake2b(row, digest_size=8).digest() for row in rows), np.uint64)


def _bits(values: Array) -> Array:
    """Every NaN has the same bits, and so have 0 and -0."""
    if values.dtype == np.uint64:
        return values
    return np.where(values == values, values + 0.0, np.nan).astype(np.float64).view(np.uint64)


def _by_column(targets: Array) -> list[Array]:
    return list(targets.reshape(len(targets), -1).T) if len(targets) else [targets.ravel()]


def _rarest_columns(
    schema: Schema, arrays: dict[int, Array], sample: Array, least: float
) -> list[_Rarity]:
    """Return the columns whose values are rarest in the sample, as many as are needed."""
    rarities, means = [], []
    for place, bits in arrays.items():
        values, counts = np.unique(bits[sample], return_counts=True)
        kind = schema.columns[place].kind
        if kind is Kind.CATEGORY and 2 * len(values) > len(sample):
            continue  # A key, such as a product, repeats with all that follows from it.
        gain = 2 if schema.columns[place].is_bag else 1  # A text tells as much as two numbers.
        surprises, unseen = gain * np.log(len(sample) / counts), gain * math.log(len(sample))
        rarities.append(_Rarity(place, values, surprises, unseen))
        means.append(rarities[-1].of(bits[sample]).mean())
    order = np.argsort(-np.array(means), kind="stable")
    count = np.searchsorted(np.cumsum(np.array(means)[order]), _AMPLE_SURPRISE * least) + 1
    return [rarities[number] for number in order[:count]]


def _oversampled_classes(targets: Array, counts: Array) -> Array:
    """The arrays have an entry for each different row. Quantities have no classes."""
    if targets.dtype.kind == "f":
        return np.zeros(0)
    n_rows, n_different, n_lone = (np.bincount(targets, w) for w in (counts, None, counts == 1))
    # A smaller class has more lone rows by nature, so it is no standard for a much larger one.
    shares = n_lone / np.maximum(n_rows, 1)
    standard = np.array([shares[2 * n_rows >= own].max() for own in n_rows])
    is_copied = (standard > _LONE_SHARE) & (_LONE_FACTOR * shares < standard)
    return np.flatnonzero(is_copied & (n_different >= _FEWEST_DIFFERENT))


def _repeat_naturally(features: Array, targets: Array) -> bool:
    """Return whether rows with equal features have different targets about as often as any do."""

    def n_pairs(arrays: Sequence[Array]) -> float:
        counts = np.unique(row_hashes(arrays), return_counts=True)[1]
        return float(counts @ (counts - 1.0))

    if not (n_equal := n_pairs([features])):
        return False
    conflict = 1 - n_pairs([features, *_by_column(targets)]) / n_equal
    chance = 1 - n_pairs(_by_column(targets)) / (len(targets) * (len(targets) - 1))
    return conflict > _NATURAL_CONFLICT * chance
