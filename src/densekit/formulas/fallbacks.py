"""Primitives in terms of other primitives, for back ends whose library lacks them."""

import math
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from densekit.formulas.expression import Value
from densekit.formulas.functions import exp, log, minimum, select


def log1p(x: Value) -> Value:
    """log(1 + x), with what the sum rounds away added back."""
    rounded = 1 + x
    lost = x - (rounded - 1)
    return log(rounded) + select(abs(x) < 0.5, lost / rounded, 0)


def erf(x: Value) -> Value:
    """1 − exp(−x²)·p(u), where u = (|x| − 3) / (|x| + 3) makes the polynomial p converge fast."""
    largest = 6  # Beyond this, erf rounds to 1.

    def scaled_tail(u: float) -> float:
        size = 3 * (1 + u) / (1 - u)
        return math.erfc(size) * math.exp(size * size)

    domain = [-1, (largest - 3) / (largest + 3)]
    series = Chebyshev.interpolate(np.vectorize(scaled_tail), 18, domain).convert(kind=Polynomial)
    size = minimum(abs(x), largest)
    u = (size - 3) / (size + 3)
    total: Any = float(series.coef[-1])
    for coefficient in series.coef[-2::-1]:
        total = total * u + float(coefficient)
    magnitude = 1 - exp(-size * size) * total
    return select(x < 0, -magnitude, magnitude)
