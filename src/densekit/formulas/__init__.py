"""The functions for writing your own activation, loss or equation, once, for every back end."""

from densekit.formulas.expression import Value
from densekit.formulas.functions import (
    cos,
    derivative,
    erf,
    exp,
    floor,
    log,
    log1p,
    maximum,
    minimum,
    select,
    sigmoid,
    sign,
    sin,
    softplus,
    sqrt,
    tanh,
)

__all__ = [
    "Value",
    "cos",
    "derivative",
    "erf",
    "exp",
    "floor",
    "log",
    "log1p",
    "maximum",
    "minimum",
    "select",
    "sigmoid",
    "sign",
    "sin",
    "softplus",
    "sqrt",
    "tanh",
]
