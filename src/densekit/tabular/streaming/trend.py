"""Takes the trend that a sample showed out of every chunk's targets."""

from dataclasses import dataclass

import numpy as np

from densekit.prediction.trend import trend_values, without_trend
from densekit.spec.arrays import Array
from densekit.spec.schema import Schema
from densekit.tables import Table, read_columns
from densekit.tabular.forecasting.detrending import Detrending
from densekit.tabular.problem import Problem


@dataclass(frozen=True, eq=False)
class ChunkTrend:
    """The sample's own rows are recognised in the chunks, and get the trend without themselves."""

    detrending: Detrending
    schema: Schema  # Reads only the time and the keys.
    marks: Array  # Of the rows that the trend was fitted to, in rising order.
    own: Array  # How far each of those moved it.

    @classmethod
    def of(cls, detrending: Detrending, sample: Problem) -> "ChunkTrend":
        series, rows = detrending.series, detrending.rows
        schema = sample.columns.schema.only((series.column, *series.keys))
        values = sample.columns.take(rows).values
        offsets = trend_values(detrending.trend, values)
        marks = _marks(np.asarray(values[series.column]), sample.target.values[rows], offsets)
        order = np.argsort(marks)
        return cls(detrending, schema, marks[order], detrending.own[order])

    def removed(self, chunk: Table, targets: Array) -> tuple[Array, Array]:
        """Return what the trend leaves of the chunk's targets, and the trend."""
        trend, values = self.detrending.trend, read_columns(chunk, self.schema).values
        offsets = trend_values(trend, values)
        marks = _marks(np.asarray(values[self.detrending.series.column]), targets, offsets)
        places = np.searchsorted(self.marks, marks).clip(0, len(self.marks) - 1)
        offsets -= self.own[places] * (self.marks[places] == marks)[:, None]
        return without_trend(trend, offsets, targets), offsets


def _marks(time: Array, targets: Array, offsets: Array) -> Array:
    """Tell rows apart by two numbers. Complex numbers sort by one part and then by the other."""
    return np.asarray(time + 1j * (targets - offsets).sum(axis=1))
