"""Holds networks' calls back until a result is wanted, then runs them all in one launch."""

import threading
import weakref
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from densekit.engine.cuda.gpu import Gpu, Memory
from densekit.engine.cuda.records import COUNTER_STRIDE, MEMBER
from densekit.engine.cuda.resident import NetworkPlan
from densekit.engine.cuda.source import Program
from densekit.spec.arrays import Array

_ALIGNMENT = 128


@dataclass(eq=False)
class HeldCall:
    """A table of steps for one network."""

    network_plan: NetworkPlan
    member: Array  # One MEMBER, which the launch completes.
    memories: list[Memory]  # Those that it points to.
    order: Array | None  # None if the member has it already.
    steps: Array
    training: bool
    work: float
    lasting: bool  # Whether this network is worth compiling a kernel for.
    result: Callable[[], float] | None = None  # Set by the launch.


class _Held(threading.local):
    """Each thread has its own, so that what shares a launch never depends on timing."""

    def __init__(self) -> None:
        self.calls: list[weakref.ref[HeldCall]] = []  # An abandoned fit's call just disappears.


_held = _Held()


def hold(call: HeldCall) -> None:
    _held.calls.append(weakref.ref(call))


def release(wanted: HeldCall) -> Callable[[], float]:
    """Start the call, with all that this thread holds, unless it has been started."""
    if wanted.result is None:
        held, _held.calls = [each() for each in _held.calls], []
        groups: dict[tuple[Gpu, Program], list[HeldCall]] = defaultdict(list)
        for call in dict.fromkeys([*held, wanted]):
            if call and call.result is None:
                groups[call.network_plan.gpu, call.network_plan.program].append(call)
        for (gpu, program), calls in groups.items():
            size = gpu.most_blocks(program)
            for start in range(0, len(calls), size):
                _launch(gpu, program, calls[start : start + size])
    assert wanted.result
    return wanted.result


@lru_cache(maxsize=64)
def block_counts(works: tuple[float, ...], n_blocks: int) -> list[int]:
    """Share blocks by work: one each at least, and few different sizes, since each needs a plan."""
    sizes = [1] * len(works)
    spare = n_blocks - len(works)
    while True:
        slowest = max(work / size for work, size in zip(works, sizes, strict=True))
        late = [i for i, size in enumerate(sizes) if works[i] / size > 0.8 * slowest]
        spare -= sum(_growth(sizes[i]) for i in late)
        if spare < 0:
            return sizes
        for i in late:
            sizes[i] += _growth(sizes[i])


def _growth(size: int) -> int:
    """Sizes run 1, 2, 3, 4, 6, 8, 12, 16…"""
    return 1 << max(size.bit_length() - 2, 0)


class _Transfer:
    """Arrays that travel to the device in one copy."""

    def __init__(self) -> None:
        self.size = 0
        self._parts: list[tuple[int, Array]] = []

    def reserve(self, n_bytes: int) -> int:
        start = self.size
        self.size += -(-n_bytes // _ALIGNMENT) * _ALIGNMENT
        return start

    def add(self, values: Array) -> int:
        self._parts.append((self.reserve(values.nbytes), values))
        return self._parts[-1][0]

    def send(self, gpu: Gpu, memory: Memory) -> Array:
        last, values = self._parts[-1]
        staging = gpu.staging(last + values.nbytes)
        for start, values in self._parts:
            staging[start : start + values.nbytes] = values.view(np.uint8)
        gpu.copy(memory.address, staging.ctypes.data, staging.nbytes)
        return staging


def _launch(gpu: Gpu, program: Program, calls: list[HeldCall]) -> None:
    most = gpu.n_processors if len(calls) == 1 else gpu.most_blocks(program)
    sizes = block_counts(tuple(call.work for call in calls), most)
    schedules = [
        call.network_plan.schedule_for(n, call.training)
        for call, n in zip(calls, sizes, strict=True)
    ]
    sizes = [each.schedule.n_blocks for each in schedules]
    ends = np.cumsum(sizes)
    if len(set(schedules)) == 1 and all(call.lasting for call in calls):
        fixed = schedules[0].fixed_program(-(-sum(sizes) // gpu.n_processors))
        if sum(sizes) <= gpu.most_blocks(fixed):
            program = fixed
    members = np.frombuffer(bytearray().join(call.member.tobytes() for call in calls), MEMBER)
    members["first_block"] = ends - sizes
    members["tasks"] = [each.tasks.address for each in schedules]
    members["task_starts"] = [each.starts.address for each in schedules]

    transfer = _Transfer()
    owners = np.repeat(np.arange(len(calls), dtype=np.int32), sizes)
    arguments = [transfer.add(members), transfer.add(owners)]
    travelling = {i: call.order for i, call in enumerate(calls) if call.order is not None}
    orders = [transfer.add(order) for order in travelling.values()]
    members["steps"] = [transfer.add(call.steps) for call in calls]
    counter_bytes = 4 * COUNTER_STRIDE
    members["counters"] = [
        transfer.reserve(counter_bytes * t.schedule.n_counters) for t in schedules
    ]
    totals = gpu.staging(8 * len(owners)).view(np.float64)
    arguments.append(transfer.reserve(totals.nbytes))
    memory = gpu.allocate(transfer.size, "the order of the rows")
    members["order"][list(travelling)] = [memory.address + start for start in orders]
    for name in ("steps", "counters"):
        members[name] += np.uint64(memory.address)

    staging = transfer.send(gpu, memory)
    addresses = [memory.address + start for start in arguments]
    gpu.launch(program, len(owners), addresses)
    gpu.copy(totals.ctypes.data, addresses[-1], totals.nbytes)
    group = _LaunchGroup(gpu.mark(), totals, [memory, staging, schedules])
    for call, end, size in zip(calls, ends, sizes, strict=True):
        call.result = group.total_of(end - size, end)


class _LaunchGroup:
    """A launch under way, and the memory that it needs until it ends."""

    def __init__(self, wait: Callable[[], None], totals: Array, needs: object) -> None:
        self._totals = totals
        # Even if no one asks for the result, the memory must not be used again too soon.
        self._land = weakref.finalize(self, lambda *kept: wait(), totals, needs)

    def total_of(self, first_block: int, end: int) -> Callable[[], float]:
        def total() -> float:
            self._land()
            return sum(self._totals[first_block:end].tolist(), 0.0)

        return total
