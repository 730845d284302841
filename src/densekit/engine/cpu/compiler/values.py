"""LLVM values with Python's operators, so that kernels read as arithmetic."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from typing import Any

from llvmlite import ir

BIT, BYTE, INT16, INT32, INT64 = map(ir.IntType, (1, 8, 16, 32, 64))
FLOAT, DOUBLE, POINTER, VOID = ir.FloatType(), ir.DoubleType(), ir.PointerType(), ir.VoidType()


class _Bfloat(ir.Type):  # type: ignore[misc]
    """LLVM has this type, but llvmlite does not."""

    def _to_string(self) -> str:
        return "bfloat"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Bfloat)

    def __hash__(self) -> int:
        return hash(_Bfloat)


BFLOAT = _Bfloat()


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    """Call an LLVM intrinsic, declaring it on first use."""
    function = builder.module.globals.get(name) or ir.Function(
        builder.module, ir.FunctionType(result, [argument.type for argument in arguments]), name
    )
    return builder.call(function, arguments)


def _suffix(kind: Any) -> str:
    if isinstance(kind, ir.VectorType):
        return f"v{kind.count}{kind.element.intrinsic_name}"
    return str(kind.intrinsic_name)


def _lanes_constant(positions: Sequence[int]) -> Any:
    return ir.Constant(ir.VectorType(INT32, len(positions)), list(positions))


class Number:
    """An integer, a real or a vector of either. Scalars and Python numbers broadcast."""

    def __init__(self, builder: Any, ir_value: Any) -> None:
        self.builder = builder
        self.ir = ir_value
        self.lanes: int = getattr(ir_value.type, "count", 0)
        self.element = ir_value.type.element if self.lanes else ir_value.type
        self.is_integer = isinstance(self.element, ir.IntType)

    def _new(self, ir_value: Any) -> Number:
        return Number(self.builder, ir_value)

    def _shaped(self, element: Any) -> Any:
        return ir.VectorType(element, self.lanes) if self.lanes else element

    def like(self, other: Operand) -> Number:
        """Return `other` with as many lanes as this, and this type if it is a Python number."""
        if not isinstance(other, Number):
            constant = self.element(int(other) if self.is_integer else float(other))
            lanes = [constant] * self.lanes
            return self._new(ir.Constant(self.ir.type, lanes) if lanes else constant)
        return other.spread(self.lanes) if self.lanes and not other.lanes else other

    def _pair(self, other: Operand) -> tuple[Number, Number]:
        right = self.like(other)
        return right.like(self), right

    def _binary(self, other: Operand, integer: str, real: str = "") -> Number:
        left, right = self._pair(other)
        if self.is_integer:
            return self._new(getattr(self.builder, integer)(left.ir, right.ir))
        # Contraction alone: the other fast-math flags would remove checks for NaN.
        return self._new(getattr(self.builder, real)(left.ir, right.ir, flags=["contract"]))

    def __add__(self, other: Operand) -> Number:
        return self._binary(other, "add", "fadd")

    def __sub__(self, other: Operand) -> Number:
        return self._binary(other, "sub", "fsub")

    def __rsub__(self, other: float) -> Number:
        return self.like(other) - self

    def __mul__(self, other: Operand) -> Number:
        return self._binary(other, "mul", "fmul")

    __radd__, __rmul__ = __add__, __mul__

    def __truediv__(self, other: Operand) -> Number:
        return self._binary(other, "", "fdiv")

    def __rtruediv__(self, other: float) -> Number:
        return self.like(other) / self

    def __floordiv__(self, other: Operand) -> Number:
        """Like %, this is for integers that are not negative."""
        return self._binary(other, "udiv")

    def __mod__(self, other: Operand) -> Number:
        return self._binary(other, "urem")

    def __and__(self, other: Operand) -> Number:
        return self._binary(other, "and_")

    def __or__(self, other: Operand) -> Number:
        return self._binary(other, "or_")

    def __xor__(self, other: Operand) -> Number:
        return self._binary(other, "xor")

    def __lshift__(self, other: Operand) -> Number:
        return self._binary(other, "shl")

    def __rshift__(self, other: Operand) -> Number:
        return self._binary(other, "lshr")

    def __neg__(self) -> Number:
        negate = self.builder.neg if self.is_integer else self.builder.fneg
        return self._new(negate(self.ir))

    def _compare(self, sign: str, other: Operand) -> Number:
        left, right = self._pair(other)
        compare = self.builder.icmp_signed if self.is_integer else self.builder.fcmp_ordered
        return self._new(compare(sign, left.ir, right.ir))

    def __lt__(self, other: Operand) -> Number:
        return self._compare("<", other)

    def __le__(self, other: Operand) -> Number:
        return self._compare("<=", other)

    def __gt__(self, other: Operand) -> Number:
        return self._compare(">", other)

    def equals(self, other: Operand) -> Number:
        return self._compare("==", other)

    def is_not_zero(self) -> Number:
        """NaN is not zero."""
        compare = self.builder.icmp_signed if self.is_integer else self.builder.fcmp_unordered
        return self._new(compare("!=", self.ir, self.like(0).ir))

    def packed(self) -> Number:
        """Return a vector of conditions as the low bits of an integer."""
        bits = self.builder.bitcast(self.ir, ir.IntType(self.lanes))
        return self._new(self.builder.zext(bits, INT64))

    def lowest_bit(self) -> Number:
        """Return the position of the lowest set bit, of which there must be one."""
        return self._new(self.builder.cttz(self.ir, BIT(1)))

    def choose(self, if_true: Operand, if_false: Operand) -> Number:
        """Select by this condition. At least one choice must be a Number."""
        typed = if_true if isinstance(if_true, Number) else if_false
        assert isinstance(typed, Number)
        first, second = self.like(typed.like(if_true))._pair(typed.like(if_false))
        return self._new(self.builder.select(self.ir, first.ir, second.ir))

    def at_most(self, limit: Operand) -> Number:
        """NaN stays NaN, as in `at_least`."""
        return (self > limit).choose(limit, self)

    def at_least(self, limit: Operand) -> Number:
        return (self < limit).choose(limit, self)

    def intrinsic(self, name: str, *others: Operand) -> Number:
        arguments = [self.ir, *(self.like(other).ir for other in others)]
        kind = self.ir.type
        return self._new(call(self.builder, f"llvm.{name}.{_suffix(kind)}", kind, *arguments))

    def multiply_add(self, factor: Operand, term: Operand) -> Number:
        return self.intrinsic("fmuladd", factor, term)

    def to(self, element: Any) -> Number:
        """Convert the value to another type of number."""
        if element == self.element:
            return self
        if self.is_integer and isinstance(element, ir.IntType):
            convert = "trunc" if element.width < self.element.width else "sext"
        elif self.is_integer or isinstance(element, ir.IntType):
            convert = "sitofp" if self.is_integer else "fptosi"
        else:
            convert = "fpext" if element == DOUBLE else "fptrunc"
        return self._new(getattr(self.builder, convert)(self.ir, self._shaped(element)))

    def reinterpreted(self) -> Number:
        """See a real's bits as an integer, or the reverse."""
        other = {FLOAT: INT32, DOUBLE: INT64, INT32: FLOAT, INT64: DOUBLE}[self.element]
        return self._new(self.builder.bitcast(self.ir, self._shaped(other)))

    def spread(self, lanes: int) -> Number:
        single = Number.joined([self])
        return single.shuffled(single, [0] * lanes)

    @staticmethod
    def joined(scalars: Sequence[Number]) -> Number:
        first = scalars[0]
        vector = ir.Constant(ir.VectorType(first.element, len(scalars)), ir.Undefined)
        for lane, scalar in enumerate(scalars):
            vector = first.builder.insert_element(vector, scalar.ir, INT32(lane))
        return first._new(vector)

    def compressed(self, kept: Number) -> Number:
        """Move the lanes where `kept` is true to the front. Only AVX-512 does so quickly."""
        return self.intrinsic("experimental.vector.compress", kept, 0)

    def split(self, lanes: int) -> list[Number]:
        return [self.shuffled(self, range(i, i + lanes)) for i in range(0, self.lanes, lanes)]

    def lane(self, position: int) -> Number:
        return self._new(self.builder.extract_element(self.ir, INT32(position)))

    def shuffled(self, other: Number, positions: Sequence[int]) -> Number:
        """Pick lanes from this vector followed by `other`."""
        return self._new(self.builder.shuffle_vector(self.ir, other.ir, _lanes_constant(positions)))

    def counting(self, lanes: int) -> Number:
        """Return the 32-bit vector (n, n + 1, …) for this integer n."""
        return self._new(_lanes_constant(range(lanes))) + self.to(INT32)

    def first_lanes(self, lanes: int) -> Number:
        """Return the mask that is true in the first n lanes, for this integer n."""
        return self.like(0).counting(lanes) < self.to(INT32)

    def total(self) -> Number:
        """Add the lanes, by halves."""
        vector = self
        while (half := vector.lanes // 2) > 0:
            low, high = vector.split(half)
            vector = low + high
        return vector.lane(0)


Operand = Number | float


def transposed(vectors: Sequence[Number]) -> list[Number]:
    """Transpose a square of vectors, by swapping the off-diagonal blocks at each scale."""
    lanes, size, rows = len(vectors), 1, list(vectors)
    while size < lanes:
        upper = [j - size + lanes if j & size else j for j in range(lanes)]
        lower = [j + lanes if j & size else j + size for j in range(lanes)]
        rows = [
            rows[i & ~size].shuffled(rows[i | size], lower if i & size else upper)
            for i in range(lanes)
        ]
        size *= 2
    return rows


class Pointer:
    """The address of numbers of one type. Vectors need no alignment."""

    def __init__(self, builder: Any, ir_value: Any, element: Any, lanes: int) -> None:
        self.builder = builder
        self.ir = ir_value
        self.element = element
        self.lanes = lanes

    def __add__(self, offset: Number | int) -> Pointer:
        index = offset.ir if isinstance(offset, Number) else INT64(offset)
        moved = copy(self)
        moved.ir = self.builder.gep(self.ir, [index], source_etype=self.element)
        return moved

    def __getitem__(self, offset: Number | int) -> Number:
        return Number(self.builder, self.builder.load((self + offset).ir, typ=self.element))

    def __setitem__(self, offset: Number | int, value: Number) -> None:
        (self + offset).store(value)

    def cast(self, element: Any, lanes: int = 0) -> Pointer:
        return Pointer(self.builder, self.ir, element, lanes or self.lanes)

    def follow(self, offset: Number | int, element: Any) -> Pointer:
        """Load an address."""
        return Pointer(self.builder, self.cast(POINTER)[offset].ir, element, self.lanes)

    def address(self) -> Number:
        return Number(self.builder, self.builder.ptrtoint(self.ir, INT64))

    def is_set(self) -> Number:
        return self.address() > 0

    def load(self, mask: Number | None = None) -> Number:
        """Load a vector. Lanes outside the mask are zero, and their memory is not touched."""
        kind = ir.VectorType(self.element, self.lanes)
        if mask is None:
            return Number(self.builder, self.builder.load(self.ir, align=1, typ=kind))
        arguments = self.ir, INT32(1), mask.ir, ir.Constant(kind, None)
        name = f"llvm.masked.load.{_suffix(kind)}.p0"
        return Number(self.builder, call(self.builder, name, kind, *arguments))

    def not_zero(self, lanes: int) -> Number:
        """Return which of the next `lanes` numbers are not zero."""
        return self.cast(self.element, lanes).load().is_not_zero()

    def store(self, value: Number, mask: Number | None = None) -> None:
        if mask is None:
            self.builder.store(value.ir, self.ir, align=1)
        else:
            name = f"llvm.masked.store.{_suffix(value.ir.type)}.p0"
            call(self.builder, name, VOID, value.ir, self.ir, INT32(1), mask.ir)

    def add(self, values: Number) -> None:
        """Add a vector to the one that is stored here."""
        self.store(self.load() + values)

    def prefetch(self, level: int = 1) -> None:
        """Ask for the line in the cache of this level. Any address is safe."""
        call(self.builder, "llvm.prefetch.p0", VOID, self.ir, INT32(0), INT32(4 - level), INT32(1))
