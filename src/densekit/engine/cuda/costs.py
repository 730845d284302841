"""Rough times of tasks, in a multiprocessor's cycles. They choose how a job is cut."""

from densekit.engine.cuda.jobs import GpuJob
from densekit.engine.cuda.records import THREADS, TaskKind, TileShape

SIGNAL = 1400  # From one block's signal to another's waking.
_TASK = 1000  # Starting, and the delays that nothing hides.
_BYTES_PER_CYCLE = 40
_FINISH = {
    TaskKind.EMBED: 3.0,
    TaskKind.FORWARD: 0.3,
    TaskKind.BACKWARD: 0.4,
    TaskKind.LEARN: 1.0,
}  # Per value.


def tile_cost(job: GpuJob, tile: TileShape, itemsize: int) -> float:
    rows, columns = min(tile.rows, job.height), min(tile.columns, job.width)
    finishing = _TASK + _FINISH[job.kind] * rows * (columns + tile.columns) / 2
    if job.kind is TaskKind.EMBED:
        return finishing + job.depth * tile.rows * columns
    fetching = (rows + columns + tile.rows + tile.columns) / 2 * itemsize / _BYTES_PER_CYCLE
    # Shared memory feeds the tensor cores, and a warp's larger tile needs less of it.
    feeding = (
        tile.rows * tile.columns * (1 / tile.warp_rows + 1 / tile.warp_columns) * itemsize / 80
    )
    return finishing + max(job.depth, 16) * max(fetching, feeding) + 100 * (job.depth // tile.depth)


def sum_cost(job: GpuJob, columns: int) -> float:
    """Return the time to update this many biases, or the like."""
    return _TASK + 20_000 / columns + 1000 * -(-job.depth * columns // 8192)


def fixed_cost(job: GpuJob) -> float:
    """Return the time of one task of a job that is no product."""
    if job.kind is TaskKind.LEARN_FRONT:
        return _TASK + job.depth * 120
    return _TASK * (3.5 if job.kind is TaskKind.GATHER else 1) + job.width * THREADS / job.lanes / 8
