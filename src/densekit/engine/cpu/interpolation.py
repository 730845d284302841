"""A quick numpy.interp. NumPy's search branches, and on unsorted values most guesses are wrong."""

import ctypes
from dataclasses import dataclass

import numpy as np

from densekit.engine.cpu.code import Code
from densekit.engine.cpu.compiler import address_of
from densekit.engine.cpu.target import Simd, current_target
from densekit.engine.cpu.values import DOUBLE, VOID
from densekit.spec.arrays import Array

_TYPE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)
_DEPTH = 9
_SIZE = 2**_DEPTH
_ABREAST = 8  # Searches in turns, so that each runs while the others wait for memory.
_LEAST_VALUES = 1000  # For fewer, NumPy is quicker.


@dataclass(frozen=True)
class _Interpolate:
    """In place. The table holds _SIZE knots, then as many values, then as many slopes."""

    def build(self, simd: Simd) -> Code:
        code = Code(simd, n_pointers=2, n_integers=1, result=VOID)
        (numbers, table), [count] = (p.cast(DOUBLE) for p in code.pointers), code.integers
        for i in code.range(0, count, _ABREAST):
            xs = [
                numbers[i + n].at_least(table[0]).at_most(table[_SIZE - 1]) for n in range(_ABREAST)
            ]
            places = [table] * _ABREAST
            for half in (_SIZE >> level for level in range(1, _DEPTH + 1)):
                # By the sign bit, since LLVM turns a choice that waits for a load into a branch.
                steps = [
                    (x - at[half]).reinterpreted() >> 63 ^ 1
                    for x, at in zip(xs, places, strict=True)
                ]
                places = [at + step * half for at, step in zip(places, steps, strict=True)]
            for n, (x, at) in enumerate(zip(xs, places, strict=True)):
                numbers[i + n] = at[_SIZE] + at[2 * _SIZE] * (x - at[0])
        code.builder.ret_void()
        return code


def interpolated(x: Array, knots: Array, values: Array) -> Array:
    """The knots must rise. The result may differ from NumPy's in the last digit."""
    if len(x) < _LEAST_VALUES or len(knots) > _SIZE:
        return np.asarray(np.interp(x, knots, values))
    table, count = np.zeros((3, _SIZE)), len(knots)
    table[:2, :count], table[0, count:], table[1, count:] = (knots, values), knots[-1], values[-1]
    table[2, : count - 1] = np.diff(values) / np.diff(knots)
    numbers = np.concatenate([x, np.zeros(-len(x) % _ABREAST)])
    run = _TYPE(address_of(_Interpolate(), Simd(current_target(), numbers.dtype)))
    run(numbers.ctypes.data, table.ctypes.data, len(numbers))
    return numbers[: len(x)]
