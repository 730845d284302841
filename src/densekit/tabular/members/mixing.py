"""Makes new rows by giving a row some of another's columns."""

from collections.abc import Sequence

import numpy as np

from densekit.engine.samples import Samples
from densekit.spec.arrays import Array
from densekit.tabular.features.layout import InputLayout

_CUT_MIX_ROWS, _CUT_MIX_VALUES = 24_000, 4_000_000  # The most that are made for one network.
_CUT_MIX_SHARES = 0, 0.15, 0.3  # Of a row's columns.
_LEAST_RELEVANCE = 1e-4  # Added to each input's, so that their sum is never zero.


def mix_rows(
    layout: InputLayout,
    inputs: Array,
    pairs: tuple[Array, Array],
    shares: Sequence[float],
    rng: np.random.Generator,
) -> tuple[Array, Array]:
    """Give each pair's first row one of these shares of the second's columns, at random.

    Return the new inputs, with the first rows' interactions, and which columns were swapped.
    """
    (own, other), sources, width = pairs, layout.sources, layout.interactions.start
    drawn = rng.choice(np.array(shares, np.float32), (len(own), 1))
    columns = rng.random((len(own), sources.max() + 1), np.float32) < drawn
    mixed, swapped = inputs.take(own, axis=0), columns.take(sources, axis=1)
    mixed[:, :width] = np.where(swapped, inputs.take(other, axis=0)[:, :width], mixed[:, :width])
    return mixed, columns


def cut_mix(
    layout: InputLayout, samples: Samples, rows: Array, relevance: Array, rng: np.random.Generator
) -> Samples:
    """CutMix (Yun et al., 2019): a target is mixed as far as the swapped inputs are relevant."""
    assert isinstance(samples.inputs, np.ndarray)
    count = min(_CUT_MIX_ROWS, _CUT_MIX_VALUES // layout.n_inputs)
    own = np.resize(rows, max(count, len(rows)))
    other = rng.choice(rows, len(own))
    inputs, columns = mix_rows(layout, samples.inputs, (own, other), _CUT_MIX_SHARES, rng)
    relevance = relevance[: layout.interactions.start] + _LEAST_RELEVANCE
    swapped = columns.take(layout.sources, axis=1)
    shares = np.einsum("ij,j", swapped, relevance / relevance.sum())[:, None]
    targets = (1 - shares) * samples.targets[own] + shares * samples.targets[other]
    weights = None if samples.weights is None else samples.weights[own]
    return Samples.of(inputs, targets, weights, inputs.dtype)
