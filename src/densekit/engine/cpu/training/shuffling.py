"""Quick shuffles. With NumPy's, shuffling took a tenth of a small network's training time."""

import ctypes
from dataclasses import dataclass

import numpy as np

from densekit.engine.cpu.compiler.code import Code
from densekit.engine.cpu.compiler.jit import Routine, address_of
from densekit.engine.cpu.compiler.target import Simd, current_target
from densekit.engine.cpu.compiler.values import BIT, INT32, INT64, VOID, Number
from densekit.spec.arrays import Array

_TYPE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
_DRAWING_TYPE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)
_LEAST_ROWS, _MOST_ROWS = 1000, 2**31  # Outside these, NumPy is quicker or needed.
_LEAST_DRAWS = 4000  # Fewer do not repay a call for them.


def _split_mix(state: Number) -> Number:
    """SplitMix64's output function."""
    state = (state ^ (state >> 30)) * 0xBF58476D1CE4E5B9
    state = (state ^ (state >> 27)) * 0x94D049BB133111EB
    return state ^ (state >> 31)


@dataclass(frozen=True)
class _FisherYates:
    def build(self, simd: Simd) -> Code:
        code = Code(simd, n_pointers=1, n_integers=2, result=VOID)
        [rows], (count, seed) = code.pointers, code.integers
        for i in code.range(1, count):
            bits = _split_mix(seed + i * 0x9E3779B97F4A7C15)
            # The top half of bits · (i + 1), which is uniform on 0…i.
            j = ((bits >> 32) * (i + 1) + ((bits & 0xFFFFFFFF) * (i + 1) >> 32)) >> 32
            rows[i], rows[j] = rows[j], rows[i]
        code.builder.ret_void()
        return code


def shuffled(rows: Array, rng: np.random.Generator) -> Array:
    """Return row numbers in a random order."""
    order = np.array(rows, np.int64)
    if _LEAST_ROWS <= len(order) < _MOST_ROWS:
        run = _TYPE(_compiled(_FisherYates()))
        run(order.ctypes.data, len(order), int(rng.integers(2**63)))
    else:
        rng.shuffle(order)
    return order


@dataclass(frozen=True)
class _FromDraws:
    """Shuffles from place `last` down, with that many draws, and returns the place it reaches.

    As in NumPy, a draw is masked to the place's bits, and passed over if it is still too large.
    """

    def build(self, simd: Simd) -> Code:
        code = Code(simd, n_pointers=2, n_integers=1, result=INT64)
        (rows, draws), last = code.pointers, code.variable(code.integers[0])
        for number in code.range(0, last.value):
            i = last.value
            mask = code.integer(-1) >> Number(code.builder, code.builder.ctlz(i.ir, BIT(1)))
            draw = draws.cast(INT32)[number].to(INT64) & mask
            j = draw.at_most(i)
            rows[i], rows[j] = rows[j], rows[i]
            last.value = i - ((draw - i - 1) >> 63)  # A branch here would often be mispredicted.
        code.builder.ret(last.value.ir)
        return code


def permutation(rows: Array, rng: np.random.RandomState) -> Array:
    """Return `rng.permutation(rows)`, and leave `rng` as that would, in about half the time."""
    order, last = np.array(rows, np.int64), len(rows) - 1
    while _LEAST_DRAWS <= last < _MOST_ROWS:
        run = _DRAWING_TYPE(_compiled(_FromDraws()))
        draws = rng.randint(2**32, size=last, dtype=np.uint32)  # Each place takes one at least.
        last = run(order.ctypes.data, draws.ctypes.data, last)
    rng.shuffle(order[: last + 1])
    return order


def _compiled(routine: Routine) -> int:
    return address_of(routine, Simd(current_target(), np.dtype(np.float32)))
