"""A uniform sample of all the chunks, with the rare rows that it would miss, read as a problem."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from densekit.errors import InputError
from densekit.spec.arrays import Array
from densekit.spec.limits import MAX_CLASSES
from densekit.tables import Table
from densekit.tables.parse.text import strip
from densekit.tables.preparation.roles import Role
from densekit.tables.preparation.training_set import prepare
from densekit.tables.table import joined, with_columns_of
from densekit.tabular.forecasting.forecast import ForecastFit
from densekit.tabular.forecasting.recognition import fit_for
from densekit.tabular.streaming.job import RngStream, StreamedJob

_FEWEST_ROWS, _MOST_ROWS = 2_000, 100_000  # Of the sample.
_FRACTION_ROWS = 1_000  # Targets enough to see that they are fractions, and so no labels.
_LONG_TEXT = 64  # Bytes.


@dataclass(frozen=True, eq=False)
class ReservoirSample:
    """A sample that can be merged with another: bottom-k sampling.

    Every row draws a key from 0 to 1, and the sample is the rows with the least keys.
    """

    table: Table  # The sample, the extreme rows and a row for each label, in their first order.
    keys: Array
    cut: float  # Every row with a key up to this is here.
    extreme: Array  # Whether a row shows a column's least or greatest value, or a gap.
    n_rows: int  # In all the chunks.

    @classmethod
    def of(cls, chunk: Table, number: int, job: StreamedJob, cut: float = 1.0) -> "ReservoirSample":
        keys = job.rng(RngStream.SAMPLE, number).random(len(chunk))
        return _thinned(chunk, keys, cut, len(chunk), job)

    @classmethod
    def merged(cls, reservoirs: Sequence["ReservoirSample"], job: StreamedJob) -> "ReservoirSample":
        tables = [with_columns_of(reservoirs[0].table, each.table) for each in reservoirs]
        keys = np.concatenate([reservoir.keys for reservoir in reservoirs])
        cut, n_rows = min(s.cut for s in reservoirs), sum(s.n_rows for s in reservoirs)
        return _thinned(joined(tables, job.name), keys, cut, n_rows, job)

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def sampled(self) -> Array:
        return self.keys <= self.cut

    def without_labels(self) -> "ReservoirSample":
        """If the target turns out to be a quantity, a row for each value only skews the sample."""
        kept = self.sampled | self.extreme
        table, keys, extreme = self.table.take(kept), self.keys[kept], self.extreme[kept]
        return replace(self, table=table, keys=keys, extreme=extreme)


class SampledProblem:
    """A reservoir's rows, read as an in-memory fit reads a table."""

    def __init__(self, reservoir: ReservoirSample, job: StreamedJob) -> None:
        if {Role.GROUP, Role.TIME} <= job.roles.others.keys():
            raise InputError("A table read in chunks is split by group or by time. Leave one out.")
        data = prepare(reservoir.table, job.roles, job.task)
        if data.target.labels is None and len(plain := reservoir.without_labels()) < len(reservoir):
            reservoir, data = plain, prepare(plain.table, job.roles, data.target.task)
        self.table, self.n_rows = reservoir.table, reservoir.n_rows
        fit = fit_for(data, job.options)
        self.data, self.given = fit.data, fit.problem
        self.forecast = fit if isinstance(fit, ForecastFit) else None
        self.problem = self.forecast.remainder() if self.forecast else self.given
        self.rows = job.rng(RngStream.START).permutation(np.flatnonzero(fit.problem.weights))
        # How many rows of the whole table each of the problem's stands for.
        shares = np.where(reservoir.sampled, reservoir.n_rows / reservoir.sampled.sum(), 1)
        self.shares = shares[fit.data.present]


def _thinned(
    table: Table, keys: Array, cut: float, n_rows: int, job: StreamedJob
) -> ReservoirSample:
    size = int(np.clip(job.chunk_bytes // _row_bytes(table), _FEWEST_ROWS, _MOST_ROWS))
    if len(inside := keys[keys <= cut]) > size:
        cut = float(np.partition(inside, size - 1)[size - 1])
    extreme = np.zeros(len(table), bool)
    extreme[[row for cells in table.frame for row in _extremes(cells) if row is not None]] = True
    kept = (keys <= cut) | extreme
    if job.task != "regression":
        kept[_first_of_each(table.frame[job.roles.targets_in(table)[0]])] = True
    return ReservoirSample(table.take(kept).detached(), keys[kept], cut, extreme[kept], n_rows)


def _row_bytes(table: Table) -> int:
    """Every cell counts alike, unless it is a long text or a list."""
    texts = (cells.str.len_bytes() for cells in table.frame if cells.dtype == pl.String)
    lengths = (int(sizes.cast(pl.Int64).sum()) // max(len(table), 1) for sizes in texts)
    lists = sum(cells.estimated_size() for cells in table.frame if cells.dtype.is_nested())
    return (
        16 * table.shape[1]
        + int(lists) // max(len(table), 1)
        + sum(length for length in lengths if length > _LONG_TEXT)
    )


def _extremes(cells: pl.Series) -> list[int | None]:
    if cells.dtype.is_nested() or cells.dtype in (pl.Object, pl.Binary, pl.Null):
        return []
    if cells.dtype.is_float() and math.isnan(cells.sum()):
        cells = cells.fill_nan(None)
    elif not (cells.dtype.is_numeric() or cells.dtype.is_temporal()):
        cells = strip(cells)
    gap = cells.is_null().arg_max() if cells.has_nulls() else None
    return [cells.arg_min(), cells.arg_max(), gap]


def _first_of_each(labels: pl.Series) -> Array:
    """One past the limit on classes is enough for it to be reported."""
    fractional = (
        labels.dtype.is_float() and (labels.head(_FRACTION_ROWS).drop_nans() % 1 != 0).any()
    )
    if fractional or labels.dtype.is_nested() or labels.dtype == pl.Object:
        return np.arange(0)
    return labels.arg_unique().sort().head(MAX_CLASSES + 2).to_numpy()
