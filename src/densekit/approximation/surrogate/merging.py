"""Several networks of the same inputs as one network, which computes them side by side."""

import numpy as np

from densekit.approximation.surrogate.radial import ELU, SQUARE
from densekit.formulas.activations import Activation, Silu
from densekit.spec.editing import LayerArrays, side_by_side

_LIFT = 256.0  # ELU is straight above zero, so it carries inputs up to this many deviations.


def merged(networks: list[list[LayerArrays]]) -> list[LayerArrays]:
    """Return one network with the outputs of all, in order. Each must end in a linear layer.

    Radial networks take the first two layers, and the others the rest. A network that has no use
    for a layer has its values carried through it unchanged.
    """
    radial = [i for i, layers in enumerate(networks) if layers[0].activation == SQUARE]
    others = [i for i in range(len(networks)) if i not in radial]
    # Each kind is merged first, so that its inputs and outputs are carried once.
    kinds = [_joined([networks[i] for i in kind]) for kind in (radial, others) if kind]
    if len(kinds) == 2:
        for activation in (ELU, SQUARE):
            carry, restore = _carrier(activation, len(kinds[1][0].weights))
            kinds[1] = [carry, kinds[1][0].after(restore), *kinds[1][1:]]
    *hidden, last = _joined(kinds)
    order = np.argsort([*radial, *others])
    return [*hidden, LayerArrays(last.weights[:, order], last.bias[order])]


def _joined(networks: list[list[LayerArrays]]) -> list[LayerArrays]:
    """Put networks side by side, carrying the outputs of the shallower ones to the end."""
    deepest = max(networks, key=len)
    padded = []
    for layers in networks:
        for layer in deepest[len(layers) - 1 : -1]:
            carry, restore = _carrier(layer.activation, len(layers[-1].bias))
            layers = [*layers[:-1], carry.after(layers[-1]), restore]
        padded.append(layers)
    depths = enumerate(zip(*padded, strict=True))
    return [side_by_side(parts, same_inputs=depth == 0) for depth, parts in depths]


def _carrier(activation: Activation, count: int) -> tuple[LayerArrays, LayerArrays]:
    """Return a layer with this activation, and a linear one that restores its inputs exactly."""
    each = np.eye(count)
    difference = np.vstack([each, -each])
    if activation == ELU:
        lift = np.full(count, _LIFT)
        return LayerArrays(each, lift, ELU), LayerArrays(each, -1 - lift)
    if activation == SQUARE:  # (x + 1)² − (x − 1)² = 4x
        carry = LayerArrays(np.tile(each, 2), np.repeat([1.0, -1.0], count), SQUARE)
        return carry, LayerArrays.linear(difference / 4)
    assert activation == Silu()  # silu(x) − silu(−x) = x
    carry = LayerArrays(difference.T, np.zeros(2 * count), activation)
    return carry, LayerArrays.linear(difference)
