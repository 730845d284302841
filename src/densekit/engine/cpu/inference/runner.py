"""Runs fitted networks on rows: predictions, Jacobians and Hessians."""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from enum import Enum, auto
from typing import Any

import numpy as np

from densekit.engine.cpu.choices import LEAST_SAMPLED_ROWS, InputKind, block_rows, kind_of
from densekit.engine.cpu.compiler.target import Simd, current_target
from densekit.engine.cpu.inference.shortcut import Shortcut
from densekit.engine.cpu.kernel import IoBinding, KernelCall, bind_inputs
from densekit.engine.cpu.kernels.copies import Scatter
from densekit.engine.cpu.kernels.outputs import ApplyLink, SeedJacobian
from densekit.engine.cpu.loops import RowLoop
from densekit.engine.cpu.memory import Matrix
from densekit.engine.cpu.passes import Buffers, NetworkPass
from densekit.engine.cpu.tangents import hessian_calls
from densekit.engine.cpu.weights import PackedParameters
from densekit.engine.samples import Inputs, SparseRows, as_inputs, require_finite
from densekit.engine.threads import share_blocks, useful_threads
from densekit.errors import InputError
from densekit.formulas.losses import IDENTITY_LINK
from densekit.spec.arrays import Array
from densekit.spec.operations import operations_of
from densekit.spec.record import Member
from densekit.validation import working_type

_HESSIAN_ROWS = 48  # Fewer than usual, since each keeps a tangent for every input.
_FEW_ROWS = 4  # Up to here, packing the weights costs more than it saves.
_WORK_PER_CALL = 4e8  # Multiply-adds in about 10 ms.
_WORK_PER_THREAD = 1e7


class _Purpose(Enum):
    """What a plan is for, if not for many rows of some InputKind."""

    FEW_ROWS = auto()
    JACOBIAN = auto()
    HESSIAN = auto()


class Runner:
    """Computes Σ weight · link(network(X)) over members, in `dtype`. It is safe across threads.

    It reads the members' own C-contiguous arrays on every call, so it sees changes made in place.
    `frozen` promises that there will be none, which saves packing them again.
    """

    def __init__(
        self, members: Sequence[Member], dtype: np.dtype[Any], *, frozen: bool = False
    ) -> None:
        self.dtype = dtype
        self._members, self._frozen = members, frozen
        architecture = members[0].network.architecture
        self.n_inputs, self.n_outputs = architecture.n_inputs, architecture.n_outputs
        for network in (member.network for member in members):
            own = network.architecture
            agrees = (own.n_inputs, own.n_outputs) == (self.n_inputs, self.n_outputs)
            if not (agrees and all(v.flags.c_contiguous for v in network.parameters.values())):
                raise ValueError("Members must agree on inputs and outputs, and be contiguous.")
        self._work_per_row = 50 + sum(m.network.architecture.n_parameters for m in members)
        self._simd = Simd(current_target(), dtype)
        self._block_rows = block_rows(self._simd)
        self._idle: dict[_Purpose | InputKind, list[RowLoop]] = {
            purpose: [] for purpose in (*_Purpose, *InputKind)
        }
        self._idle_for_few = self._idle[_Purpose.FEW_ROWS]
        self._idle_for_dense = self._idle[InputKind.IN_PLACE]
        self._run_shortcut: Callable[[Any], Array | None] = lambda X: None  # Until one is made.
        self._shortcuts: list[Shortcut] = []  # Two threads may each make one, and both must last.
        # A small job has too few rows to look for zeros in, and too little work to share.
        unshared = int(2 * _WORK_PER_THREAD / self._work_per_row)
        self._most_small_rows = max(_FEW_ROWS, min(unshared, LEAST_SAMPLED_ROWS - 1))

    def __call__(self, X: Any, n_jobs: int | None = None) -> Array:
        """X is a 2-D array or a sparse matrix. A value that is not finite is an error."""
        out = self._run_shortcut(X)
        if out is not None:
            return out
        if type(X) is np.ndarray and X.dtype is self.dtype and X.ndim == 2 and X.flags.carray:
            n_rows, n_inputs = X.shape
            if n_rows <= self._most_small_rows and n_inputs == self.n_inputs:
                return self._run_small(X)
        inputs = self._checked(X)
        n_rows = inputs.shape[0]
        if n_rows <= _FEW_ROWS and not isinstance(inputs, SparseRows):
            require_finite(inputs, "X", self.dtype)
            return self(np.array(inputs, self.dtype.type, order="C").view(self.dtype))
        out = np.empty((n_rows, self.n_outputs), self.dtype)
        kind = kind_of(inputs)
        if kind is InputKind.DENSE and np.asarray(inputs).dtype == self.dtype:
            kind = InputKind.IN_PLACE
        return self._run(kind, inputs, out, n_jobs)

    def jacobian(self, X: Any, n_jobs: int | None = None) -> Array:
        """Return (rows, outputs, inputs) for one member with no front, before its link."""
        return self._derivatives(_Purpose.JACOBIAN, X, n_jobs, self.n_inputs)

    def hessian(self, X: Any, n_jobs: int | None = None) -> Array:
        """Return (rows, outputs, inputs, inputs) for one member of plain dense layers, likewise."""
        return self._derivatives(_Purpose.HESSIAN, X, n_jobs, self.n_inputs, self.n_inputs)

    def _derivatives(self, purpose: _Purpose, X: Any, n_jobs: int | None, *axes: int) -> Array:
        inputs, name = self._checked(X), purpose.name.lower()
        if isinstance(inputs, SparseRows):
            raise InputError(f"{name} takes dense rows, as its result is dense. Pass X.toarray().")
        out = np.empty((len(inputs), self.n_outputs, *axes), self.dtype)
        return self._run(purpose, inputs, out, n_jobs)

    def _run_small(self, X: Array) -> Array:
        """A small job is a matter of microseconds, so it takes no locks and shares no work."""
        n_rows = len(X)
        few = n_rows <= _FEW_ROWS
        idle = self._idle_for_few if few else self._idle_for_dense
        try:
            loop = idle.pop()
        except IndexError:
            loop = self._plan(_Purpose.FEW_ROWS if few else InputKind.IN_PLACE)
        out = np.empty((n_rows, self.n_outputs), self.dtype)
        not_finite = loop.run(X, out, 0, n_rows)
        if few and not self._shortcuts:
            shortcut = Shortcut(self._simd, loop, (self.n_inputs, self.n_outputs), _FEW_ROWS)
            self._shortcuts.append(shortcut)
            self._run_shortcut = shortcut.run
        else:
            idle.append(loop)
        if not_finite:
            require_finite(X, "X", self.dtype)
        return out

    def _checked(self, X: Any) -> Inputs:
        if len(X.shape) != 2 or X.shape[1] != self.n_inputs:
            raise InputError(
                f"X has shape {X.shape}, but the network takes {self.n_inputs} inputs. "
                f"Pass an array of shape (rows, {self.n_inputs})."
            )
        return as_inputs(X, self.dtype)

    def _run(
        self, purpose: _Purpose | InputKind, inputs: Inputs, out: Array, n_jobs: int | None
    ) -> Array:
        n_rows, per_row = len(out), self._work_per_row * math.prod(out.shape[1:-1])
        n_threads = useful_threads(n_jobs, n_rows * per_row / _WORK_PER_THREAD)
        size = min(_WORK_PER_CALL / per_row, n_rows / (4 * n_threads) if n_threads > 1 else n_rows)
        size = -(-max(int(size), 1) // self._block_rows) * self._block_rows
        doubtful = threading.Event()

        def work(starts: Iterator[int]) -> None:
            try:
                loop = self._idle[purpose].pop()
            except IndexError:
                loop = self._plan(purpose)
            values = bind_inputs(loop.binding, inputs)
            for start in starts:
                if loop.run(values, out, start, min(start + size, n_rows)):
                    doubtful.set()
                loop.use_prologue(False)
            loop.use_prologue(not self._frozen)
            loop.binding[IoBinding.INPUT_BYTES] = self.dtype.itemsize  # As small jobs expect.
            self._idle[purpose].append(loop)

        share_blocks(range(0, n_rows, size), work, n_threads)
        if doubtful.is_set():
            require_finite(inputs, "X", self.dtype)
        return out

    def _plan(self, purpose: _Purpose | InputKind) -> RowLoop:
        simd = self._simd
        n_rows = _FEW_ROWS if purpose is _Purpose.FEW_ROWS else self._block_rows
        kind = purpose if isinstance(purpose, InputKind) else InputKind.DENSE
        tangents = purpose is _Purpose.HESSIAN
        if tangents:  # Each starts as one input's unit vector.
            kind, n_rows = InputKind.MANY_ZEROS, _HESSIAN_ROWS
        buffers = Buffers(simd, n_rows)
        slopes = tangents or purpose is _Purpose.JACOBIAN
        # Unpacked weights are summed in another order. Frozen ones are packed only once, so a few
        # rows can use them too, and get the bits that they would in a batch.
        is_unpacked = purpose is _Purpose.FEW_ROWS and not self._frozen
        prologue: list[KernelCall] = []
        calls: list[KernelCall] = []
        for number, member in enumerate(self._members):
            network = member.network
            operations = operations_of(network.architecture, tangents=tangents)
            packed = PackedParameters(network.architecture, simd, 1)
            direct = {}
            for depth, (product, _) in enumerate(operations.layers):
                if is_unpacked or (purpose is InputKind.SPARSE and depth == 0):
                    weights = network.parameters[product.weights]
                    direct[product.weights] = Matrix.unpadded(simd, weights)
                else:
                    packed.add_weights(product)
            forward = NetworkPass(
                operations, packed, buffers, slopes, kind, direct, repeated=slopes
            )
            calls += forward.calls
            if slopes:
                calls += hessian_calls(forward) if tangents else self._slopes(forward)
            else:
                calls += self._linked(forward, number)
            prologue += packed.packing_calls(network.parameters)
            prologue += packed.deriving_calls(forward.copies)
        loop = RowLoop(simd, prologue, calls, n_rows)
        loop.binding[IoBinding.INPUT_BYTES] = self.dtype.itemsize
        if self._frozen:
            loop.run_prologue()
            loop.use_prologue(False)
        return loop

    def _linked(self, forward: NetworkPass, number: int) -> Iterator[KernelCall]:
        member, outputs = self._members[number], forward.stages[-1].result
        if member.link != IDENTITY_LINK:
            yield ApplyLink(member.link.formula, member.link.normalised)(outputs=outputs)
        factor = np.full(1, member.weight, self.dtype)
        yield Scatter(number > 0)(source=outputs, stride=self.n_outputs, offset=0, factor=factor)

    def _slopes(self, forward: NetworkPass) -> Iterator[KernelCall]:
        """Carry back the gradient of each output in turn, and write it out."""
        gradient, one = forward.buffers.get("input gradient", self.n_inputs), np.ones(1, self.dtype)
        backward, stride = forward.backward(gradient), self.n_outputs * self.n_inputs
        for i in range(self.n_outputs):
            yield SeedJacobian()(deltas=forward.stages[-1].deltas, chosen=i)
            yield from backward
            yield Scatter()(source=gradient, stride=stride, offset=i * self.n_inputs, factor=one)


class Runners(dict[np.dtype[Any], Runner]):
    """One member's runners by the dtype of X, each made when it is first looked up.

    They work in the wider of X's type and the network's or, if `own_type`, in the network's.
    """

    def __init__(self, member: Member, *, own_type: bool = False) -> None:
        self.member, self._own_type = member, own_type

    def __missing__(self, dtype: np.dtype[Any]) -> Runner:
        own = self.member.network.dtype
        self[dtype] = Runner([self.member], working_type(own, own if self._own_type else dtype))
        return self[dtype]
