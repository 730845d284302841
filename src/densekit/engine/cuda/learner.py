"""Trains one network on the GPU, in the same launches as any others that are under way."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from densekit.engine.cuda.gpu import Gpu, Memory
from densekit.engine.cuda.launch import HeldCall, hold, release
from densekit.engine.cuda.records import MEMBER
from densekit.engine.cuda.resident import network_plan, resident, upload
from densekit.engine.learner import Learner, Pending, Setup, batches
from densekit.engine.samples import Samples, require_finite
from densekit.spec.architecture import Network
from densekit.spec.arrays import Array, Parameters

# In multiply-adds, or in what takes as long.
_WORK_PER_CALL = 1e12  # About 50 ms.
_WORK_PER_LAYER = 2e6  # The delays of its tasks, on the few blocks of one network among many.
_WORK_PER_WEIGHT = 300  # Its update.
_WORK_PER_ROW = 5e4  # Sending its number.
_MOST_STEPS = 5000
_LEAST_SHUFFLED = 1024  # Fewer rows have too few bits for the kernel to mix well.
_LEAST_LASTING = 100  # Steps.


class _Kept(NamedTuple):
    """Rows that the kernel shuffles anew for each pass, so that they are sent only once."""

    samples: Samples
    rows: Array
    memory: Memory


class CudaLearner(Learner):
    def __init__(self, network: Network, setup: Setup, gpu: Gpu) -> None:
        super().__init__(network, setup)
        architecture = self.architecture
        self._gpu = gpu
        self._plan = network_plan(gpu, architecture, setup, self.dtype)
        self._layout = layout = self._plan.layout
        self._slot_bytes = layout.slot_size * self.dtype.itemsize
        self._memory = gpu.allocate(layout.size * self.dtype.itemsize, "the network and a batch")
        self._latest: HeldCall | None = None
        self._kept: _Kept | None = None
        self._n_steps = 0

        self._member = member = np.zeros((), MEMBER)
        member["memory"], member["columns"] = self._memory.address, self._plan.columns.address
        settings = np.full(architecture.n_outputs, setup.loss.setting, self.dtype)
        self._settings = upload(gpu, settings, "the loss's settings")
        member["settings"] = self._settings.address

        self._step_work = architecture.n_parameters * (3 * setup.batch_size + _WORK_PER_WEIGHT)
        self._step_work += int(_WORK_PER_LAYER * len(architecture.layers))
        n_steps = _WORK_PER_CALL / (self._step_work + _WORK_PER_ROW * setup.batch_size)
        self.steps_per_call = int(np.clip(n_steps, 1, _MOST_STEPS))
        self.write(network.parameters)

    def shuffle_key(self, rows: Array, rng: np.random.Generator) -> int:
        return int(rng.integers(1, 2**63)) if len(rows) >= _LEAST_SHUFFLED else 0

    def train(self, samples: Samples, order: Array, steps: Array) -> Pending:
        if not steps["shuffle"].any():
            self.check(samples, order)
        elif not (self._kept and self._kept.samples is samples and self._kept.rows is order):
            self.check(samples, order)
            self._kept = _Kept(samples, order, upload(self._gpu, order, "the order of the rows"))
        self.check_steps(steps, len(order))
        self._n_steps += len(steps)
        return self._submit(samples, order, np.ascontiguousarray(steps), training=True)

    def total_loss(self, samples: Samples, rows: Array) -> Pending:
        self.check(samples, rows)
        steps = batches(len(rows), self.setup.batch_size)
        steps["loss_scale"] = steps["share"] = 1
        return self._submit(samples, rows, steps, training=False)

    def _submit(self, samples: Samples, order: Array, steps: Array, training: bool) -> Pending:
        self._release()
        arrays, member = resident(self._gpu, samples), self._member.copy()
        if self._kept and self._kept.rows is order:
            arrays = {**arrays, "order": self._kept.memory}
        for name, memory in arrays.items():
            member[name] = memory.address
        member["n_steps"], member["n_targets"] = len(steps), samples.targets.shape[1]
        work = self._step_work * len(steps) / (1 if training else 3)
        memories = [self._memory, self._settings, *arrays.values()]
        member["order_size"] = len(order)
        # A front is made for one table, so its network seldom comes again.
        lasting = training and self._n_steps >= _LEAST_LASTING and not self.architecture.front
        sent = None if "order" in arrays else order
        call = HeldCall(self._plan, member, memories, sent, steps, training, work, lasting)
        self._latest = call
        hold(call)

        def result() -> float:
            # A later call can then run while the caller is busy with this one's result.
            self._release()
            total = release(call)()
            if math.isnan(total):
                require_finite(samples.inputs, "X", self.dtype)
            return total

        return result

    def _release(self) -> None:
        """Start the call that is held back, so that what comes next follows it."""
        if self._latest:
            release(self._latest)

    def _slot_address(self, slot: int) -> int:
        if not 0 <= slot <= self.setup.optimizer.n_states:
            raise ValueError(f"The optimiser has no slot {slot}.")
        self._release()
        return self._memory.address + slot * self._slot_bytes

    def _download(self, address: int) -> Parameters:
        values = self._gpu.staging(self._slot_bytes).view(self.dtype)
        self._gpu.copy(values.ctypes.data, address, values.nbytes)
        self._gpu.mark()()
        return self._layout.unpack(values)

    def read(self, slot: int = 0) -> Parameters:
        return self._download(self._slot_address(slot))

    def write(self, values: Mapping[str, Array], slot: int = 0) -> None:
        packed = self._gpu.staging(self._slot_bytes).view(self.dtype)
        self._layout.pack(values, packed)
        self._gpu.copy(self._slot_address(slot), packed.ctypes.data, packed.nbytes)
        self._gpu.mark()()

    def snapshot(self) -> Callable[[], Parameters]:
        copy = self._gpu.allocate(self._slot_bytes, "a copy of the weights")
        self._gpu.copy(copy.address, self._slot_address(0), self._slot_bytes)
        return lambda: self._download(copy.address)
