"""A fitted surrogate: for each output, a weighted mean of models, and its error bars."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.linalg import block_diag

from densekit.approximation.scaling import WarpedScaling, in_user_units
from densekit.approximation.surrogate.bayesian import NetworkModel
from densekit.approximation.surrogate.radial import ELU, SQUARE, RadialModel
from densekit.formulas.activations import Activation, Silu, as_activation
from densekit.network import MLP
from densekit.spec.architecture import Architecture
from densekit.spec.arrays import Array
from densekit.spec.editing import LayerArrays, side_by_side
from densekit.training.jacobian import flatten, unflatten

_BLOCK_ROWS = 1024
_LIFT = 256.0  # ELU is straight above zero, so it carries inputs up to this many deviations.
_DISAGREEMENT_SHARE = 0.5  # The rest cancels in the models' mean.


@dataclass(frozen=True, eq=False)
class Transforms:
    """How one output's runs are scaled for its models."""

    columns: Array  # The inputs that vary,
    inputs: WarpedScaling  # and their scaling.
    output: WarpedScaling
    # Noise is taken to be even in scaled units. If this is not zero, it is even in the user's
    # units instead, and a scaled unit of noise is this many of them.
    noise_unit: float = 0.0

    def precisions(self, y: Array) -> Array:
        """Return how far the noise's variance at each value is below the model's own."""
        if not self.noise_unit:
            return np.ones(len(y))
        return np.clip(self.output.slopes(y) / self.noise_unit, 1e-4, 1e4) ** 2


@dataclass(frozen=True, eq=False)
class OutputModel:
    """One output's weighted mean of models."""

    transforms: Transforms
    models: list[RadialModel | NetworkModel]
    weights: Array  # They sum to 1.
    inflation: float  # Of the models' own posterior variances.

    def noise(self, y: Array) -> Array:
        """Return the standard deviation of the noise at these values of the output."""
        variance = self.weights @ [model.noise for model in self.models]
        noise: Array = self.transforms.output.slopes(y) * np.sqrt(
            variance / self.transforms.precisions(y)
        )
        return noise

    def uncertainty(self, X: Array, y: Array) -> Array:
        """Return the standard deviation of the function, where y is predicted at X."""
        scaled = self.transforms.inputs(X[:, self.transforms.columns])
        means = np.array([model.mean(scaled) for model in self.models])
        within = np.array([model.variance(scaled) for model in self.models])
        between = (means - self.weights @ means) ** 2
        variances = self.weights @ (self.inflation * within + _DISAGREEMENT_SHARE * between)
        uncertainty: Array = self.transforms.output.slopes(y) * np.sqrt(variances)
        return uncertainty


@dataclass(frozen=True, eq=False)
class Surrogate:
    """The models of all the outputs, which are fitted independently."""

    n_inputs: int
    outputs: list[OutputModel]

    def network(self, dtype: np.dtype[Any]) -> MLP:
        """Return the mean as one network in the user's units."""
        transforms = [output.transforms for output in self.outputs]
        # The outputs share the scaled inputs that they have in common.
        columns = np.concatenate([each.columns for each in transforms])
        inputs = WarpedScaling.joined([each.inputs for each in transforms])
        _, firsts, places = np.unique(
            2 * columns + (inputs.knee > 0), return_index=True, return_inverse=True
        )
        networks = []
        for output, own in zip(self.outputs, np.split(places, len(transforms)), strict=True):
            pick = LayerArrays.linear(np.eye(len(firsts))[:, own])
            for model in output.models:
                first, *rest = model.layers()
                networks.append([first.after(pick), *rest])
        *hidden, last = merged(networks)
        means = block_diag(*(output.weights[:, None] for output in self.outputs))
        layers = [*hidden, LayerArrays.linear(means).after(last)]
        outputs = WarpedScaling.joined([each.output for each in transforms])
        picks = np.eye(self.n_inputs)[:, columns[firsts]]
        return MLP._of(in_user_units(layers, inputs[firsts], outputs, picks), dtype)

    def std(self, X: Array, predicted: Array) -> Array:
        """Return the standard deviation of a new run at each point, (rows, outputs)."""
        std = np.empty(predicted.shape)
        for start in range(0, len(X), _BLOCK_ROWS):
            rows = slice(start, start + _BLOCK_ROWS)
            for number, output in enumerate(self.outputs):
                y = predicted[rows, number]
                std[rows, number] = np.hypot(output.uncertainty(X[rows], y), output.noise(y))
        return std

    def to_details(self) -> list[dict[str, Any]]:
        """Return plain values and arrays, for the model file."""
        return [
            {
                "columns": output.transforms.columns,
                "inputs": vars(output.transforms.inputs),
                "output": vars(output.transforms.output),
                "noise_unit": output.transforms.noise_unit,
                "models": list(map(_model_details, output.models)),
                "weights": output.weights,
                "inflation": output.inflation,
            }
            for output in self.outputs
        ]

    @classmethod
    def from_details(cls, n_inputs: int, details: list[dict[str, Any]]) -> Self:
        outputs = []
        for each in details:
            scalings = WarpedScaling(**each["inputs"]), WarpedScaling(**each["output"])
            transforms = Transforms(each["columns"], *scalings, each["noise_unit"])
            models = list(map(_model_from, each["models"]))
            outputs.append(OutputModel(transforms, models, each["weights"], each["inflation"]))
        return cls(n_inputs, outputs)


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


def _model_details(model: RadialModel | NetworkModel) -> dict[str, Any]:
    if isinstance(model, RadialModel):
        names = "centres", "precisions", "settings", "coefficients", "height", "evidence"
        return {name: getattr(model, name) for name in names}
    architecture = model.network.architecture
    return {
        "sizes": [architecture.n_inputs, *(layer.n_outputs for layer in architecture.layers)],
        "activation": architecture.layers[0].activation.name,
        "parameters": flatten(model.network),
        **{name: getattr(model, name) for name in ("draws", "noise", "evidence")},
    }


def _model_from(details: dict[str, Any]) -> RadialModel | NetworkModel:
    if "centres" in details:
        return RadialModel(**details)
    architecture = Architecture.chain(list(details["sizes"]), as_activation(details["activation"]))
    network = unflatten(architecture, details["parameters"])
    return NetworkModel(network, details["draws"], details["noise"], details["evidence"])
