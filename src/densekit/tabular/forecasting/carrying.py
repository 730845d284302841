"""Builds a trend into a finished network, which stays an ordinary one.

The trend's features become further inputs. Fixed units carry them past the hidden layers, and a few
small layers at the end multiply and add them. In a blended layer, each unit either applies the
activation or passes its value on.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag

from densekit.formulas import log, maximum
from densekit.formulas.activations import ACTIVATIONS, Activation, as_activation
from densekit.spec.architecture import Architecture, Copy, Layer, Network
from densekit.spec.arrays import Array
from densekit.spec.details import Term, Trend
from densekit.spec.features import Curve, PerLevel
from densekit.spec.record import Member, Quantities
from densekit.tabular.regression import BOUNDED_EXP_LINK, BOUNDED_LINK

_SQUARE = as_activation(lambda z: z * z)
_LOG = as_activation(lambda z: log(maximum(z, 1e-30)))


class TrendCarrier:
    """Turns members that predict what a trend leaves into members that predict `target`."""

    def __init__(self, trend: Trend, remainder: Quantities, target: Quantities) -> None:
        self._multiplies, self._remainder, self._target = trend.multiplies, remainder, target
        self.features: list[Curve | PerLevel] = []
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
        network, count = member.network, len(self.features)
        old, n_outputs = network.architecture, network.architecture.n_outputs
        layers = _Layers()
        for number, layer in enumerate(old.layers):
            weights, bias = (network.parameters[f"layer{number}.{n}"] for n in ("weights", "bias"))
            is_last = number == len(old.layers) - 1
            activation = (
                as_activation(lambda z: member.link.formula(z)) if is_last else layer.activation
            )
            applies = np.arange(len(bias) + count) < len(bias)
            layers.add(block_diag(weights, np.eye(count)), bias, activation, applies)
        same, sums = np.eye(n_outputs), self._sums
        if self._is_squared.any():
            applies = np.append(np.zeros(n_outputs), self._is_squared)
            layers.add(block_diag(same, self._pairs), (), _SQUARE, applies)
        scale = np.diag(self._remainder.scale)
        if self._multiplies:
            applies = np.arange(2 * n_outputs) < n_outputs
            layers.add(block_diag(scale, sums), self._remainder.centre, _LOG, applies)
            layers.add(np.vstack([same, same]))
        else:
            layers.add(np.vstack([scale / self._target.scale, sums]))
        front = (*old.front, Copy(old.n_inputs, count))
        scales = {"scale": np.append(network.parameters["scale"], np.ones(count))}
        parameters = {**network.parameters, **layers.parameters, **scales}
        architecture = Architecture(old.n_inputs + count, tuple(layers.layers), front)
        carrying = Network.of(architecture, parameters, network.dtype)
        return Member(
            carrying, BOUNDED_EXP_LINK if self._multiplies else BOUNDED_LINK, member.weight
        )


class _Layers:
    def __init__(self) -> None:
        self.layers: list[Layer] = []
        self.parameters: dict[str, Array] = {}

    def add(
        self,
        weights: Array,
        bias: Array | Sequence[float] = (),
        activation: Activation = ACTIVATIONS["identity"],
        applies: Array | None = None,
    ) -> None:
        """`bias` is that of the first units. `applies` says which units use the activation."""
        n_inputs, n_outputs = weights.shape
        values = {"weights": weights, "bias": np.pad(bias, (0, n_outputs - len(bias)))}
        if applies is not None:
            values["blend"] = applies
        self.parameters |= {f"layer{len(self.layers)}.{name}": v for name, v in values.items()}
        self.layers.append(Layer(n_inputs, n_outputs, activation, blended=applies is not None))


def _balanced(term: Term, unit: float) -> tuple[Curve | PerLevel, Curve | PerLevel]:
    """Give both factors of a product one size, so that their squares lose few digits."""
    assert term.loading is not None
    curve, loading = (abs(each.values).max() + 1e-100 for each in (term.curve, term.loading))
    size = np.sqrt(curve * loading / unit)
    return _scaled(term.curve, size / curve), _scaled(term.loading, size / loading)


def _scaled(feature: Curve | PerLevel, gain: float, shift: float = 0.0) -> Curve | PerLevel:
    values = gain * feature.values + shift
    if isinstance(feature, PerLevel):
        return replace(feature, values=values)
    return replace(feature, values=values, fill=float(gain * feature.fill + shift))
