"""Builds a network from its configuration: its architecture, starting values and recipe.

The learned scale on each input and Adam's short memory follow RealMLP (Holzmüller et al., 2024).
"""

import math
from itertools import pairwise

import numpy as np

from densekit.engine.learner import Factors
from densekit.formulas.activations import ACTIVATIONS
from densekit.formulas.optimizers import Adam, BoundedAdam, Soap
from densekit.spec.architecture import (
    Architecture,
    Block,
    Copy,
    Cosine,
    Layer,
    Lookup,
    Network,
    Ramps,
    layer_prefix,
)
from densekit.spec.arrays import Array, Parameters
from densekit.spec.editing import rescaled
from densekit.tabular.features.layout import InputLayout
from densekit.tabular.members.monotone import sign_bounds
from densekit.tabular.portfolio import NetworkConfig
from densekit.tabular.problem.task import TargetTransform
from densekit.training.trainer import Recipe, cosine

_MOST_ONE_HOT, _WIDE_LEVEL_SIZE = 16, 8  # More levels than the first get so many values each.
_N_WAVES = 8  # In a number's periodic embedding.
_LAST_LAYER_GAIN = 0.3  # Of its starting weights.
_SCALE_RATE = 2  # A multiple of the rate, for the learned scale of each input.
_ADAM_BETAS = 0.9, 0.95


def architecture_of(config: NetworkConfig, layout: InputLayout, n_outputs: int) -> Architecture:
    front = tuple(_front(config, layout))
    widths = (sum(block.width for block in front), *config.hidden)
    activation = ACTIVATIONS[config.activation]
    layers = [Layer(*ends, activation) for ends in pairwise(widths)]
    last = Layer(widths[-1], n_outputs, ACTIVATIONS["identity"])
    return Architecture(layout.n_inputs, (*layers, last), front)


def _front(config: NetworkConfig, layout: InputLayout) -> list[Block]:
    blocks: list[Block] = [Copy(0, layout.n_direct)] if layout.n_direct else []
    for start, levels in enumerate(layout.levels, layout.n_direct):
        size = config.level_size or (levels if levels - 1 <= _MOST_ONE_HOT else _WIDE_LEVEL_SIZE)
        blocks.append(Lookup(start, levels, max(min(size, levels - 1), 1)))
    if layout.offered:
        blocks.append(Copy(layout.offered.start, len(layout.offered)))
    if count := layout.n_numbers:
        blocks.append(Copy(layout.start(config.view), count))
        if config.pieces:
            blocks.append(Ramps(layout.start("position"), count, config.pieces, config.size))
        if config.frequency:
            blocks.append(Cosine(layout.start(config.view), count, _N_WAVES, config.size))
    return blocks


def initial_network(
    config: NetworkConfig,
    layout: InputLayout,
    transform: TargetTransform,
    rng: np.random.Generator,
    relevance: Array | None = None,
) -> Network:
    architecture = architecture_of(config, layout, len(transform.start))
    values = {
        name: _initial_values(config, name, shape, rng)
        for name, shape in architecture.shapes.items()
    }
    last, gain = layer_prefix(len(config.hidden)), _LAST_LAYER_GAIN
    values[last + "bias"] = transform.start
    values[last + "weights"] *= gain if config.hidden else 0
    # A linear model starts at zero, but ramps of zero under weights of zero would stay so.
    if not config.hidden and isinstance(ramps := architecture.front[-1], Ramps):
        signs = rng.choice([-1, 1], (ramps.width, len(transform.start)))
        values[last + "weights"][-ramps.width :] = gain * signs
    if relevance is not None and relevance.any():
        shares = np.concatenate([_by_output(block, relevance) for block in architecture.front])
        scale = (shares / shares.max() + 1e-3) ** config.focus
        values["scale"] = scale / max(np.sqrt(np.mean(scale**2)), 0.25)
    if config.directions:  # A weight of the wrong sign is reflected.
        low, high = _bounds(config, architecture)
        for name, own in values.items():
            inside = own.clip(low[name], high[name])
            values[name] = np.where(own == inside, own, -own).clip(low[name], high[name])
    return Network(architecture, {name: v.astype(np.float32) for name, v in values.items()})


def _bounds(config: NetworkConfig, architecture: Architecture) -> tuple[Parameters, Parameters]:
    marks = [_by_output(block, np.array(config.directions)) for block in architecture.front]
    return sign_bounds(architecture, np.concatenate(marks))


def constant_network(layout: InputLayout, transform: TargetTransform) -> Network:
    """Return a finished network with a bias and no weights, for when nothing can be learnt."""
    config = NetworkConfig("constant", hidden=(), level_size=1)
    network = initial_network(config, layout, transform, np.random.default_rng(0))
    return transform.finished(rescaled(network, 0.0, transform.start))


def _initial_values(
    config: NetworkConfig, name: str, shape: tuple[int, ...], rng: np.random.Generator
) -> Array:
    match name.rpartition(".")[2]:
        case "weights" | "mix":
            return rng.uniform(-1, 1, shape) / math.sqrt(shape[0])
        case "bias":
            return rng.uniform(-0.1, 0.1, shape)
        case "frequency":
            return rng.normal(0, config.frequency, shape)
        case "phase":
            return rng.uniform(-np.pi, np.pi, shape)
        case "table" if _is_one_hot(shape):
            return np.eye(shape[0], shape[1], k=-1)
        case "table" if not config.hidden:
            return rng.normal(0, 0.05, shape)
        case "table" | "increments":
            return np.zeros(shape)
    return np.ones(shape)


def recipe_of(
    config: NetworkConfig,
    architecture: Architecture,
    transform: TargetTransform,
    device: str = "cpu",
) -> Recipe:
    by_kind = {
        "scale": Factors(_SCALE_RATE, 0),
        "increments": Factors(config.embedding_rate, config.embedding_decay),
        "mix": Factors(config.embedding_rate, config.embedding_decay),
        "frequency": Factors(config.embedding_rate, 0),
        "phase": Factors(config.embedding_rate, 0),
        "table": Factors(1, config.embedding_decay),
    }
    factors = {}
    for name, shape in architecture.shapes.items():
        kind = name.rpartition(".")[2]
        if kind == "table" and _is_one_hot(shape):
            factors[name] = Factors(0, 0)
        elif kind in by_kind:
            factors[name] = by_kind[kind]
    unbounded = Soap if config.soap and device == "cpu" else Adam
    return Recipe(
        transform.loss,
        config.batch_size,
        (BoundedAdam if config.directions else unbounded)(*_ADAM_BETAS),
        config.rate,
        weight_decay=config.decay,
        dropout=config.dropout,
        schedule=cosine,
        regularisation_schedule=_easing if config.easing else None,
        factors=factors,
        bfloat16=True,  # Where the processor has it.
        bounds=_bounds(config, architecture) if config.directions else (),
    )


def _is_one_hot(table: tuple[int, ...]) -> bool:
    """A table with a column for each level but the first needs no learning, and is frozen."""
    n_levels, size = table
    return size == n_levels - 1


def _by_output(block: Block, values: Array) -> Array:
    """Give each of the block's outputs the value of the input that it comes from."""
    own, copies = values[block.start : block.start + block.count], block.width // block.count
    return np.tile(own, copies) if isinstance(block, Cosine) else own.repeat(copies)


def _easing(done: Array) -> Array:
    return np.where(done < 0.5, 1, 0.5 - 0.5 * np.cos(2 * np.pi * done))
