"""Bounds on a network's signs that make it monotone in some of its inputs.

Each unit is marked rising, falling or free. A weight between two marked units has the product of
their signs, and a free unit reads nothing that is marked. With a monotone activation, rising units
give convex bends and falling ones concave bends (Runje and Shankaranarayana, 2023).
"""

import numpy as np

from densekit.spec.architecture import Architecture, Ramps, layer_prefix
from densekit.spec.arrays import Array, Parameters

_HIDDEN_MARKS = 1, -1, 0  # A layer's units take them in turn.


def sign_bounds(architecture: Architecture, marks: Array) -> tuple[Parameters, Parameters]:
    """Return each parameter's least and greatest value. `marks` are those of the front's outputs.

    The front may hold copies, lookups and ramps, of which only the lookups are not monotone.
    """
    shapes = architecture.shapes.items()
    low, high = ({name: np.full(s, end, "f4") for name, s in shapes} for end in (-np.inf, np.inf))
    low["scale"][marks != 0], start = 0, 0
    for number, block in enumerate(architecture.front):
        own = marks[start : (start := start + block.width)]
        if isinstance(block, Ramps):
            low[f"block{number}.increments"][:, own != 0] = 0
    for number, layer in enumerate(architecture.layers):
        is_last = number == len(architecture.layers) - 1
        units = np.resize(1 if is_last else _HIDDEN_MARKS, layer.n_outputs)
        name, signs = layer_prefix(number) + "weights", np.outer(marks, units)
        is_marked = marks[:, None] != 0
        low[name][is_marked & (signs >= 0)] = 0
        high[name][is_marked & (signs <= 0)] = 0
        marks = units
    return low, high
