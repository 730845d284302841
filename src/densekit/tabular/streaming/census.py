"""Every level of every category, with its rows and their targets summed fold by fold."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from densekit.spec.arrays import Array
from densekit.spec.schema import UNSEEN_CODE, Column, Kind, Schema
from densekit.tables import Table, read_columns
from densekit.tables.parse.text import as_text, find_levels, tidy
from densekit.tabular.streaming.outline import N_FOLDS, Outline, Sample

_FEWEST_LEVELS, _MOST_LEVELS = 5_000, 200_000


class Tally(NamedTuple):
    spellings: pl.Series
    sums: Array  # (spellings, folds, signals, powers): the sums of each signal to the 0, 1 and 2.


@dataclass(frozen=True, eq=False)
class Census:
    """Counts pieces. `Goal.signals` standardises the rows it is given, so its map is kept here."""

    outline: Outline
    signal_maps: list[tuple[Array, Array]]

    @classmethod
    def of(cls, outline: Outline, sample: Sample) -> "Census":
        values = outline.goal.values(sample.problem.target.values[sample.rows])
        maps = []
        for number, signal in enumerate(outline.goal.signals(values).T):
            knots, firsts = np.unique(values[:, number % values.shape[1]], return_index=True)
            maps.append((knots, signal[firsts]))
        return cls(outline, maps)

    @property
    def places(self) -> list[int]:
        columns = self.outline.schema.columns
        return [place for place, column in enumerate(columns) if column.kind is Kind.CATEGORY]

    def count(self, piece: Table, number: int) -> list[Tally]:
        if not self.places:
            return []
        lot, tallies = self.outline.read(piece, number), []
        signals = [
            np.interp(lot.values[:, number % lot.values.shape[1]], *points)
            for number, points in enumerate(self.signal_maps)
        ]
        powers = [signal**power for signal in signals for power in range(3)]
        for place in self.places:
            name = lot.table.require(self.outline.schema.columns[place].name, "as in the others")
            spellings, codes = _factorised(as_text(lot.table.frame[name]))
            cells, size = codes * N_FOLDS + lot.folds, len(spellings) * N_FOLDS
            sums = np.column_stack([np.bincount(cells, power, size) for power in powers])
            tallies.append(Tally(spellings, sums.reshape(-1, N_FOLDS, len(self.signal_maps), 3)))
        return tallies

    def merged(self, counts: Sequence[list[Tally]]) -> list[Tally]:
        return [self._merged(tallies) for tallies in zip(*counts, strict=True)]

    def _merged(self, tallies: Sequence[Tally]) -> Tally:
        """Past what memory allows, the rarest spellings so far are forgotten."""
        spellings, codes = _factorised(pl.concat([tally.spellings for tally in tallies]))
        sums = _summed(np.concatenate([tally.sums for tally in tallies]), codes, len(spellings))
        allowed = self.outline.job.piece_bytes // (max(sums[:1].nbytes, 1) * len(self.places))
        most = int(np.clip(allowed, _FEWEST_LEVELS, _MOST_LEVELS))
        kept = np.sort(np.argsort(-sums[:, :, 0, 0].sum(axis=1), kind="stable")[:most])
        return Tally(spellings[kept] + "", sums[kept])

    def settle(self, tallies: list[Tally]) -> tuple[Schema, dict[int, Array]]:
        """Return the schema with the levels that the sample lacked, and each category's sums."""
        columns, sums = list(self.outline.schema.columns), {}
        for place, tally in zip(self.places, tallies, strict=True):
            new = tally.spellings.filter(_codes(tally, columns[place]) == UNSEEN_CODE)
            levels = dict.fromkeys([*columns[place].levels, *find_levels(tidy(new)).values()])
            column = columns[place] = replace(columns[place], levels=tuple(levels))
            sums[place] = _summed(tally.sums, _codes(tally, column), column.n_codes)
        return replace(self.outline.schema, columns=tuple(columns)), sums


def _factorised(text: pl.Series) -> tuple[pl.Series, Array]:
    text = text.fill_null("").alias("")
    spellings = text.unique(maintain_order=True)
    return spellings, text.cast(pl.Enum(spellings)).to_physical().to_numpy().astype(np.int64)


def _summed(sums: Array, codes: Array, n_codes: int) -> Array:
    """With NumPy, as polars adds in no fixed order and a resumed fit must match bit for bit."""
    totals = np.zeros((n_codes, *sums.shape[1:]))
    np.add.at(totals, codes, sums)
    return totals


def _codes(tally: Tally, column: Column) -> Array:
    schema = Schema((column,), named=False)
    return np.asarray(read_columns(tally.spellings.to_frame("text"), schema).values[0])
