"""Dense layers to and from PyTorch's modules. Importing this module imports torch."""

import copy
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from densekit.errors import InputError, UnavailableError
from densekit.formulas.activations import as_activation
from densekit.formulas.expression import Formula, trace
from densekit.messages import listed, warn
from densekit.network.dense import Dense
from densekit.network.mlp import MLP
from densekit.network.signals import Signal
from densekit.spec.arrays import Array
from densekit.validation import numbers

try:
    import torch
    from torch import nn
except ImportError as error:
    raise UnavailableError("This needs PyTorch. Install it with: pip install torch") from error

from densekit.network.torch_tracing import followed, widened

_MODULES: dict[str, Any] = {
    "relu": nn.ReLU,
    "leaky_relu": nn.LeakyReLU,
    "tanh": nn.Tanh,
    "logistic": nn.Sigmoid,
    "silu": nn.SiLU,
    "gelu": nn.GELU,
    "elu": nn.ELU,
    "softplus": nn.Softplus,
    "softmax": partial(nn.Softmax, dim=-1),
    "log_softmax": partial(nn.LogSoftmax, dim=-1),
}
_N_ROWS = 211  # A prime, so that no reshaping can take rows for units.
_ROUNDING = 2e-6  # Of the outputs' size: the most that an import may differ by.
_NO_LAYER = "module has no Linear layer, and an MLP needs at least one."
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
            modules.append(_MODULES[str(layer.activation)]())
        elif layer.activation != "identity":
            modules.append(FormulaActivation(trace(as_activation(layer.activation).value)))
    return nn.Sequential(*modules)


def from_module(module: Any, example: Any) -> MLP:
    """Return a network that computes what the module does in evaluation, on flattened rows."""
    if not isinstance(module, nn.Module):
        raise InputError(f"module is a {type(module).__name__}. Give a torch.nn.Module.")
    state = {name: each for name, each in module.state_dict().items() if torch.is_tensor(each)}
    weights = state.values()
    if any(nn.parameter.is_lazy(each) or each.is_meta for each in weights):
        raise InputError("module has no weights yet. Load them, or run it once, first.")
    dtypes = ["float64"] if torch.float64 in (w.dtype for w in weights) else ["float32", "float64"]
    # The layers may be declared in any order, and a bare matrix may be stored either way round.
    widths = dict.fromkeys(w.shape[axis] for axis in (1, 0) for w in weights if w.ndim == 2)
    examples = (
        [np.empty((0, width)) for width in widths] if example is None else [_rows_of(example)]
    )
    errors = []
    with torch.inference_mode(False):
        twin = _evaluating_copy(module)
        for rows in examples:
            try:
                return _imported(twin, dtypes, rows)
            except InputError as error:
                errors.append(error)
    if broken := [name for name, each in state.items() if each.isnan().any()]:
        raise InputError(f"module has NaN in {listed(broken)}. Load a checkpoint that has none.")
    errors.sort(key=lambda error: error.__cause__ is not None)  # Those that did run come first.
    raise errors[0] if errors else InputError(_NO_LAYER)


def _rows_of(example: Any) -> Array:
    if isinstance(example, tuple) and len(example) == 1:  # As torch.export takes it.
        [example] = example
    values = widened(example).detach() if torch.is_tensor(example) else example
    rows = np.atleast_2d(numbers(values, "example")).astype(float)
    return np.resize(rows, (_N_ROWS, *rows.shape[1:]))


@torch.no_grad()  # type: ignore[untyped-decorator]
def _evaluating_copy(module: Any) -> Any:
    """Return a copy in evaluation mode and in float64, which running may change."""
    # Pruning and weight_norm leave computed tensors as attributes, which deepcopy refuses.
    values = (value for part in module.modules() for value in vars(part).values())
    ready = {
        id(value): widened(value.detach()).clone() for value in filter(torch.is_tensor, values)
    }
    try:
        return copy.deepcopy(module, ready).to("cpu", torch.float64).eval()
    except Exception as error:
        raise InputError(f"module cannot be copied: {error}. Give it without that part.") from error


def _imported(module: Any, dtypes: list[str], given: Array) -> MLP:
    """Follow the module on rows of the given ones' shape, and compare the result with it."""
    rng, shape = np.random.default_rng(0), given.shape[1:]
    signal, _, tracer = followed(module, rng.uniform(size=(_N_ROWS, *shape)))
    if (first := tracer.first) is None:
        raise InputError(_NO_LAYER)
    normal, scaling = rng.normal(size=(_N_ROWS, first.width)), first.input_scaling()
    # A module that scales its inputs is meant for rows that have a spread of 1 after that.
    usual = (normal - first.shift) / np.where(first.gain, first.gain, 1)
    trials = []
    for rows in filter(len, [usual, normal, rng.uniform(size=normal.shape), given]):
        expected = followed(module, rows.reshape(-1, *shape))[1]
        if (usable := np.isfinite(expected).all(axis=1)).any():
            trials.append((rows.reshape(len(rows), -1)[usable], expected[usable]))
    if not trials:
        raise InputError(
            "module gives NaN or infinity on random rows. Check its weights, or give real rows as "
            "example."
        )
    for dtype in dtypes:  # Folding in a large offset can take more digits than float32 has.
        net = MLP.from_layers(_layers(signal, dtype))
        error = np.max([abs(net(x) - y).max() / (abs(y).max() or 1) for x, y in trials])
        if error <= _ROUNDING:
            if place := tracer.rounding:
                warn(f"{place} rounds to half precision. The network does not, so it differs.")
            net.layers[0]._input_scaling = scaling  # So `fit` takes steps in the module's units.
            return net
    raise InputError(
        f"module's outputs differ from those of its traced layers by {error:.2g} of their size. "
        "Compute them with PyTorch's operations alone, and in the same way on every call."
    )


def _layers(signal: Signal, dtype: str) -> list[Dense]:
    layers = signal.finished()
    activations = [
        *(each.activation for each in layers[:-1]),
        signal.softmax or layers[-1].activation,
    ]
    return [
        Dense.from_weights(
            each.weights.astype(dtype),
            each.bias if each.has_bias or each.bias.any() else None,
            activation,
        )
        for each, activation in zip(layers, activations, strict=True)
    ]
