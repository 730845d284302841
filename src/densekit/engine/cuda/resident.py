"""What stays on the GPU between calls: a kind of network's tasks, and the samples."""

from functools import cache, lru_cache, partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from densekit.engine.cuda.gpu import Gpu, Memory
from densekit.engine.cuda.jobs import JobBuilder
from densekit.engine.cuda.schedule import Schedule, schedule
from densekit.engine.cuda.source import Program
from densekit.engine.learner import Setup
from densekit.engine.samples import Samples, SparseRows
from densekit.spec.architecture import Architecture
from densekit.spec.arrays import Array

_CONVERTED_AT_ONCE = 2**20


def upload(gpu: Gpu, values: Array, purpose: str, dtype: np.dtype[Any] | None = None) -> Memory:
    """Copy a contiguous array, converting it a part at a time if it is not of `dtype`."""
    flat, dtype = values.reshape(-1), dtype or values.dtype
    memory = gpu.allocate(flat.size * dtype.itemsize, purpose)
    size = max(flat.size, 1) if dtype == values.dtype else _CONVERTED_AT_ONCE
    for start in range(0, flat.size, size):
        with np.errstate(over="ignore"):  # The kernel notices what is not finite.
            part = flat[start : start + size].astype(dtype, copy=False)
        gpu.copy(memory.address + start * dtype.itemsize, part.ctypes.data, part.nbytes)
    return memory


class ResidentSchedule:
    """A schedule, with the device's copy of it."""

    def __init__(self, gpu: Gpu, plan: Schedule, program: Program) -> None:
        self.schedule = plan
        self.tasks = upload(gpu, plan.tasks, "the tasks")
        self.starts = upload(gpu, plan.starts, "the tasks")
        self.fixed_program = cache(partial(program.fixed_to, plan.tasks))


class NetworkPlan:
    """All that networks of one architecture and setup have in common."""

    def __init__(
        self, gpu: Gpu, architecture: Architecture, setup: Setup, dtype: np.dtype[Any]
    ) -> None:
        jobs = JobBuilder(architecture, setup, dtype)
        self.gpu, self.program, self.layout, self._jobs = gpu, jobs.program, jobs.layout, jobs
        self.columns = upload(gpu, jobs.columns(), "the front")
        self._schedules: dict[tuple[int, bool], ResidentSchedule] = {}

    def schedule_for(self, most_blocks: int, training: bool) -> ResidentSchedule:
        key = most_blocks, training
        if key not in self._schedules:
            plan = schedule(self._jobs.step(training), most_blocks, self.program.dtype)
            self._schedules[key] = ResidentSchedule(self.gpu, plan, self.program)
        return self._schedules[key]


network_plan = lru_cache(maxsize=64)(NetworkPlan)


# The copies last as long as the samples do, and serve every network that trains on them.
_COPIES: WeakKeyDictionary[Samples, dict[Gpu, dict[str, Memory]]] = WeakKeyDictionary()


def resident(gpu: Gpu, samples: Samples) -> dict[str, Memory]:
    """Return the samples' arrays on the device, named as in a MEMBER."""
    copies = _COPIES.setdefault(samples, {})
    if gpu not in copies:
        inputs, dtype = samples.inputs, samples.targets.dtype
        arrays = {"inputs": inputs, "targets": samples.targets, "weights": samples.weights}
        if isinstance(inputs, SparseRows):
            arrays |= _without_duplicates(inputs)
        copies[gpu] = {
            name: upload(gpu, values, "the rows", dtype if values.dtype.kind == "f" else None)
            for name, values in arrays.items()
            if isinstance(values, np.ndarray)
        }
    return copies[gpu]


def _without_duplicates(rows: SparseRows) -> dict[str, Array]:
    """Threads place a row's values all at once, so each place must have one."""
    matrix = rows.matrix()
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    rows = SparseRows.of(matrix, rows.values.dtype)
    return {"inputs": rows.values, "sparse_columns": rows.columns, "sparse_starts": rows.starts}
