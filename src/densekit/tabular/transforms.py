"""The forms in which networks learn a target, and the edits that finish a trained network."""

from dataclasses import dataclass

import numpy as np

from densekit.formulas.activations import Relu
from densekit.formulas.arrays import compute
from densekit.formulas.losses import Link, Loss
from densekit.spec.architecture import Network
from densekit.spec.arrays import Array
from densekit.spec.editing import LayerArrays, layers_of, rescaled, with_layers


@dataclass(frozen=True, eq=False)
class TargetTransform:
    """The form in which a network learns the target, and the way back from it.

    The network learns (values − centre) / scale under `loss`, starting from the outputs `start`.
    Its outputs z then become a member's as link(gain · z + shift).
    """

    loss: Loss
    link: Link
    start: Array
    centre: Array | float = 0.0
    scale: Array | float = 1.0
    gain: Array | float = 1.0
    shift: Array | float = 0.0
    smoothing: float = 0.0  # The share of a label's probability that is spread as `start` says.

    def targets(self, values: Array) -> Array:
        if self.smoothing:
            spread = (self.smoothing * linked(self.link, self.start[None])).astype(np.float32)
            true = values == np.arange(len(self.start))
            return np.where(true, spread + (1 - self.smoothing), spread)
        return np.asarray((values - self.centre) / self.scale, np.float32)

    def finished(self, network: Network) -> Network:
        return rescaled(network, self.gain, self.shift)


def linked(link: Link, z: Array) -> Array:
    return compute(link.formula, link.argument(z))[0]


def without_crossing(network: Network, order: Array) -> Network:
    """Make outputs that are shares of a range rise in this order, whatever the inputs.

    The last layer now gives each output's step above the one before it, through a ReLU, and a
    fixed layer adds the steps up. So the result is still an ordinary network.
    """
    (*hidden, last), count = layers_of(network), len(order)
    weights, bias = (np.diff(values[..., order], prepend=0) for values in (last.weights, last.bias))
    bias[0] += 1  # The first output may lie below zero.
    sums = LayerArrays(np.arange(count)[:, None] <= np.argsort(order), np.full(count, -1))
    return with_layers(network, [*hidden, LayerArrays(weights, bias, Relu()), sums])
