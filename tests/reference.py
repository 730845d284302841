"""An independent float64 implementation to check the engine against. It uses no traced formula."""

import numpy as np
from scipy import special

from densekit.formulas.activations import ACTIVATIONS
from densekit.spec.architecture import Architecture, Copy, Cosine, Layer, Network, Ramps

ACTIVATION_VALUES = {
    "identity": lambda z: z,
    "relu": lambda z: np.maximum(z, 0),
    "leaky_relu": lambda z: np.maximum(z, 0.01 * z),
    "tanh": np.tanh,
    "logistic": special.expit,
    "silu": lambda z: z * special.expit(z),
    "gelu": lambda z: z * special.ndtr(z),
    "elu": lambda z: np.where(z < 0, np.expm1(np.minimum(z, 0)), z),
    "softplus": lambda z: np.logaddexp(0, z),
    "sine": np.sin,
}

ACTIVATION_SLOPES = {
    "identity": np.ones_like,
    "relu": lambda z: np.where(z > 0, 1.0, 0),
    "leaky_relu": lambda z: np.where(z > 0, 1, 0.01),
    "tanh": lambda z: np.cosh(z) ** -2,
    "logistic": lambda z: special.expit(z) * special.expit(-z),
    "silu": lambda z: special.expit(z) * (1 + z * special.expit(-z)),
    "gelu": lambda z: special.ndtr(z) + z * np.exp(-z * z / 2) / np.sqrt(2 * np.pi),
    "elu": lambda z: np.exp(np.minimum(z, 0)),
    "softplus": special.expit,
    "sine": np.cos,
}

LOSS_VALUES = {
    "squared_error": lambda z, y, _: (z - y) ** 2 / 2,
    "absolute_error": lambda z, y, _: np.abs(z - y),
    "huber": lambda z, y, delta: special.huber(delta, z - y),
    "quantile": lambda z, y, q: np.maximum(q * (y - z), (q - 1) * (y - z)),
    "poisson": lambda z, y, _: special.kl_div(y, np.exp(z)),
    "gamma": lambda z, y, _: special.kl_div(1, y / np.exp(z)),
    "tweedie": lambda z, y, p: (
        (y ** (2 - p) / (1 - p) / (2 - p) - y * np.exp(z) ** (1 - p) / (1 - p))
        + np.exp(z) ** (2 - p) / (2 - p)
    ),
    "binary_cross_entropy": lambda z, y, _: (
        -y * special.log_expit(z) - (1 - y) * special.log_expit(-z)
    ),
    "cross_entropy": lambda z, y, _: -y * special.log_softmax(z, axis=1),
}


def architecture_of(sizes, activation="relu", last="identity", front=(), n_inputs=None, **options):
    names = [activation] * (len(sizes) - 2) + [last]
    layers = [
        Layer(a, b, ACTIVATIONS[name], **options)
        for a, b, name in zip(sizes, sizes[1:], names, strict=False)
    ]
    return Architecture(n_inputs or sizes[0], tuple(layers), front)


def random_network(architecture, dtype, seed=0):
    rng = np.random.default_rng(seed)
    parameters = {
        name: rng.normal(size=shape) / (np.sqrt(shape[0]) if len(shape) > 1 else 1)
        for name, shape in architecture.shapes.items()
    }
    return Network(
        architecture, {name: values.astype(dtype) for name, values in parameters.items()}
    )


def _embed(block, parameters, X):
    x = X[:, block.start : block.start + block.count]
    if isinstance(block, Copy):
        return x
    if isinstance(block, Cosine):
        waves = np.cos(2 * np.pi * x[:, None] * parameters["frequency"] + parameters["phase"])
        return np.einsum("rwj,wkj->rkj", waves, parameters["mix"]).reshape(len(X), -1)
    if isinstance(block, Ramps):
        covered = np.clip(x[:, :, None] * block.pieces - np.arange(block.pieces), 0, 1)
        increments = parameters["increments"].reshape(block.pieces, block.count, block.size)
        return np.einsum("rjp,pjk->rjk", covered, increments).reshape(len(X), -1)
    return parameters["table"][np.clip(x[:, 0], 0, block.levels - 1).astype(int)]


def forward(architecture, parameters, X):
    p = {name: np.asarray(values, float) for name, values in parameters.items()}
    a = np.asarray(X, float)
    if architecture.front:
        blocks = [
            _embed(block, {name: p[f"block{i}.{name}"] for name in block.shapes()}, a)
            for i, block in enumerate(architecture.front)
        ]
        a = np.hstack(blocks) * p["scale"]
    for i, layer in enumerate(architecture.layers):
        z = a @ p[f"layer{i}.weights"] + p.get(f"layer{i}.bias", 0)
        a = ACTIVATION_VALUES[layer.activation.name](z)
        if layer.blended:
            a = z + p[f"layer{i}.blend"] * (a - z)
    return a


def jacobian(architecture, parameters, X):
    """Return (rows, outputs, inputs) for plain dense layers."""
    a = np.asarray(X, float)
    slopes = np.eye(a.shape[1])
    for i, layer in enumerate(architecture.layers):
        weights, name = np.asarray(parameters[f"layer{i}.weights"], float), layer.activation.name
        z = a @ weights + parameters.get(f"layer{i}.bias", 0)
        a = ACTIVATION_VALUES[name](z)
        slopes = ACTIVATION_SLOPES[name](z)[:, :, None] * (weights.T @ slopes)
    return slopes


def objective(architecture, parameters, loss, X, y, weights=None, alpha=0.0):
    weights = np.ones(len(X)) if weights is None else np.asarray(weights, float)
    z = forward(architecture, parameters, X)
    y = np.eye(z.shape[1])[y.astype(int)] if y.ndim == 1 else np.asarray(y, float)
    rows = LOSS_VALUES[loss.name](z, y, loss.setting).sum(axis=1)
    squares = sum(
        (np.asarray(v, float) ** 2).sum() for k, v in parameters.items() if k.endswith("weights")
    )
    return (rows @ weights + alpha / 2 * squares) / weights.sum()


def slope_along(function, parameters, name, direction, step=1e-6):
    """The derivative of function(parameters) as one parameter moves, by central differences."""
    start = np.asarray(parameters[name], float)
    ahead, behind = (
        function({**parameters, name: start + sign * step * direction}) for sign in (1, -1)
    )
    return (ahead - behind) / (2 * step)


def targets_for(loss, n_rows, n_outputs, rng):
    if loss.name == "cross_entropy":
        return rng.integers(n_outputs, size=n_rows)
    if loss.name == "binary_cross_entropy":
        return rng.integers(2, size=(n_rows, n_outputs))
    if loss.name == "gamma":
        return rng.gamma(2, size=(n_rows, n_outputs)).astype(np.float32)
    if loss.name in ("poisson", "tweedie"):
        return rng.poisson(1.5, size=(n_rows, n_outputs))
    return rng.normal(size=(n_rows, n_outputs)).astype(np.float32)
