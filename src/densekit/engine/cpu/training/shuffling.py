"""A quick shuffle. With NumPy's, shuffling took a tenth of a small network's training time."""

import ctypes
from dataclasses import dataclass

import numpy as np

from densekit.engine.cpu.compiler.code import Code
from densekit.engine.cpu.compiler.jit import address_of
from densekit.engine.cpu.compiler.target import Simd, current_target
from densekit.engine.cpu.compiler.values import VOID, Number
from densekit.spec.arrays import Array

_TYPE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
_LEAST_ROWS, _MOST_ROWS = 1000, 2**31  # Outside these, NumPy is quicker or needed.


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
        run = _TYPE(address_of(_FisherYates(), Simd(current_target(), np.dtype(np.float32))))
        run(order.ctypes.data, len(order), int(rng.integers(2**63)))
    else:
        rng.shuffle(order)
    return order
