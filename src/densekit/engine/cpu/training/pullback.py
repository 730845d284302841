"""Vector-Jacobian products: a training step that sums its gradients in place of an update."""

import math
from typing import Any

import numpy as np

from densekit.engine.cpu.kernel import IoBinding, KernelCall
from densekit.engine.cpu.kernels.copies import Scatter
from densekit.engine.cpu.loops import RowLoop
from densekit.engine.cpu.memory import plain_array
from densekit.engine.cpu.passes import NetworkPass
from densekit.engine.cpu.training.learner import CpuLearner
from densekit.engine.learner import Setup, batches
from densekit.engine.samples import Samples, require_finite
from densekit.formulas.losses import GivenGradient
from densekit.formulas.optimizers import Accumulate
from densekit.spec.architecture import Network
from densekit.spec.arrays import Array, Parameters


class Pullback(CpuLearner):
    """It reads the network's own arrays on every call, and works in the type of the samples."""

    def __init__(self, network: Network, like: Samples, batch_size: int, n_jobs: Any) -> None:
        setup = Setup(GivenGradient(), Accumulate(), batch_size, sparse=like.is_sparse)
        typed = Network.of(network.architecture, network.parameters, like.targets.dtype)
        super().__init__(typed, setup, n_jobs)
        self._loop, packed, shapes = self._plan_step(like), self._packed, self.architecture.shapes
        self._found = {name: plain_array(shape, self.dtype) for name, shape in shapes.items()}
        self._sums = [master.slots[1] for master in packed.masters.values()]
        inwards = packed.packing_calls(network.parameters) + packed.deriving_calls(self._copies)
        self._inwards = RowLoop(self._simd, inwards, [], 1)
        self._outwards = RowLoop(self._simd, packed.unpacking_calls(self._found, 1), [], 1)
        self._n_rows = 0  # That `_steps` cover.

    def _backward(self, forward: NetworkPass) -> list[KernelCall]:
        if self.setup.sparse:
            return forward.backward()
        width, one = self.architecture.n_inputs, np.ones(1, self.dtype)
        gradient = forward.buffers.get("input gradient", width)
        scatter = Scatter()(source=gradient, stride=width, offset=0, factor=one)
        return [*forward.backward(gradient), scatter]

    def __call__(self, samples: Samples) -> tuple[Array | None, Parameters]:
        """Return the gradients of Σ targets · outputs, by dense inputs and by the parameters.

        The caller checks the samples' shapes.
        """
        loop, size, inputs = self._loop, self.steps_per_call, None
        if len(samples) != self._n_rows:
            self._n_rows, self._steps = len(samples), batches(len(samples), self.setup.batch_size)
            self._steps["loss_scale"] = self._steps["share"] = 1
        self._inwards.run_prologue()
        self._bind(loop.binding, samples, None)
        if not self.setup.sparse:
            inputs = np.empty(samples.inputs.shape, self.dtype)
            loop.binding[IoBinding.OUTPUTS] = self._address_of(inputs)
        for sums in self._sums:
            sums.fill(0)
        for start in range(0, len(self._steps), size):
            loop.run(self._steps[start : start + size])
        if not math.isfinite(self._result(samples, loop.binding)()):
            require_finite(samples.targets, "G", self.dtype)
        self._outwards.run_prologue()
        return inputs, {name: values.copy() for name, values in self._found.items()}
