"""Compiled routines as CPython built-in functions, which take NumPy arrays as they are.

A call through ctypes, or asking Python for an array's address, costs more than a small network's
forward pass. Only CPython's stable ABI and the public fields of NumPy's array object are used.
"""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from densekit.engine.cpu.compiler.code import Code
from densekit.engine.cpu.compiler.jit import Routine, address_of
from densekit.engine.cpu.compiler.target import Simd
from densekit.engine.cpu.compiler.values import INT64, POINTER, VOID, Number, Pointer, call
from densekit.spec.arrays import Array

_METH_FASTCALL = 0x80
DATA_WORD = object.__basicsize__ // 8  # An array's `data` field follows the object's header.


def array_data(array: Pointer) -> Pointer:
    return array.follow(DATA_WORD, INT64)


class BuiltinCode(Code):
    """The code of a built-in function. It checks neither the number nor the types of arguments."""

    def __init__(self, simd: Simd) -> None:
        super().__init__(simd, n_pointers=2, n_integers=1, result=POINTER)
        owner, self._arguments = self.pointers
        self.words = array_data(owner)  # The array that the function is bound to.

    def argument(self, position: int) -> Pointer:
        return self._arguments.follow(position, INT64)

    def array_argument(self, position: int) -> Pointer:
        return array_data(self.argument(position))

    def integer_argument(self, position: int) -> Number:
        argument = self.argument(position)
        return Number(self.builder, call(self.builder, "PyLong_AsLongLong", INT64, argument.ir))

    @contextmanager
    def releasing_the_gil(self) -> Iterator[None]:
        state = call(self.builder, "PyEval_SaveThread", POINTER)
        yield
        call(self.builder, "PyEval_RestoreThread", VOID, state)

    def return_integer(self, value: Number) -> None:
        self.builder.ret(call(self.builder, "PyLong_FromLongLong", POINTER, value.ir))


class _PyMethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


_new_function = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))


@cache
def _definition(address: int) -> int:
    """A function points to its definition until it is freed, so this one never is."""
    definition = _PyMethodDef(b"compiled", address, _METH_FASTCALL, None)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(definition))
    return ctypes.addressof(definition)


def builtin(routine: Routine, simd: Simd, words: Array) -> Callable[..., Any]:
    """Return a routine that builds a BuiltinCode as a function, bound to `words`."""
    function: Callable[..., Any] = _new_function(
        _definition(address_of(routine, simd)), words, None
    )
    return function


@dataclass(frozen=True)
class _AddressRoutine:
    def build(self, simd: Simd) -> Code:
        code = BuiltinCode(simd)
        code.return_integer(code.array_argument(0).address())
        return code


@cache
def address_reader(simd: Simd) -> Callable[[Array], int]:
    """Return a function that gives `array.ctypes.data`, many times as fast."""
    return builtin(_AddressRoutine(), simd, np.zeros(1))
