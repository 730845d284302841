"""Starting values for a network's parameters."""

import math
from typing import Any

import numpy as np

from densekit.engine.cpu.inference.runner import Runner
from densekit.engine.samples import Inputs
from densekit.formulas.activations import Identity, Sine
from densekit.spec.architecture import Architecture, Layer, Network
from densekit.spec.arrays import Array
from densekit.spec.editing import LayerArrays, drawn, layers_of, network_of
from densekit.spec.record import Member

# The variance of a weight times the layer's inputs. Activations that pass about half of their
# input need 2 to keep a signal's size from layer to layer, and so does the sine.
_GAINS = dict.fromkeys(["relu", "leaky_relu", "silu", "gelu", "elu", "softplus", "sine"], 2.0)
# SIREN's ω₀ (Sitzmann et al., 2020): a first layer of sines draws its weights within ω₀ / inputs.
SIREN_FREQUENCY = 30.0
_POINTS_PER_FREQUENCY = 4  # Along one input. With fewer rows, SIREN's waves would be aliased.
_STEEPNESS = 12.0  # The slope of a unit with one standardised input.
_STEEP_UNITS = 128  # More share that steepness, or the noise of their steps would add up.
_MOST_CURVATURE = 100.0  # About the reciprocal of SGD's default rate.
_OUTPUT_SHRINK = 0.01  # Of the last layer, whose random weights are only noise to unlearn.


def initial_weights(
    layer: Layer, rng: np.random.Generator, dtype: np.dtype[Any], frequency: float | None = None
) -> Array:
    """Draw uniform weights, with He's, LeCun's or SIREN's variance as the activation needs.

    A network's first layer has a `frequency`, which counts if it is one of sines.
    """
    bound = math.sqrt(3 * _GAINS.get(layer.activation.name, 1.0) / layer.n_inputs)
    if frequency and isinstance(layer.activation, Sine):
        bound = frequency / layer.n_inputs
    return rng.uniform(-bound, bound, (layer.n_inputs, layer.n_outputs)).astype(dtype)


def spread_over_data(
    network: Network,
    inputs: Inputs,
    n_rows: int,
    output_bias: Array,
    adaptive: bool,
    frequency: float | None,
) -> Network:
    """Adapt drawn weights to `inputs`, a standardised sample of `n_rows` rows.

    With zero biases, every unit of the first layer bends at the origin, and with one input all
    compute the same two functions. So, after Nguyen and Widrow (1990), each bends at another
    quantile of its own weighted sum. The outputs start close to `output_bias`.

    `adaptive` says that the solver suits its steps to each weight, as all but plain SGD do.
    `frequency` is the user's choice for sines; None is SIREN's, or as much as the rows can show.
    """
    *hidden, last = layers_of(network)
    if hidden and not isinstance(hidden[0].activation, Identity):
        first, spec = hidden[0], network.architecture.layers[0]
        odd = np.arange(spec.n_outputs) % 2 == 1
        # Units face both ways in turn, so that with one input their bends are evenly spaced.
        facing = np.where((first.weights[0] > 0) == odd, 1, -1)
        factors = facing * _steepening(spec, first.weights, n_rows, adaptive, frequency)
        weights = first.weights * factors.astype(network.dtype)
        levels = (np.arange(len(odd)) + 0.5) / len(odd)
        bias = -_quantiles_of_sums(inputs, weights, np.where(odd, levels, 1 - levels))
        hidden[0] = first._replace(weights=weights, bias=bias)
    last = last._replace(weights=last.weights * _OUTPUT_SHRINK, bias=output_bias)
    return network_of([*hidden, last], network.dtype)


def _quantiles_of_sums(inputs: Inputs, weights: Array, levels: Array) -> Array:
    """Return, for each unit, the quantile of its weighted sums that is at its level."""
    product = network_of([LayerArrays.linear(weights)._replace(has_bias=False)], weights.dtype)
    sums = Runner([Member(product)], weights.dtype)(inputs, 1).T.copy()
    sums.sort()
    units, last = np.arange(len(levels)), sums.shape[1] - 1
    below = (levels * last).astype(int)
    low, high = sums[units, below], sums[units, np.minimum(below + 1, last)]
    # Strictly between two rows: on a row itself, rounding would decide a ReLU's slope.
    quantiles: Array = low + (high - low) * (levels * last - below).clip(0.01, 0.99)
    return quantiles


def _steepening(
    layer: Layer, weights: Array, n_rows: int, adaptive: bool, frequency: float | None
) -> Array:
    """Return a factor for each unit's weights."""
    lengths: Array = np.linalg.norm(weights, axis=0)
    if isinstance(layer.activation, Sine):
        shown = min(SIREN_FREQUENCY, n_rows ** (1 / layer.n_inputs) / _POINTS_PER_FREQUENCY)
        # SIREN's inputs span ±1, so they have a spread of 1/√3, as do weights drawn within ±1.
        root = math.sqrt(layer.n_inputs)
        length = frequency / 3 / root if frequency else max(1.0, shown / 3 / root)
        return np.full_like(lengths, length / np.sqrt(np.mean(lengths**2)))
    length = math.sqrt(_GAINS.get(layer.activation.name, 1.0))
    if adaptive:  # With few inputs, each unit has a narrow part of them to bend over.
        steepness = _STEEPNESS * min(1.0, math.sqrt(_STEEP_UNITS / layer.n_outputs))
        length = max(length, steepness / layer.n_inputs**1.5)
    else:  # The loss's curvature grows with the sum of the units' squares, and limits the rate.
        length = min(length, math.sqrt(_MOST_CURVATURE / layer.n_outputs))
    return length / np.where(lengths > 0, lengths, 1)


def glorot_network(
    architecture: Architecture, gain: float, rng: np.random.RandomState, dtype: Any
) -> Network:
    """Draw Glorot's uniform weights and biases, as scikit-learn does and in its order."""

    def draw(layer: Layer, shape: tuple[int, ...]) -> Array:
        bound = math.sqrt(gain / (layer.n_inputs + layer.n_outputs))
        return rng.uniform(-bound, bound, shape)

    return drawn(architecture, draw, dtype)
