"""Cuts a step's jobs into tasks, and deals them to a network's thread blocks.

The chain runs on strips of the batch's rows. A crew of blocks takes a strip through it, waiting
only for one another. Then all blocks share the closing jobs, and the next step waits for those.
"""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from densekit.engine.cuda import records
from densekit.engine.cuda.jobs import GpuJob, StepJobs
from densekit.engine.cuda.records import THREADS, TaskKind, TileShape, tiles_for
from densekit.spec.arrays import Array

_WARPS = THREADS // 32
# Rough times of tasks, in a multiprocessor's cycles. They choose how a job is cut.
_SIGNAL = 1400  # From one block's signal to another's waking.
_TASK = 1000  # Starting, and the delays that nothing hides.
_BYTES_PER_CYCLE = 40
# Finishing one value.
_FINISH = {TaskKind.EMBED: 3.0, TaskKind.FORWARD: 0.3, TaskKind.BACKWARD: 0.4, TaskKind.LEARN: 1.0}


class Schedule(NamedTuple):
    tasks: Array  # Block b runs tasks[starts[b] : starts[b + 1]] in each step.
    starts: Array
    n_counters: int

    @property
    def n_blocks(self) -> int:
        return len(self.starts) - 1


class _Cut(NamedTuple):
    """A job in pieces of (rows, columns), which each take about `cost`."""

    job: GpuJob
    rows: int
    columns: int
    cost: float
    tile: int = 0

    def corners(self, top: int = 0, bottom: int | None = None) -> list[tuple[int, int]]:
        rows = range(top, min(bottom or self.job.height, self.job.height), self.rows)
        columns = range(self.job.column, self.job.width, self.columns)
        return [(row, column) for row in rows for column in columns]

    def count(self, height: int | None = None) -> int:
        across = -(-(self.job.width - self.job.column) // self.columns)
        return across * -(-min(height or self.job.height, self.job.height) // self.rows)


@dataclass(slots=True)
class _ScheduledTask:
    cut: _Cut
    block: int
    row: int
    column: int
    wait: tuple[int, int, int] = (0, 0, 0)
    signal: int = 0


class _Strips(NamedTuple):
    cost: float
    rows: int
    crew_size: int
    cuts: list[_Cut]


def schedule(jobs: StepJobs, most_blocks: int, dtype: np.dtype[Any]) -> Schedule:
    batch = jobs.chain[0].height
    strips = min(
        (
            _strips(jobs.chain, rows, crew_size, most_blocks, dtype)
            for rows in sorted({tile.rows for tile in tiles_for(dtype)})
            for crew_size in sorted({1, max(most_blocks // -(-batch // rows), 1)})
        ),
        key=lambda each: each.cost,
    )
    chains = [
        list(_phases(strips, top, number % (most_blocks // strips.crew_size) * strips.crew_size))
        for number, top in enumerate(range(0, batch, strips.rows))
    ]
    closing = list(_deal(_closing_cuts(jobs.closing, most_blocks, dtype), most_blocks))
    links = [(*pair, 0) for phases in chains for pair in pairwise(phases)]
    # The next batch has buffers of its own, so gathering need not wait if other tasks do.
    gathering = [task for task in closing if task.cut.job.kind is TaskKind.GATHER]
    learning = [task for task in closing if task.cut.job.kind is not TaskKind.GATHER]
    early, late = (gathering, learning) if learning else ([], gathering)
    closing = early + late
    links.append(([task for phases in chains for task in phases[-1]], late, 0))
    links.append((closing, [task for phases in chains for task in phases[0]] + early, 1))
    n_counters = 1
    for earlier, later, lag in links:
        n_counters += _link(earlier, later, n_counters, lag)
    tasks = [task for phases in chains for phase in phases for task in phase]
    return Schedule(*_table(tasks + closing), n_counters)


def _cuts(job: GpuJob, dtype: np.dtype[Any]) -> list[_Cut]:
    """Return the ways to cut a job."""
    if job.kind is TaskKind.SCORE:
        return [_Cut(job, rows, job.width, _fixed_cost(job)) for rows in (128, 64, 32, 16)]
    if job.kind is TaskKind.GATHER:
        return [_Cut(job, THREADS // job.lanes, job.width, _fixed_cost(job))]
    if job.kind is TaskKind.LEARN_FRONT:
        return [_Cut(job, job.rows, _WARPS, _fixed_cost(job))]
    if job.kind is TaskKind.LEARN and not job.left.stride:
        return [_Cut(job, 1, columns, _sum_cost(job, columns)) for columns in (16, 32, 64, 128)]
    tiles = tiles_for(dtype)
    return [
        _Cut(job, tile.rows, tile.columns, _tile_cost(job, tile, dtype.itemsize), number)
        for number, tile in enumerate(tiles)
    ]


def _strips(
    chain: list[GpuJob], rows: int, crew_size: int, n_blocks: int, dtype: np.dtype[Any]
) -> _Strips:
    """Choose each job's quickest cut for strips of this height."""

    def time(cut: _Cut) -> float:
        cost, count = cut.cost, cut.count(rows)
        if cut.job.kind is TaskKind.SCORE:
            cost *= -(-cut.rows * cut.job.lanes // THREADS)
        return -(-count // crew_size) * cost + _SIGNAL * (min(count, crew_size) > 1)

    cuts = [min((cut for cut in _cuts(job, dtype) if cut.rows <= rows), key=time) for job in chain]
    turns = -(-chain[0].height // (rows * (n_blocks // crew_size)))
    return _Strips(turns * sum(map(time, cuts)), rows, crew_size, cuts)


def _phases(strips: _Strips, top: int, first_block: int) -> Iterator[list[_ScheduledTask]]:
    """Yield one strip's tasks, in groups that each wait for the group before."""
    phase: list[_ScheduledTask] = []
    for cut in strips.cuts:
        if cut.job.kind is TaskKind.SCORE and phase[0].cut.columns >= cut.job.width:
            # Blocks that made whole rows of outputs can score them without waiting.
            cut = cut._replace(rows=phase[0].cut.rows)
            phase += [_ScheduledTask(cut, task.block, task.row, 0) for task in phase]
            continue
        if phase:
            yield phase
        corners = enumerate(cut.corners(top, top + strips.rows))
        phase = [
            _ScheduledTask(cut, first_block + n % strips.crew_size, *corner)
            for n, corner in corners
        ]
    yield phase


def _closing_cuts(jobs: list[GpuJob], n_blocks: int, dtype: np.dtype[Any]) -> list[_Cut]:
    """Large tiles do least work and small ones share it best, so try each limit on their time."""
    choices = [_cuts(job, dtype) for job in jobs]

    def within(limit: float) -> list[_Cut]:
        return [
            min(cuts, key=lambda cut: (max(cut.cost, limit), cut.cost * cut.count()))
            for cuts in choices
        ]

    def time(cuts: list[_Cut]) -> float:
        """The last of the tasks that cost as much as some cut ends after all that cost more."""
        ends, work, count = [], 0.0, 0
        for cut in sorted(cuts, key=lambda cut: -cut.cost):
            work, count = work + cut.cost * cut.count(), count + cut.count()
            ends.append(max(work / n_blocks, -(-count // n_blocks) * cut.cost))
        return max(ends)

    limits = sorted({cut.cost for cuts in choices for cut in cuts})
    return min(map(within, limits), key=time)


def _deal(cuts: list[_Cut], n_blocks: int) -> Iterator[_ScheduledTask]:
    """Give each task, longest first, to the block that has least to do."""
    loads = [(0.0, block) for block in range(n_blocks)]
    for cut in sorted(cuts, key=lambda cut: -cut.cost):
        for corner in cut.corners():
            load, block = loads[0]
            heapq.heapreplace(loads, (load + cut.cost, block))
            yield _ScheduledTask(cut, block, *corner)


def _link(
    earlier: list[_ScheduledTask], later: list[_ScheduledTask], counter: int, lag: int
) -> bool:
    """Make `later` wait for `earlier`, and return whether that took the counter."""
    lasts = {task.block: task for task in earlier}
    firsts = {task.block: task for task in reversed(later)}
    if len(lasts.keys() | firsts.keys()) == 1:
        return False
    for task in lasts.values():
        task.signal = counter
    for block, task in firsts.items():
        if lasts.keys() != {block}:
            task.wait = counter, len(lasts), lag
    return True


def _table(tasks: list[_ScheduledTask]) -> tuple[Array, Array]:
    """Return the TASKs, block by block, and where each block's begin. Idle blocks are left out."""
    tasks = sorted(tasks, key=lambda task: task.block)
    places = {cut: place for place, cut in enumerate(dict.fromkeys(task.cut for task in tasks))}
    table = _templates(list(places))[[places[task.cut] for task in tasks]]
    table[["row", "column", "wait", "wait_count", "wait_lag", "signal"]] = [
        (task.row, task.column, *task.wait, task.signal) for task in tasks
    ]
    _, starts = np.unique([task.block for task in tasks], return_index=True)
    return table, np.append(starts, len(tasks)).astype(np.int32)


def _templates(cuts: list[_Cut]) -> Array:
    """Return a TASK for each cut, with the fields that its pieces share."""
    templates = np.zeros(len(cuts), records.TASK)
    for name in vars(cuts[0].job):
        templates[name] = [getattr(cut.job, name) for cut in cuts]
    templates[["tile", "rows", "columns"]] = [(cut.tile, cut.rows, cut.columns) for cut in cuts]
    sizes = [templates[name] for name in records.SIZES]
    sizes += [templates[name][part] for name in records.MATRICES for part in ("stride", "flip")]
    templates["shape"] = np.unique(np.column_stack(sizes), axis=0, return_inverse=True)[1].ravel()
    return templates


def _tile_cost(job: GpuJob, tile: TileShape, itemsize: int) -> float:
    rows, columns = min(tile.rows, job.height), min(tile.columns, job.width)
    finishing = _TASK + _FINISH[job.kind] * rows * (columns + tile.columns) / 2
    if job.kind is TaskKind.EMBED:
        return finishing + job.depth * tile.rows * columns
    fetching = (rows + columns + tile.rows + tile.columns) / 2 * itemsize / _BYTES_PER_CYCLE
    # Shared memory feeds the tensor cores, and a warp's larger tile needs less of it.
    per_value = 1 / tile.warp_rows + 1 / tile.warp_columns
    feeding = tile.rows * tile.columns * per_value * itemsize / 80
    return finishing + max(job.depth, 16) * max(fetching, feeding) + 100 * (job.depth // tile.depth)


def _sum_cost(job: GpuJob, columns: int) -> float:
    """Return the time to update this many biases, or the like."""
    return _TASK + 20_000 / columns + 1000 * -(-job.depth * columns // 8192)


def _fixed_cost(job: GpuJob) -> float:
    """Return the time of one task of a job that is no product."""
    if job.kind is TaskKind.LEARN_FRONT:
        return _TASK + job.depth * 120
    return _TASK * (3.5 if job.kind is TaskKind.GATHER else 1) + job.width * THREADS / job.lanes / 8
