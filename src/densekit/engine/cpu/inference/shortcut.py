"""A prediction for a few rows as one built-in call, which checks X and makes the result too.

In Python, those two steps take longer than a small network's forward pass.
"""

from dataclasses import dataclass
from enum import IntEnum, auto

import numpy as np

from densekit.engine.cpu.compiler.builtin import DATA_WORD, BuiltinCode, array_data, builtin
from densekit.engine.cpu.compiler.code import Code
from densekit.engine.cpu.compiler.target import Simd
from densekit.engine.cpu.compiler.values import INT32, INT64, POINTER, VOID, Number, Pointer, call
from densekit.engine.cpu.loops import RowLoop, run_rows

# Words of NumPy's PyArrayObject, whose layout is part of its ABI.
_TYPE, _NDIM, _SHAPE, _DTYPE, _FLAGS = (DATA_WORD + i for i in (-1, 1, 2, 5, 6))
_CONTIGUOUS_AND_ALIGNED = 0x101


class _Word(IntEnum):
    BUSY = 0
    BINDING = auto()
    N_INPUTS = auto()
    MOST_ROWS = auto()
    # The rest are Python objects.
    NONE = auto()
    NDARRAY = auto()
    DTYPE = auto()
    EMPTY = auto()
    EMPTY_ARGUMENTS = auto()  # One tuple for each number of rows, from none.


@dataclass(frozen=True)
class _ShortcutRoutine:
    def build(self, simd: Simd) -> Code:
        code = BuiltinCode(simd)
        words, X, builder = code.words, code.argument(0), code.builder

        def give_up_unless(condition: Number) -> None:
            with code.when(condition.equals(0)):
                none = words.follow(_Word.NONE, INT64).ir
                call(builder, "Py_IncRef", VOID, none)
                builder.ret(none)

        give_up_unless(X[_TYPE].equals(words[_Word.NDARRAY]))
        ndim, flags = ((X + word).cast(INT32)[0] for word in (_NDIM, _FLAGS))
        plain = (flags & _CONTIGUOUS_AND_ALIGNED).equals(_CONTIGUOUS_AND_ALIGNED)
        give_up_unless(ndim.equals(2) & plain & X[_DTYPE].equals(words[_Word.DTYPE]))
        n_rows, n_inputs = (X.follow(_SHAPE, INT64)[axis] for axis in (0, 1))
        give_up_unless((n_rows <= words[_Word.MOST_ROWS]) & n_inputs.equals(words[_Word.N_INPUTS]))

        empty = words.follow(_Word.EMPTY, INT64)
        arguments = words.follow(n_rows + _Word.EMPTY_ARGUMENTS, INT64)
        made = call(builder, "PyObject_CallObject", POINTER, empty.ir, arguments.ir)
        out = Pointer(builder, made, INT64, code.lanes)
        with code.when(out.address().equals(0)):
            builder.ret(made)  # With its MemoryError.
        busy = (words + _Word.BUSY).ir
        was_busy = Number(builder, builder.atomic_rmw("xchg", busy, INT64(1), "acquire"))
        with code.when(was_busy.equals(0)):
            binding, arrays = words.follow(_Word.BINDING, INT64), (array_data(X), array_data(out))
            not_finite = run_rows(code, binding, arrays, code.integer(0), n_rows)
            builder.atomic_rmw("xchg", busy, INT64(0), "release")
            with code.when(not_finite.equals(0)):
                builder.ret(made)
        call(builder, "Py_DecRef", VOID, made)
        give_up_unless(code.integer(0))
        builder.unreachable()
        return code


class Shortcut:
    """`run(X)` gives the loop's outputs for up to `most_rows` rows of a plain array of its dtype.

    It gives None for any other X, for a value that is not finite, and while it is in use.
    """

    def __init__(self, simd: Simd, loop: RowLoop, sizes: tuple[int, int], most_rows: int) -> None:
        (n_inputs, n_outputs), dtype = sizes, simd.dtype
        arguments = [((n_rows, n_outputs), dtype) for n_rows in range(most_rows + 1)]
        self._loop, self._objects = loop, [None, np.ndarray, dtype, np.empty, *arguments]
        words = [0, loop.binding.ctypes.data, n_inputs, most_rows, *map(id, self._objects)]
        self.run = builtin(_ShortcutRoutine(), simd, np.array(words, np.int64))
