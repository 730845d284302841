"""Makes new rows by giving a row some of another's columns."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from densekit.engine.samples import Samples
from densekit.spec.arrays import Array
from densekit.spec.features import columns_read
from densekit.tabular.features.layout import InputLayout

_CUT_MIX_ROWS, _CUT_MIX_VALUES = 24_000, 4_000_000  # The most that are made for one network.
_CUT_MIX_SHARES = 0, 0.15, 0.3  # Of a row's columns.
_LEAST_RELEVANCE = 1e-4  # Added to each input's, so that their sum is never zero.


class MixedRows(NamedTuple):
    """The new inputs. Those of interactions are still the first rows' own."""

    inputs: Array
    columns: Array  # (rows, columns): whether each came from the other row.
    swapped: Array  # The same for each input before the interactions.


def mix_rows(
    layout: InputLayout,
    inputs: Array,
    pairs: tuple[Array, Array],
    shares: Sequence[float],
    rng: np.random.Generator,
) -> MixedRows:
    """Give each pair's first row one of these shares of the second's columns, at random."""
    (own, other), width = pairs, layout.interactions.start
    sources = np.array([columns_read(feature)[0] for feature in layout.features[:width]])
    drawn = rng.choice(np.array(shares, np.float32), (len(own), 1))
    columns = rng.random((len(own), sources.max() + 1), np.float32) < drawn
    mixed, swapped = inputs.take(own, axis=0), columns.take(sources, axis=1)
    mixed[:, :width] = np.where(swapped, inputs.take(other, axis=0)[:, :width], mixed[:, :width])
    return MixedRows(mixed, columns, swapped)


def cut_mix(
    layout: InputLayout, samples: Samples, rows: Array, relevance: Array, rng: np.random.Generator
) -> Samples:
    """CutMix (Yun et al., 2019): a target is mixed as far as the swapped inputs are relevant."""
    assert isinstance(samples.inputs, np.ndarray)
    count = min(_CUT_MIX_ROWS, _CUT_MIX_VALUES // layout.n_inputs)
    own = np.resize(rows, max(count, len(rows)))
    other = rng.choice(rows, len(own))
    mixed = mix_rows(layout, samples.inputs, (own, other), _CUT_MIX_SHARES, rng)
    relevance = relevance[: layout.interactions.start] + _LEAST_RELEVANCE
    shares = np.einsum("ij,j", mixed.swapped, relevance / relevance.sum())[:, None]
    targets = (1 - shares) * samples.targets[own] + shares * samples.targets[other]
    weights = None if samples.weights is None else samples.weights[own]
    return Samples.of(mixed.inputs, targets, weights, mixed.inputs.dtype)
