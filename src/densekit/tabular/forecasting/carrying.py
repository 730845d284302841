"""Builds a trend into a finished network, which stays an ordinary one.

The trend's features become further inputs. Fixed units carry them past the hidden layers, and a few
small layers at the end multiply and add them. In a blended layer, each unit either applies the
activation or passes its value on.
"""

from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag

from densekit.formulas import log, maximum
from densekit.formulas.activations import as_activation
from densekit.spec.arrays import Array
from densekit.spec.details import Term, Trend
from densekit.spec.editing import LayerArrays, layers_of, side_by_side, with_layers
from densekit.spec.features import Cross, Curve, PerLevel
from densekit.spec.record import Member, Quantities
from densekit.tabular.problem.regression import BOUNDED_EXP_LINK, BOUNDED_LINK

Factor = Curve | PerLevel | Cross
_SQUARE = as_activation(lambda z: z * z)
_LOG = as_activation(lambda z: log(maximum(z, 1e-30)))


class TrendCarrier:
    """Turns members that predict what a trend leaves into members that predict `target`."""

    def __init__(self, trend: Trend, remainder: Quantities, target: Quantities) -> None:
        self._multiplies, self._remainder, self._target = trend.multiplies, remainder, target
        self.features: list[Factor] = []
        # The inputs are in the outputs' units, and near zero, where float32 is exact enough.
        origins = np.log(target.scale) if trend.multiplies else target.centre - remainder.centre
        units = np.ones(len(origins)) if trend.multiplies else target.scale
        signs: list[Array] = []
        for terms, origin, unit in zip(trend.terms, origins, units, strict=True):
            self.features.append(_scaled(terms[0].curve, 1 / unit, -origin / unit))
            self.features += [each for term in terms[1:] for each in _balanced(term, unit)]
            signs.append(np.array([[1, *[0.25, -0.25] * (len(terms) - 1)]]).T)
        # A product ab is ((a + b)² − (a − b)²) / 4.
        self._sums = block_diag(*signs)
        self._is_squared = abs(self._sums).sum(axis=1) < 1
        pair = np.array([[1, 1], [1, -1]])
        self._pairs = block_diag(*(m for t in trend.terms for m in [1, *[pair] * (len(t) - 1)]))

    def member(self, member: Member) -> Member:
        count, n_outputs = len(self.features), member.network.architecture.n_outputs
        *hidden, last = layers_of(member.network)
        link = as_activation(lambda z: member.link.formula(z))
        layers = [
            _carrying(each, np.eye(count)) for each in (*hidden, last._replace(activation=link))
        ]
        same, scale = np.eye(n_outputs), np.diag(self._remainder.scale)
        if self._is_squared.any():
            blend = np.append(np.zeros(n_outputs), self._is_squared)
            pairs = LayerArrays.linear(block_diag(same, self._pairs))
            layers.append(pairs._replace(activation=_SQUARE, blend=blend))
        if self._multiplies:
            layers.append(_carrying(LayerArrays(scale, self._remainder.centre, _LOG), self._sums))
            layers.append(LayerArrays.linear(np.vstack([same, same])))
        else:
            layers.append(LayerArrays.linear(np.vstack([scale / self._target.scale, self._sums])))
        network = with_layers(member.network, layers, n_added=count)
        return Member(
            network, BOUNDED_EXP_LINK if self._multiplies else BOUNDED_LINK, member.weight
        )


def _carrying(layer: LayerArrays, weights: Array) -> LayerArrays:
    """Add linear units with these weights on further inputs."""
    joined = side_by_side([layer, LayerArrays.linear(weights)])
    blend = np.ones(len(layer.bias)) if layer.blend is None else layer.blend
    return joined._replace(blend=np.pad(blend, (0, weights.shape[1])))


def _balanced(term: Term, unit: float) -> tuple[Factor, Factor]:
    """Give both factors of a product one size, so that their squares lose few digits."""
    assert term.loading is not None
    curve, loading = (abs(each.values).max() + 1e-100 for each in (term.curve, term.loading))
    size = np.sqrt(curve * loading / unit)
    return _scaled(term.curve, size / curve), _scaled(term.loading, size / loading)


def _scaled(feature: Factor, gain: float, shift: float = 0.0) -> Factor:
    values = gain * feature.values + shift
    if isinstance(feature, Curve):
        return replace(feature, values=values, fill=float(gain * feature.fill + shift))
    return replace(feature, values=values)
