"""Trains one network on the processor."""

from collections.abc import Callable, Mapping
from functools import cached_property

import numpy as np

from densekit.engine.cpu.choices import learns_transposed, most_block_rows, prefers_dots
from densekit.engine.cpu.interpreter import CallList, Stepper, Sweep, Task
from densekit.engine.cpu.kernel import Call, Feed, feed_inputs
from densekit.engine.cpu.kernels.outputs import Score, SumLosses
from densekit.engine.cpu.memory import Matrix, round_up
from densekit.engine.cpu.passes import Buffers, Pass
from densekit.engine.cpu.target import Machine, current_target
from densekit.engine.cpu.updating import Totals, Updating
from densekit.engine.cpu.weights import Store
from densekit.engine.learner import Learner, Pending, Setup
from densekit.engine.operations import loss_formula, operations_of
from densekit.engine.samples import Samples, SparseRows, require_finite
from densekit.engine.threads import thread_count
from densekit.spec.architecture import Array, Network, Parameters

_WORK_PER_CALL = 2e9  # Multiply-adds in about 50 ms.
_WORK_PER_THREAD = 1e6  # A thread's least part of a step that repays the waiting.


class CpuLearner(Learner):
    def __init__(self, network: Network, setup: Setup, n_jobs: int | None) -> None:
        super().__init__(network, setup)
        self._machine = machine = Machine(current_target(), self.dtype)
        self._operations = operations_of(self.architecture, setup.dropout)
        self._store = Store.of_small_parameters(
            self.architecture, machine, 1 + setup.optimizer.n_states
        )
        self._direct: dict[str, tuple[Matrix, int, int]] = {}
        self._add_weights()
        self._totals = Totals()

        n_parameters = self.architecture.n_parameters
        n_sparse = sum(weights.slot_stride for weights, _, _ in self._direct.values())
        work = max(n_parameters - 0.99 * n_sparse, 0) * 3 * setup.batch_size + 50 * n_parameters
        work *= self.dtype.itemsize / 4
        self.steps_per_call = int(
            np.clip(_WORK_PER_CALL / (work + 1000 * setup.batch_size), 1, 20_000)
        )
        useful = int(work / _WORK_PER_THREAD)
        self._n_threads = min(thread_count(n_jobs), useful) if useful > 1 else 1

        self._stepper = self._plan_step()
        self._refresh = Sweep(machine, self._store.deriving_calls(), [], 1)
        self.write(network.parameters)

    def _add_weights(self) -> None:
        store, n_slots = self._store, 1 + self.setup.optimizer.n_states
        for number, (product, _) in enumerate(self._operations.layers):
            if self.setup.sparse and number == 0:
                weights = Matrix.row_major(
                    self._machine, product.n_inputs, product.n_outputs, n_slots
                )
                store.upright[product.weights] = weights
                self._direct[product.weights] = weights, weights.row_stride, self.dtype.itemsize
                continue
            dots = prefers_dots(product, self._machine)
            if dots or learns_transposed(
                self._operations, number, self._machine, self.setup.batch_size
            ):
                store.add_weights(product, upright=int(not dots), transposed=n_slots)
            else:
                goes_back = number > 0 or bool(self._operations.front)
                store.add_weights(product, upright=n_slots, transposed=int(goes_back))

    def _pass(self, n_rows: int, *, training: bool) -> Pass:
        buffers = Buffers(self._machine, n_rows)
        return Pass(
            self._operations, self._store, buffers, training, self.setup.sparse, self._direct
        )

    def _scoring_calls(self, forward: Pass, deltas: Matrix) -> tuple[Call, Call]:
        loss, width = self.setup.loss, self.architecture.n_outputs
        losses = forward.buffers.get("losses", 1, row_major=True)
        score = Score(loss_formula(loss), loss.link.normalised)(
            outputs=forward.outputs,
            deltas=deltas,
            losses=losses,
            width=width,
            setting=loss.setting,
        )
        return score, SumLosses()(losses=losses, total=self._totals.new())

    def _plan_step(self) -> Stepper:
        machine, batch = self._machine, self.setup.batch_size
        forward = self._pass(batch, training=True)
        top, backward = forward.backward()
        score, sum_losses = self._scoring_calls(forward, top)
        n_blocks = round_up(
            -(-batch // most_block_rows(self._operations, machine)), self._n_threads
        )
        size = round_up(-(-batch // n_blocks), 16)
        row_calls = CallList([*forward.calls, score, *backward], machine, size)
        groups = Updating(forward, self.setup, self._totals).tasks()
        groups[-1].append(sum_losses)
        return Stepper(
            machine,
            [Task(row_calls, first, size) for first in range(0, batch, size)],
            [Task(CallList(calls, machine, batch), 0, batch) for calls in groups],
            self._n_threads,
        )

    @cached_property
    def _scorer(self) -> Sweep:
        n_rows = most_block_rows(self._operations, self._machine)
        forward = self._pass(n_rows, training=False)
        calls = [*forward.calls, *self._scoring_calls(forward, forward.outputs)]
        return Sweep(self._machine, [], calls, n_rows)

    def train(self, samples: Samples, order: Array, steps: Array) -> Pending:
        self.check(samples, order, steps)
        feed = self._stepper.feed
        _feed_samples(feed, samples, order)
        self._stepper.run(np.ascontiguousarray(steps))
        return self._result(samples, feed)

    def total_loss(self, samples: Samples, rows: Array) -> Pending:
        self.check(samples, rows)
        scorer = self._scorer
        values = _feed_samples(scorer.feed, samples, rows)
        scorer.run(scorer.address, values, values, 0, len(rows))
        return self._result(samples, scorer.feed)

    def _result(self, samples: Samples, feed: Array) -> Pending:
        total = self._totals.take()
        if feed[Feed.NOT_FINITE] and not isinstance(samples.inputs, SparseRows):
            require_finite(samples.inputs, "X", self.dtype)
        return lambda: total

    def read(self, slot: int = 0) -> Parameters:
        return self._unpack(lambda name, matrix: matrix.slots[slot])

    def snapshot(self) -> Callable[[], Parameters]:
        copies = {
            name: self._store.trained(name)[0].slots[0].copy() for name in self.architecture.shapes
        }
        return lambda: self._unpack(lambda name, matrix: copies[name])

    def _unpack(self, source: Callable[[str, Matrix], Array]) -> Parameters:
        parameters = {}
        for name, shape in self.architecture.shapes.items():
            matrix, _ = self._store.trained(name)
            plain = matrix.unpack(source(name, matrix))
            upright = matrix is self._store.upright.get(name)
            parameters[name] = np.array(plain if upright else plain.T, order="C").reshape(shape)
        return parameters

    def write(self, values: Mapping[str, Array], slot: int = 0) -> None:
        for name, shape in self.architecture.shapes.items():
            matrix, _ = self._store.trained(name)
            plain = values[name].reshape(shape).reshape(-1, shape[-1])
            matrix.pack(plain if matrix is self._store.upright.get(name) else plain.T, slot)
        if slot == 0:
            self._refresh.run_prologue()


def _feed_samples(feed: Array, samples: Samples, order: Array) -> Array:
    """Point the feed at the samples, and return the array of input values."""
    values = feed_inputs(feed, samples.inputs)
    feed[Feed.INPUTS] = values.ctypes.data
    feed[Feed.ORDER] = order.ctypes.data
    feed[Feed.TARGETS] = samples.targets.ctypes.data
    feed[Feed.TARGET_WIDTH] = samples.targets.shape[1]
    feed[Feed.WEIGHTS] = 0 if samples.weights is None else samples.weights.ctypes.data
    feed[Feed.NOT_FINITE], feed[Feed.N_POSITIONS] = 0, len(order)
    return values
