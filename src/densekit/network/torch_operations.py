"""PyTorch's operations on single values, under the names that they have in its dispatcher.

Every spelling reaches the same one: `nn.ReLU`, `F.relu`, `x.relu()` and `relu_` are all "relu".
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from densekit import formulas
from densekit.formulas import Value, select, softplus, tanh
from densekit.formulas.activations import Elu, Gelu, LeakyRelu, Relu, Silu

_LINEAR_ABOVE = 20  # From here on, the softplus is its argument to within 2e-9.


def _clamp(z: Value, low: Any = None, high: Any = None) -> Value:
    z = z if low is None or low == -math.inf else select(z < low, low, z)
    return z if high is None or high == math.inf else select(z > high, high, z)


def _elu(z: Value, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Value:
    if alpha == scale == input_scale == 1:
        return Elu().value(z)
    return scale * select(z < 0, alpha * Elu().value(z * input_scale), z)


def _gelu(z: Value, approximate: str = "none") -> Value:
    if approximate == "none":
        return Gelu().value(z)
    return 0.5 * z * (1 + tanh(math.sqrt(2 / math.pi) * (z + 0.044715 * z**3)))


def _softplus(z: Value, beta: float = 1, threshold: float = _LINEAR_ABOVE) -> Value:
    smooth = softplus(z) if beta == 1 else softplus(z * beta) / beta
    return smooth if threshold >= _LINEAR_ABOVE else select(z * beta > threshold, z, smooth)


def _leaky(z: Value, slope: float = LeakyRelu.leak) -> Value:
    return select(z < 0, slope * z, z)


def _flag(compare: Callable[..., Value]) -> Callable[..., Value]:
    """A tensor of booleans can be multiplied by, so it is followed as ones and zeros."""
    return lambda x, y: select(compare(x, y), 1, 0)


# Each takes the operation's arguments, with PyTorch's defaults. These work on signals,
ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": lambda x, y, alpha=1: x + (y if alpha == 1 else y * alpha),
    "sub": lambda x, y, alpha=1: x + y * -alpha,
    "rsub": lambda x, y, alpha=1: y + x * -alpha,
    "neg": lambda x: x * -1,
    "mul": operator.mul,
    "div": lambda x, y: x * (1 / y),
    "reciprocal": lambda x: 1 / x,
}
# and these on the values of a formula.
ELEMENTWISE: dict[str, Callable[..., Value]] = {
    **{name: getattr(formulas, name) for name in formulas.__all__ if name.islower()},
    **{name: _flag(getattr(operator, name)) for name in ("lt", "le", "gt", "ge")},
    "where": lambda flag, x, y: select(flag > 0, x, y),
    "abs": abs,
    "pow": operator.pow,
    "rsqrt": lambda z: 1 / formulas.sqrt(z),
    "relu": Relu().value,
    "silu": Silu().value,
    "gelu": _gelu,
    "elu": _elu,
    "celu": lambda z, alpha=1: _elu(z, alpha, 1, 1 / alpha),
    "softplus": _softplus,
    "mish": lambda z: z * tanh(softplus(z)),
    "log_sigmoid_forward": lambda z: -softplus(-z),
    "leaky_relu": _leaky,
    "_prelu_kernel": _leaky,
    "rrelu_with_noise": lambda z, low=1 / 8, high=1 / 3: _leaky(z, (low + high) / 2),
    "threshold": lambda z, limit, value: select(z > limit, z, value),
    "clamp": _clamp,
    "clamp_min": _clamp,
    "clamp_max": lambda z, high: _clamp(z, None, high),
    "hardtanh": lambda z, low=-1, high=1: _clamp(z, low, high),
    "hardsigmoid": lambda z: _clamp(z / 6 + 0.5, 0, 1),
    "hardswish": lambda z: z * _clamp(z / 6 + 0.5, 0, 1),
    "hardshrink": lambda z, limit=0.5: select(abs(z) > limit, z, 0),
    "softshrink": lambda z, limit=0.5: z - _clamp(z, -limit, limit),
}
