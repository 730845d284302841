"""Where `MLP.fit` begins: the scaling to train in and, for a new network, weights from the data."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from densekit.engine.samples import Samples, SparseRows, require_finite
from densekit.formulas.losses import Loss
from densekit.network.options import RATES, StepOptions
from densekit.network.scaling import Standardisation, input_scaling, output_start
from densekit.spec.architecture import Network
from densekit.spec.arrays import Array
from densekit.spec.details import Scaling
from densekit.training.initialisers import spread_over_data

_LEAST_ROWS, _MOST_ROWS, _MOST_VALUES = 256, 2048, 2**16  # Of the sample that sizes are judged by.
_ORDINARY_SCALES = 1 / 8, 8  # Under an L2 penalty, inputs with such a spread keep their units.


class Start(NamedTuple):
    """A network in the user's units."""

    network: Network
    is_drawn: bool  # The weights are random, so the data may replace them with better ones.
    input_scaling: Scaling | None  # Set by a fit that began so.


def sample_of(samples: Samples, rows: Array) -> Array:
    """Return some of the rows that carry weight. They are always the same ones."""
    if samples.weights is not None:
        rows = rows[samples.weights[rows] > 0]
    inputs = samples.inputs
    n_values = len(inputs.values) if isinstance(inputs, SparseRows) else inputs.size
    size = int(np.clip(_MOST_VALUES * len(samples) / (n_values + 1), _LEAST_ROWS, _MOST_ROWS))
    if len(rows) <= size:
        return rows
    return np.sort(np.random.default_rng(0).choice(rows, size, replace=False, shuffle=False))


def prepared(
    start: Start, loss: Loss, samples: Samples, rows: Array, options: StepOptions
) -> tuple[Start, Standardisation]:
    """Return the start, adapted to these rows if it may be, and the scaling to train in."""
    network, inputs = start.network, start.input_scaling
    architecture, from_data = network.architecture, start.is_drawn and not options.frozen
    if inputs is None and not from_data:
        return start, Standardisation.none(architecture, loss)
    sample = samples.take(sample_of(samples, rows))
    if inputs is None or from_data:
        inputs = _input_scaling(network, sample, samples)
    scaling = Standardisation.of(architecture, loss, inputs, sample.targets)
    if from_data:
        scaled = scaling.samples(sample)
        bias = output_start(architecture, scaling.loss, scaled.targets)
        adaptive = options.solver != "sgd"
        network = spread_over_data(network, scaled.inputs, len(rows), bias, adaptive=adaptive)
        start = Start(scaling.folded(network), False, inputs)
    return start, replace(scaling, inputs=_usable(inputs, samples, options))


def _input_scaling(network: Network, sample: Samples, samples: Samples) -> Scaling:
    some, every = sample.inputs, samples.inputs
    dense = not isinstance(some, SparseRows) and not isinstance(every, SparseRows)
    if dense and not np.abs(np.asarray(some)).max() <= np.finfo(network.dtype).max:
        require_finite(np.asarray(every), "X", network.dtype)  # It names the row in X.
    return input_scaling(some, network.architecture.layers[0].bias, network.dtype)


def _usable(inputs: Scaling, samples: Samples, options: StepOptions) -> Scaling:
    """Leave out what these rows or this solver cannot have."""
    centre, scale = inputs.centre, inputs.scale
    if isinstance(samples.inputs, SparseRows):
        centre = np.zeros_like(centre)
    if options.solver in RATES and options.alpha:
        # A step has one penalty for a whole layer, which cannot undo each column's scale.
        least, most = _ORDINARY_SCALES
        scale = np.where((least <= scale) & (scale <= most), 1.0, scale)
    return Scaling(centre, scale)
