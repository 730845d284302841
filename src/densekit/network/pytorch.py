"""Dense layers to and from a `torch.nn.Sequential`. Importing this module imports torch."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import diags_array

from densekit.errors import InputError, UnavailableError
from densekit.formulas import exp, minimum, select
from densekit.formulas.activations import ACTIVATIONS, ActivationLike, LeakyRelu, as_activation
from densekit.formulas.expression import Formula, trace
from densekit.network.dense import Dense
from densekit.spec.arrays import Array
from densekit.spec.editing import LayerArrays, layers_of

try:
    import torch
    from torch import nn
except ImportError as error:
    raise UnavailableError("This needs PyTorch. Install it with: pip install torch") from error

# Each activation's module, and the settings with which it computes the same function.
_MODULES: dict[str, tuple[Any, dict[str, Any]]] = {
    "relu": (nn.ReLU, {}),
    "leaky_relu": (nn.LeakyReLU, {"negative_slope": LeakyRelu.leak}),
    "tanh": (nn.Tanh, {}),
    "logistic": (nn.Sigmoid, {}),
    "silu": (nn.SiLU, {}),
    "gelu": (nn.GELU, {"approximate": "none"}),
    "elu": (nn.ELU, {"alpha": 1}),
    "softplus": (nn.Softplus, {"beta": 1, "threshold": 20}),
}
_PASSING = (nn.Identity, nn.Dropout)  # Dropout does nothing in evaluation.
_RENAMED = {"negate": "neg", "select": "where"}


class FormulaActivation(nn.Module):  # type: ignore[misc]
    """An activation that PyTorch has no module for: the sine, or a user's own."""

    def __init__(self, formula: Formula) -> None:
        super().__init__()
        self.formula = formula

    def forward(self, z: Any) -> Any:
        return self.formula.evaluate(partial(z.new_full, ()), _apply, z)[0].expand_as(z)


def _apply(operation: str, *operands: Any) -> Any:
    return getattr(torch, _RENAMED.get(operation, operation))(*operands)


def to_sequential(layers: Sequence[Dense]) -> Any:
    modules = []
    for layer in layers:
        # On the meta device nothing is drawn, so torch's random state stays as it was.
        linear = nn.Linear(*layer.weights.shape, bias=layer.bias is not None, device="meta")
        linear.weight = nn.Parameter(torch.from_numpy(layer.weights.T.copy()))
        if layer.bias is not None:
            linear.bias = nn.Parameter(torch.from_numpy(layer.bias.copy()))
        modules.append(linear)
        if layer.activation in _MODULES:
            module, settings = _MODULES[str(layer.activation)]
            modules.append(module(**settings))
        elif layer.activation == "softmax":
            modules.append(nn.Softmax(dim=-1))
        elif layer.activation != "identity":
            modules.append(FormulaActivation(trace(as_activation(layer.activation).value)))
    return nn.Sequential(*modules)


def from_sequential(module: Any) -> list[Dense]:
    if not isinstance(module, nn.Module):
        raise InputError(f"module is a {type(module).__name__}. Give a torch.nn.Sequential.")
    layers: list[Dense] = []
    norms: list[tuple[str, Any]] = []  # Those that wait to be folded into the next Linear layer.
    for place, part in _parts(module, "module"):
        is_open = bool(layers) and layers[-1].activation == "identity" and not norms
        if _acts_as(part, nn.Linear):
            layers.append(Dense.from_weights(_array(part.weight).T, _array(part.bias)))
            while norms:
                layers[-1] = _with_norm(layers[-1], *norms.pop(), norm_first=True)
        elif _acts_as(part, nn.BatchNorm1d) and is_open:
            layers[-1] = _with_norm(layers[-1], place, part)
        elif _acts_as(part, nn.BatchNorm1d):
            norms.append((place, part))
        elif not _passes(part):
            activation = _activation(part, place)
            if not is_open:
                raise InputError(
                    f"{place}, {type(part).__name__}, does not follow a Linear layer. "
                    "Put at most one activation after each."
                )
            layers[-1] = Dense.from_weights(layers[-1].weights, layers[-1].bias, activation)
    if not layers:
        raise InputError("module has no Linear layer. Give a Sequential with at least one.")
    for place, part in norms:  # With no layer left to fold into, each becomes one.
        identity = Dense.from_weights(np.eye(layers[-1].n_outputs, dtype=layers[-1].dtype))
        layers.append(_with_norm(identity, place, part))
    return layers


def _passes(module: Any) -> bool:
    """Whether the module leaves rows as they are. An MLP takes them flat already."""
    if _acts_as(module, nn.Flatten):
        return (module.start_dim, module.end_dim) == (1, -1)
    return _acts_as(module, *_PASSING)


def _with_norm(layer: Dense, place: str, norm: Any, *, norm_first: bool = False) -> Dense:
    """Return one layer for an affine one and the batch normalisation after it, or before it."""
    [arrays] = layers_of(layer._network())
    factor, shift = _affine(place, norm, layer.n_inputs if norm_first else layer.n_outputs)
    if norm_first:  # A dense matrix would take the square of the inputs' number.
        return Dense._of(arrays.after(LayerArrays(diags_array(factor), shift)), layer.dtype)
    return Dense._of(arrays.rescaled(factor, shift), layer.dtype)


def _affine(place: str, norm: Any, width: int) -> tuple[Array, Array]:
    """Return the factor and the shift that batch normalisation applies in evaluation."""
    if norm.training or norm.running_mean is None:
        raise InputError(
            f"{place}, BatchNorm1d, normalises each batch by itself. Call module.eval() first; "
            "it also needs track_running_stats=True."
        )
    if norm.num_features != width:
        raise InputError(f"{place}, BatchNorm1d, has {norm.num_features} features for {width}.")
    factor = 1 / np.sqrt(_array(norm.running_var).astype(float) + norm.eps)
    if norm.weight is not None:
        factor *= _array(norm.weight)
    shift = 0 if norm.bias is None else _array(norm.bias)
    return factor, shift - _array(norm.running_mean) * factor


def _acts_as(module: Any, *kinds: Any) -> bool:
    """A subclass with a `forward` of its own may compute anything."""
    return any(isinstance(module, kind) and type(module).forward is kind.forward for kind in kinds)


def _parts(module: Any, place: str) -> Iterator[tuple[str, Any]]:
    if _acts_as(module, nn.Sequential):
        for position, part in enumerate(module):
            yield from _parts(part, f"{place}[{position}]")
    else:
        yield place, module


def _array(parameter: Any) -> Any:
    if parameter is None:
        return None
    wide = torch.promote_types(parameter.dtype, torch.float32)  # NumPy has no bfloat16.
    return parameter.detach().to("cpu", wide).numpy()


def _activation(module: Any, place: str) -> ActivationLike:
    for name, (kind, settings) in _MODULES.items():
        if _acts_as(module, kind) and all(getattr(module, k) == v for k, v in settings.items()):
            return name
    if _acts_as(module, nn.LeakyReLU):
        return lambda z: select(z < 0, module.negative_slope * z, z)
    if _acts_as(module, nn.ELU):
        return lambda z: select(z < 0, module.alpha * (exp(minimum(z, 0)) - 1), z)
    if _acts_as(module, nn.Softmax) and module.dim in (1, -1, None):
        return "softmax"
    if _acts_as(module, FormulaActivation):
        formula: Formula = module.formula
        return "sine" if formula == trace(ACTIVATIONS["sine"].value) else formula
    known = ", ".join(kind.__name__ for kind, _ in _MODULES.values())
    raise InputError(
        f"{place}, {type(module).__name__}({module.extra_repr()}), has no counterpart in an MLP. "
        f"Use Linear, BatchNorm1d, Flatten, Dropout, a last Softmax, and the usual {known}."
    )
