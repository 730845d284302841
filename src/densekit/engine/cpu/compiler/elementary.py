"""The primitives of formulas as vector code. LLVM has no vector exp, log, tanh, sin or erf.

In units of the type's epsilon, exp, log, log1p and tanh are within 4 of the true value relatively,
and sin, cos and erf within 8 absolutely. exp flushes subnormal results to zero and overflows half
a binade early. sin and cos keep their bound up to |x| = 1,000 in float32 and 10⁷ in float64, and
stay within [−1, 1] beyond.
"""

import math
import operator
from collections.abc import Callable, Sequence
from fractions import Fraction

import numpy as np

from densekit.engine.cpu.compiler.target import CpuTarget
from densekit.engine.cpu.compiler.values import DOUBLE, INT32, Number

_PI = Fraction("3.14159265358979323846264338327950288419716939937510582097494")
_LN2 = Fraction("0.69314718055994530941723212145817656807550013436025525412068")

_DIRECT: dict[str, Callable[..., Number]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negate": operator.neg,
    "less": operator.lt,
    "select": Number.choose,
    "minimum": Number.at_most,
    "maximum": Number.at_least,
    "abs": lambda x: x.intrinsic("fabs"),
    "sqrt": lambda x: x.intrinsic("sqrt"),
}


def _polynomial(x: Number, coefficients: Sequence[float]) -> Number:
    """Horner's rule; the constant term comes first."""
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result.multiply_add(x, coefficient)
    return result


class VectorBackend:
    def __init__(self, example: Number, target: CpuTarget) -> None:
        self.target = target
        self.double = example.element == DOUBLE
        self.mantissa, self.bias = (52, 1023) if self.double else (23, 127)
        # Adding this rounds to a whole number, which is then in the low bits.
        self.rounder: float = 1.5 * 2**self.mantissa

    def apply(self, operation: str, *operands: Number) -> Number:
        emit: Callable[..., Number] = _DIRECT.get(operation) or getattr(self, operation)
        return emit(*operands)

    def floor(self, x: Number) -> Number:
        if self.target.has_fma:
            return x.intrinsic("floor")
        # Older processors have no such instruction, and LLVM would call the C library.
        big = x.like(2.0**self.mantissa).intrinsic("copysign", x)
        nearest = (x.intrinsic("fabs") < 2.0**self.mantissa).choose(x + big - big, x)
        return (nearest > x).choose(nearest - 1, nearest)

    def _remainder(self, x: Number, count: Number, period: Fraction, n_parts: int) -> Number:
        """Return x − count · period, with the period in parts whose products are exact."""
        bits = self.mantissa if self.target.has_fma else self.mantissa // 2 - 1
        for remaining in reversed(range(n_parts)):
            unit = Fraction(2) ** (math.frexp(period)[1] - (bits if remaining else 53))
            part = round(period / unit) * unit
            x = count.multiply_add(-float(part), x)
            period -= part
        return x

    def _exp_parts(self, x: Number) -> tuple[Number, Number]:
        """Return (2ⁿ, eʳ − 1), where x = n ln 2 + r."""
        shifted = x.multiply_add(1 / math.log(2), self.rounder + self.bias)
        r = self._remainder(x, shifted - (self.rounder + self.bias), _LN2, 2)
        series = [1 / math.factorial(k) for k in range(1, 14 if self.double else 8)]
        power = (shifted.reinterpreted() << self.mantissa).reinterpreted()
        return power, r * _polynomial(r, series)

    def exp(self, x: Number) -> Number:
        # At the two limits, the bits of 2ⁿ are those of zero and of infinity.
        low, high = -self.bias * math.log(2), (self.bias + 1) * math.log(2)
        power, rest = self._exp_parts(x.at_least(low).at_most(high))
        return power * (rest + 1)

    def tanh(self, x: Number) -> Number:
        power, rest = self._exp_parts((x + x).at_least(-40).at_most(40))
        grown = power.multiply_add(rest, power - 1)  # e²ˣ − 1, accurate near zero too.
        return grown / (grown + 2)

    def log(self, x: Number) -> Number:
        subnormal = x < 2.0 ** (1 - self.bias)
        bits = subnormal.choose(x * 2.0**self.mantissa, x).reinterpreted()
        # Split x into 2ⁿ·m with m in [√½, √2).
        one, root = x.like(1).reinterpreted(), x.like(math.sqrt(0.5)).reinterpreted()
        bits = bits + (one - root)
        m = ((bits & (2**self.mantissa - 1)) + root).reinterpreted()
        n = (bits >> self.mantissa).to(INT32).to(x.element)
        n = n - subnormal.choose(x.like(self.bias + self.mantissa), self.bias)
        s = (m - 1) / (m + 1)
        series = [2 / (2 * k + 1) for k in range(11 if self.double else 5)]
        result = n.multiply_add(math.log(2), s * _polynomial(s * s, series))
        special = x.equals(0).choose(-math.inf, (x < 0).choose(math.nan, x))
        return ((x > 0) & (x < math.inf)).choose(result, special)

    def log1p(self, x: Number) -> Number:
        whole = x + 1
        lost = (x - (whole - 1)) / whole
        return self.log(whole) + ((whole > 0) & (whole < math.inf)).choose(lost, 0)

    def _sine(self, x: Number, half_turns: float) -> Number:
        """Return sin(x + half_turns · π)."""
        shifted = x.multiply_add(1 / math.pi, half_turns) + self.rounder
        count = shifted - self.rounder - half_turns
        r = self._remainder(x, count, _PI, 2 if self.target.has_fma else 3)
        r = r.at_least(-1.6).at_most(1.6)
        series = [(-1) ** k / math.factorial(2 * k + 1) for k in range(11 if self.double else 6)]
        odd = shifted.reinterpreted() << (63 if self.double else 31)
        return ((r * _polynomial(r * r, series)).reinterpreted() ^ odd).reinterpreted()

    def sin(self, x: Number) -> Number:
        return self._sine(x, 0)

    def cos(self, x: Number) -> Number:
        return self._sine(x, 0.5)

    def erf(self, x: Number) -> Number:
        # erfc(a)·exp(a²) is nearly a polynomial of t, which maps a in [0, 6] to [−1, 1].
        def scaled_tail(t: float) -> float:
            a = 6 * (1 + t) / (4 - 2 * t) if t < 1 else 6.0
            return math.erfc(a) * math.exp(a * a)

        nodes = np.polynomial.chebyshev.chebpts1(200)
        tails = [scaled_tail(t) for t in nodes]
        fitted = np.polynomial.chebyshev.chebfit(nodes, tails, 19 if self.double else 9)
        series = np.polynomial.chebyshev.cheb2poly(fitted).tolist()
        a = x.intrinsic("fabs").at_most(6)
        tail = self.exp(-(x * x)) * _polynomial((2 * a - 3) / (a + 3), series)
        return (1 - tail).intrinsic("copysign", x)
