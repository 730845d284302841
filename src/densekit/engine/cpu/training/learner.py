"""Trains one network on the processor, and moves its parameters to and from plain arrays."""

import math
from collections.abc import Callable, Iterator, Mapping
from itertools import chain

import numpy as np

from densekit.engine.cpu import choices
from densekit.engine.cpu.compiler.builtin import address_reader
from densekit.engine.cpu.compiler.target import Simd, current_target
from densekit.engine.cpu.kernel import IoBinding, KernelCall, bind_inputs
from densekit.engine.cpu.kernels.copies import CheckFinite
from densekit.engine.cpu.kernels.outputs import Score, SumLosses
from densekit.engine.cpu.loops import CallList, RowLoop, StepLoop, StepTask
from densekit.engine.cpu.memory import Matrix, plain_array, round_up
from densekit.engine.cpu.passes import Buffers, NetworkPass
from densekit.engine.cpu.tangents import slope_calls
from densekit.engine.cpu.training.rotating import RotatedLayer
from densekit.engine.cpu.training.updating import LossSums, update_phases
from densekit.engine.cpu.weights import PackedParameters, WeightCopy
from densekit.engine.learner import Learner, Pending, Setup
from densekit.engine.samples import Samples, require_finite
from densekit.engine.threads import useful_threads
from densekit.formulas.optimizers import Soap
from densekit.spec.architecture import Network
from densekit.spec.arrays import Array, Parameters
from densekit.spec.operations import SobolevLoss, loss_formula, operations_of

_WORK_PER_CALL = 2e9  # In about 50 ms. Work counts multiply-adds as they cost in float32 on AVX2.
_SCORED_ROWS = 192  # Validation sums this many losses at a time, on every processor.
_WORK_PER_THREAD = 1.25e6  # A thread's least part of a step that repays the waiting.


class CpuLearner(Learner):
    def __init__(self, network: Network, setup: Setup, n_jobs: int | None) -> None:
        super().__init__(network, setup)
        self._simd = simd = Simd(current_target(), self.dtype)
        self._address_of = address_reader(simd)
        self._n_planes, tangents = 1, isinstance(setup.loss, SobolevLoss)
        if tangents:
            self._n_planes += min(self.architecture.n_inputs, self.architecture.n_outputs)
        self._operations = operations_of(self.architecture, setup.dropout, tangents)
        self._packed = PackedParameters(self.architecture, simd, 1 + setup.optimizer.n_states)
        self._direct: dict[str, Matrix] = {}
        self._bfloat16: set[int] = set()  # The layers that train in it.
        self._add_weights()
        self._rotated = {
            product.weights: RotatedLayer(product, optimizer, self._packed)
            for product, _ in self._operations.layers
            if isinstance(optimizer := setup.optimizer_of(product.weights), Soap)
        }
        self._totals = LossSums()

        n_parameters = self.architecture.n_parameters
        n_sparse = sum(weights.slot_stride for weights in self._direct.values())
        n_rows = setup.batch_size * self._n_planes
        work = max(n_parameters - 0.99 * n_sparse, 0) * 3 * n_rows + 50 * n_parameters
        work += sum(layer.work for layer in self._rotated.values())
        work *= 8 / max(simd.lanes, 32 // self.dtype.itemsize) / (2 if self._bfloat16 else 1)
        n_steps = _WORK_PER_CALL / (work + 1000 * n_rows)
        self.steps_per_call = int(np.clip(n_steps, 1, 20_000))
        self._n_threads = useful_threads(n_jobs, work / _WORK_PER_THREAD)

        # Each is planned on first use, when the inputs can be seen.
        self._step_loop: StepLoop | None = None
        self._scorer: RowLoop | None = None
        self._refresh: RowLoop | None = None  # Derives what a step reads from the parameters.
        self._copies: list[WeightCopy] = []
        self._exchanged: Mapping[str, Array] | None = None
        self.write(network.parameters)

    def _add_weights(self) -> None:
        simd, setup, batch = self._simd, self.setup, self.setup.batch_size
        for number, (product, _) in enumerate(self._operations.layers):
            if setup.sparse and number == 0:
                n_slots = 1 + setup.optimizer.n_states
                weights = Matrix.row_major(simd, product.n_inputs, product.n_outputs, n_slots)
                self._packed.masters[product.weights] = self._direct[product.weights] = weights
                continue
            if bfloat16 := setup.bfloat16 and choices.bfloat16_pays(product, simd, batch):
                self._bfloat16.add(number)
            transposed = choices.prefers_dots(product, simd) or choices.learns_transposed(
                self._operations, number, simd, batch, bfloat16
            )
            self._packed.add_weights(product, transposed=transposed)

    def _pass(self, samples: Samples, n_rows: int, *, training: bool) -> NetworkPass:
        buffers = Buffers(self._simd, n_rows, self._n_planes if training else 1)
        kind, repeated = choices.kind_of(samples.inputs), buffers.n_planes > 1
        bfloat16 = frozenset(self._bfloat16 if training else ())
        given = self._operations, self._packed, buffers, training, kind, self._direct, bfloat16
        return NetworkPass(*given, repeated)

    def _scoring_calls(self, forward: NetworkPass) -> list[KernelCall]:
        """Return the call that scores the outputs, and then those that sum the planes' losses."""
        loss, last = self.setup.loss, forward.stages[-1]
        losses = forward.buffers.get("losses", 1, row_major=True)
        settings = np.full(self.architecture.n_outputs, loss.setting, self.dtype)
        kernel = Score(loss_formula(loss), loss.link.normalised)
        score = kernel(outputs=last.result, deltas=last.deltas, losses=losses, settings=settings)
        planes = (forward.buffers.plane(losses, i) for i in range(forward.buffers.n_planes))
        total = self._totals.new()
        return [score, *(SumLosses()(losses=plane, total=total) for plane in planes)]

    def _backward(self, forward: NetworkPass) -> list[KernelCall]:
        loss = self.setup.loss
        return (
            [*slope_calls(forward, loss)] if isinstance(loss, SobolevLoss) else forward.backward()
        )

    def _plan_step(self, samples: Samples) -> StepLoop:
        simd, batch = self._simd, self.setup.batch_size
        forward = self._pass(samples, batch, training=True)
        score, *sum_losses = self._scoring_calls(forward)
        n_blocks = round_up(-(-batch // choices.block_rows(simd)), self._n_threads)
        size = round_up(-(-batch // n_blocks), 16)
        row_calls = CallList([*forward.calls, score, *self._backward(forward)], simd, size)
        phases = update_phases(forward, self.setup, self._totals)
        phases[-1][-1] += sum_losses
        by_layer = [layer.phases(self.setup, forward.copies) for layer in self._rotated.values()]
        phases += [list(chain(*together)) for together in zip(*by_layer, strict=True)]
        self._copies = list(forward.copies)
        self._refresh = RowLoop(simd, self._packed.deriving_calls(forward.copies), [], 1)
        self._refresh.run_prologue()
        tasks = [[StepTask(row_calls, first, size) for first in range(0, batch, size)]]
        for phase in phases:
            tasks.append([StepTask(CallList(calls, simd, batch), 0, batch) for calls in phase])
        return StepLoop(simd, tasks, self._n_threads)

    def _plan_scoring(self, samples: Samples) -> RowLoop:
        forward = self._pass(samples, _SCORED_ROWS, training=False)
        calls = [*forward.calls, *self._scoring_calls(forward)]
        return RowLoop(self._simd, self._packed.deriving_calls(forward.copies), calls, _SCORED_ROWS)

    def train(self, samples: Samples, order: Array, steps: Array) -> Pending:
        self.check(samples, order, steps)
        self._step_loop = self._step_loop or self._plan_step(samples)
        binding = self._step_loop.binding
        self._bind(binding, samples, order)
        self._step_loop.run(np.ascontiguousarray(steps))
        return self._result(samples, binding)

    def step_in_place(
        self, parameters: Mapping[str, Array], samples: Samples, step: Array
    ) -> float:
        loop = self._step_loop = self._step_loop or self._plan_step(samples)
        if parameters is not self._exchanged:
            self._plan_exchange(parameters)
        self._inwards.run_prologue()
        self._bind(loop.binding, samples, None)
        loop.run(step)
        total = self._totals.take()
        return total if math.isfinite(total) and not self._outwards.run_prologue() else math.nan

    def _plan_exchange(self, parameters: Mapping[str, Array]) -> None:
        """Plan to read these arrays, and to overwrite them unless a parameter is not finite."""
        packed, masters = self._packed, self._packed.masters.values()
        checks = [CheckFinite()(values=master, size=master.slot_stride) for master in masters]
        inwards = packed.packing_calls(parameters) + packed.deriving_calls(self._copies)
        self._inwards = RowLoop(self._simd, inwards, [], 1)
        self._outwards = RowLoop(self._simd, checks + packed.unpacking_calls(parameters), [], 1)
        self._exchanged = parameters

    def total_loss(self, samples: Samples, rows: Array) -> Pending:
        self.check(samples, rows)
        scorer = self._scorer = self._scorer or self._plan_scoring(samples)
        values = self._bind(scorer.binding, samples, rows)
        scorer.run(values, values, 0, len(rows))
        return self._result(samples, scorer.binding)

    def _bind(self, binding: Array, samples: Samples, order: Array | None) -> Array:
        """Bind the samples, and return the array of input values."""
        values, address = bind_inputs(binding, samples.inputs), self._address_of
        binding[IoBinding.INPUTS] = address(values)
        binding[IoBinding.ORDER] = 0 if order is None else address(order)
        binding[IoBinding.TARGETS] = address(samples.targets)
        binding[IoBinding.TARGET_WIDTH] = samples.targets.shape[1]
        binding[IoBinding.WEIGHTS] = 0 if samples.weights is None else address(samples.weights)
        if samples.gradients is not None:
            binding[IoBinding.GRADIENTS] = address(samples.gradients)
        binding[IoBinding.NOT_FINITE] = 0
        binding[IoBinding.N_POSITIONS] = len(samples.targets if order is None else order)
        return values

    def _result(self, samples: Samples, binding: Array) -> Pending:
        total = self._totals.take()
        if binding[IoBinding.NOT_FINITE]:
            require_finite(samples.inputs, "X", self.dtype)
        return lambda: total

    def read(self, slot: int = 0) -> Parameters:
        return self._unpack(self._packed.masters, slot)

    def read_groups(self) -> dict[str, Parameters]:
        return {name: layer.read() for name, layer in self._rotated.items()}

    def write_groups(self, states: Mapping[str, Parameters]) -> None:
        for name in self._rotated.keys() & states.keys():
            self._rotated[name].write(states[name])

    def snapshot(self) -> Callable[[], Parameters]:
        copies = {name: each.copy_of_first_slot() for name, each in self._packed.masters.items()}
        return lambda: self._unpack(copies, 0)

    def _unpack(self, matrices: Mapping[str, Matrix], slot: int) -> Parameters:
        shapes = self.architecture.shapes
        parameters = {name: plain_array(shape, self.dtype) for name, shape in shapes.items()}
        for packed, plain in self._pairs(matrices, parameters, slot):
            plain[...] = packed
        return parameters

    def _pairs(
        self, matrices: Mapping[str, Matrix], values: Mapping[str, Array], slot: int
    ) -> Iterator[tuple[Array, Array]]:
        for name, shape in self.architecture.shapes.items():
            plain = values[name].reshape(-1, shape[-1])
            plain = plain.T if name in self._packed.transposed else plain
            yield from matrices[name].paired_with(plain, slot)

    def write(self, values: Mapping[str, Array], slot: int = 0) -> None:
        for packed, plain in self._pairs(self._packed.masters, values, slot):
            packed[...] = plain
        if slot == 0 and self._refresh:
            self._refresh.run_prologue()
