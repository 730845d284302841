"""The forms in which networks learn a target, and the edits that finish a trained network."""

from dataclasses import dataclass

import numpy as np

from densekit.formulas import Value, exp, maximum, minimum
from densekit.formulas.activations import Relu, as_activation
from densekit.formulas.arrays import compute
from densekit.formulas.losses import Link, Loss
from densekit.prediction.intervals import GREATEST_ASINH, compressed, expanded
from densekit.spec.architecture import Network
from densekit.spec.arrays import Array
from densekit.spec.editing import LayerArrays, layers_of, rescaled, with_layers

_CROWDING_POWER = 1.5  # Above 1, so that values which are spread evenly near zero are no crowd.
_FEWEST_CROWDED_ROWS = 10  # Fewer small targets are no crowd.
_WIDTH_SHARE = 0.25  # Of the crowded size, so that the rows below it are compressed too.
_LEAST_WIDTH = 1e-7  # As a share of the median size. Smaller values are rounding errors.


@dataclass(frozen=True, eq=False)
class Compression:
    """An asinh scale for each value that has a width, as in `prediction.intervals.compressed`.

    Quantiles commute with it, since it is monotone. Means do not.
    """

    zeros: Array  # The values that stand for a target of 0.
    widths: Array

    def of(self, values: Array) -> Array:
        return compressed(values - self.zeros, self.widths)

    def undone(self, network: Network) -> Network:
        """Turn a network that gives compressed values into one that gives the values."""
        (*hidden, last), is_wide = layers_of(network), self.widths > 0
        last = last._replace(activation=as_activation(_sinh), blend=is_wide)
        scaling = LayerArrays(np.diag(np.where(is_wide, self.widths, 1)), self.zeros)
        return with_layers(network, [*hidden, last, scaling])


@dataclass(frozen=True, eq=False)
class TargetTransform:
    """The form in which a network learns the target, and the way back from it.

    The network learns (values − centre) / scale under `loss`, starting from the outputs `start`.
    Its outputs z then become a member's as link(gain · z + shift). Any `compression` is applied
    to the values first, and is undone just before the link.
    """

    loss: Loss
    link: Link
    start: Array
    centre: Array | float = 0.0
    scale: Array | float = 1.0
    gain: Array | float = 1.0
    shift: Array | float = 0.0
    smoothing: float = 0.0  # The share of a label's probability that is spread as `start` says.
    compression: Compression | None = None

    def targets(self, values: Array) -> Array:
        if self.smoothing:
            spread = (self.smoothing * linked(self.link, self.start[None])).astype(np.float32)
            true = values == np.arange(len(self.start))
            return np.where(true, spread + (1 - self.smoothing), spread)
        values = self.compression.of(values) if self.compression else values
        return np.asarray((values - self.centre) / self.scale, np.float32)

    def finished(self, network: Network) -> Network:
        network = rescaled(network, self.gain, self.shift)
        return self.compression.undone(network) if self.compression else network

    @property
    def guess(self) -> Array:
        """The raw outputs of a finished network that has learnt nothing."""
        z, scale = self.gain * self.start + self.shift, self.compression
        return scale.zeros + expanded(z, scale.widths) if scale else z


def _sinh(z: Value) -> Value:
    growth = exp(maximum(-GREATEST_ASINH, minimum(z, GREATEST_ASINH)))
    return (growth - 1 / growth) / 2


def linear_widths(y: Array) -> Array:
    """Return each target's width for `compressed`: 0 unless it spans orders of magnitude.

    The targets crowd most below the size at which size / rank^1.5 is least. A target spans orders
    of magnitude if that is below its median size, which a normal or uniform one's seldom is.
    """
    widths = np.zeros(y.shape[1])
    for number, own in enumerate(y.T):
        sizes = np.sort(abs(own[own != 0]))
        ranks = np.arange(_FEWEST_CROWDED_ROWS, len(sizes))
        if len(ranks):
            crowded = sizes[ranks[np.argmin(sizes[ranks] / ranks**_CROWDING_POWER)]]
            if crowded < (median := np.median(sizes)):
                width = max(_WIDTH_SHARE * crowded, _LEAST_WIDTH * median)
                widths[number] = 2 ** np.round(np.log2(width))  # So that it is no row's own target.
    return widths


def linked(link: Link, z: Array) -> Array:
    return compute(link.formula, link.argument(z))[0]


def without_crossing(network: Network, order: Array) -> Network:
    """Make the outputs rise in this order, whatever the inputs.

    The last layer now gives each output's step above the one before it, through a ReLU, and a
    fixed layer adds the steps up. So the result is still an ordinary network.
    """
    (*hidden, last), places = layers_of(network), np.arange(len(order))
    weights, bias = (np.diff(values[..., order], prepend=0) for values in (last.weights, last.bias))
    steps = LayerArrays(weights, bias, Relu(), blend=places > 0)
    sums = LayerArrays.linear(places[:, None] <= np.argsort(order))
    return with_layers(network, [*hidden, steps, sums])
