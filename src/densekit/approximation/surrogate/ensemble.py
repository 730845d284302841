"""A fitted surrogate: for each output, a weighted mean of models, and its error bars."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.linalg import block_diag
from scipy.special import exprel

from densekit.approximation.scaling import WarpedScaling, in_user_units
from densekit.approximation.surrogate.bayesian import NetworkModel
from densekit.approximation.surrogate.radial import RadialModel
from densekit.approximation.surrogate.transforms import Transforms
from densekit.formulas.activations import Silu, as_activation
from densekit.network import MLP
from densekit.spec.architecture import Architecture
from densekit.spec.arrays import Array
from densekit.spec.details import PrincipalComponents, SurrogateDetails
from densekit.spec.editing import LayerArrays, layers_of, side_by_side
from densekit.training.jacobian import flatten, unflatten

_BLOCK_ROWS = 1024
_DISAGREEMENT_SHARE = 0.5  # The rest cancels in the models' mean.
_MOST_EXPONENT = 4.0  # Beyond, error bars under a logarithm would dwarf every run.


@dataclass(frozen=True, eq=False)
class OutputModel:
    """One output's weighted mean of models."""

    transforms: Transforms
    models: Sequence[NetworkModel | RadialModel]  # Only files of 0.2 have radial ones.
    weights: Array  # They sum to 1.
    inflation: float  # Of the models' own posterior variances.
    # Under a logarithm, errors away from zero are the larger. The error bars are wide enough for
    # those of this many standard deviations.
    reach: float = 3.0

    def noise(self, y: Array) -> Array:
        """Return the standard deviation of the noise at these values of the output."""
        variance = self.weights @ [model.noise for model in self.models]
        noise: Array = self.transforms.output.slopes(y) * np.sqrt(
            variance / self.transforms.precisions(y)
        )
        return noise

    def uncertainty(self, X: Array, y: Array) -> Array:
        """Return the standard deviation of the function, where y is predicted at X."""
        scaled = self.transforms.scaled_inputs(X)
        means = np.array([model.mean(scaled) for model in self.models])
        within = np.array([model.variance(scaled) for model in self.models])
        between = (means - self.weights @ means) ** 2
        variances = self.weights @ (self.inflation * within + _DISAGREEMENT_SHARE * between)
        output, spreads = self.transforms.output, np.sqrt(variances)
        exponents = self.reach * spreads * np.where(output.knee, output.scale, 0)
        uncertainty: Array = output.slopes(y) * spreads * exprel(exponents.clip(max=_MOST_EXPONENT))
        return uncertainty

    def std(self, X: Array, y: Array) -> Array:
        """Return the standard deviation of a new run, where y is predicted at X."""
        return np.asarray(np.hypot(self.uncertainty(X, y), self.noise(y)))


@dataclass(frozen=True, eq=False)
class Surrogate:
    """Independent models of each output, or of each of the outputs' principal components."""

    n_inputs: int
    outputs: list[OutputModel]
    components: PrincipalComponents | None = None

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
                assert isinstance(model, NetworkModel)
                first, *rest = layers_of(model.network)
                networks.append([first.after(pick), *rest])
        *hidden, last = merged(networks)
        means = block_diag(*(output.weights[:, None] for output in self.outputs))
        layers = [*hidden, LayerArrays.linear(means).after(last)]
        outputs = WarpedScaling.joined([each.output for each in transforms])
        picks = np.eye(self.n_inputs)[:, columns[firsts]]
        layers = in_user_units(layers, inputs[firsts], outputs, picks)
        if self.components:
            layers.append(LayerArrays(self.components.loadings, self.components.centre))
        return MLP._of(layers, dtype)

    def std(self, X: Array, predicted: Array, only_noise: bool = False) -> Array:
        """Return the standard deviation of a new run at each point, (rows, outputs)."""
        if components := self.components:
            # Components have no logarithms, so their error bars do not depend on their values.
            predicted = np.zeros((len(X), len(self.outputs)))
        std = np.empty(predicted.shape)
        for start in range(0, len(X), _BLOCK_ROWS):
            rows = slice(start, start + _BLOCK_ROWS)
            for number, output in enumerate(self.outputs):
                y = predicted[rows, number]
                std[rows, number] = output.noise(y) if only_noise else output.std(X[rows], y)
        if components:
            return np.asarray(np.hypot(np.sqrt(std**2 @ components.loadings**2), components.rest))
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
                "reach": output.reach,
            }
            for output in self.outputs
        ]

    @classmethod
    def from_details(cls, n_inputs: int, details: SurrogateDetails) -> Self:
        outputs = []
        for each in details.posterior:
            scalings = WarpedScaling(**each["inputs"]), WarpedScaling(**each["output"])
            transforms = Transforms(each["columns"], *scalings, each["noise_unit"])
            models = list(map(_model_from, each["models"]))
            factors = each["inflation"], each["reach"]
            outputs.append(OutputModel(transforms, models, each["weights"], *factors))
        return cls(n_inputs, outputs, details.components)


def merged(networks: list[list[LayerArrays]]) -> list[LayerArrays]:
    """Return one network with the outputs of all, in order. Each must end in a linear layer.

    The outputs of the shallower ones are carried to the end, since silu(x) − silu(−x) = x.
    """
    carry = LayerArrays(np.array([[1.0, -1.0]]), np.zeros(2), Silu())
    restore = LayerArrays.linear(carry.weights.T)
    padded, depth = [], max(map(len, networks))
    for layers in networks:
        while len(layers) < depth:
            layers = [*layers[:-1], carry.after(layers[-1]), restore]
        padded.append(layers)
    depths = enumerate(zip(*padded, strict=True))
    return [side_by_side(parts, same_inputs=number == 0) for number, parts in depths]


def _model_details(model: NetworkModel | RadialModel) -> dict[str, Any]:
    assert isinstance(model, NetworkModel)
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
