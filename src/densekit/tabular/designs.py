"""A kind of member: its shape, its starting parameters and how it is trained."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from densekit.engine.learner import Factors
from densekit.formulas.activations import ACTIVATIONS
from densekit.formulas.optimizers import Adam
from densekit.spec.architecture import (
    Architecture,
    Block,
    Copy,
    Cosine,
    Layer,
    Lookup,
    Network,
    Ramps,
)
from densekit.spec.arrays import Array
from densekit.tabular.features import Layout
from densekit.tabular.goals import Head
from densekit.training.schedules import cosine
from densekit.training.trainer import Recipe

N_ROUNDS = 16  # Checkpoints in a training.
_MOST_ONE_HOT = 16
_WAVES = 8


@dataclass(frozen=True)
class Design:
    """The embeddings' rate and decay are multiples of `rate` and `decay`."""

    name: str
    hidden: tuple[int, ...]
    activation: str = "relu"
    view: str = "normal"  # Of the numbers, as they enter the first layer.
    # Each number may also get a learned embedding of `size` values: ramps with this many pieces,
    # or cosines whose frequencies have this spread.
    pieces: int = 0
    frequency: float = 0.0
    size: int = 3
    level_size: int = 4  # The values in a category's embedding; 0 for one-hot, where that is small.
    focus: float = 0.0  # Each input's scale starts at its relevance to this power.
    head: str = "plain"
    rate: float = 0.008
    embedding_rate: float = 0.4
    decay: float = 0.2
    embedding_decay: float = 1.0
    dropout: float = 0.2
    easing: bool = False  # Whether decay and dropout fall to zero in the second half.
    length: float = 1.0  # Its share of the usual number of steps.
    batch_size: int = 128
    n_steps: int = 1024

    def architecture(self, layout: Layout, n_outputs: int) -> Architecture:
        front = tuple(self._front(layout))
        widths = (sum(block.width for block in front), *self.hidden)
        activation = ACTIVATIONS[self.activation]
        layers = [Layer(*ends, activation) for ends in pairwise(widths)]
        last = Layer(widths[-1], n_outputs, ACTIVATIONS["identity"])
        return Architecture(len(layout.features), (*layers, last), front)

    def _front(self, layout: Layout) -> list[Block]:
        blocks: list[Block] = [Copy(0, layout.n_flags)] if layout.n_flags else []
        for start, levels in enumerate(layout.levels, layout.n_flags):
            size = self.level_size or (levels - 1 if levels - 1 <= _MOST_ONE_HOT else 8)
            blocks.append(Lookup(start, levels, max(min(size, levels - 1), 1)))
        if count := layout.n_numbers:
            blocks.append(Copy(layout.start(self.view), count))
            if self.pieces:
                blocks.append(Ramps(layout.start("position"), count, self.pieces, self.size))
            if self.frequency:
                blocks.append(Cosine(layout.start(self.view), count, _WAVES, self.size))
        return blocks

    def network(
        self, layout: Layout, head: Head, rng: np.random.Generator, relevance: Array | None = None
    ) -> Network:
        architecture = self.architecture(layout, len(head.start))
        values = {
            name: self._start(name, shape, rng) for name, shape in architecture.shapes.items()
        }
        last = f"layer{len(self.hidden)}."
        values[last + "bias"] = head.start
        values[last + "weights"] *= 0.3 if self.hidden else 0
        # A linear model starts at zero, but ramps of zero under weights of zero would stay so.
        if not self.hidden and isinstance(ramps := architecture.front[-1], Ramps):
            values[last + "weights"][-ramps.width :] = rng.choice(
                [-0.3, 0.3], (ramps.width, len(head.start))
            )
        if relevance is not None and relevance.any():
            shares = np.concatenate([_spread(block, relevance) for block in architecture.front])
            scale = (shares / shares.max() + 1e-3) ** self.focus
            values["scale"] = scale / max(np.sqrt(np.mean(scale**2)), 0.25)
        return Network(architecture, {name: v.astype(np.float32) for name, v in values.items()})

    def _start(self, name: str, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        match name.rpartition(".")[2]:
            case "weights" | "mix":
                return rng.uniform(-1, 1, shape) / math.sqrt(shape[0])
            case "bias":
                return rng.uniform(-0.1, 0.1, shape)
            case "frequency":
                return rng.normal(0, self.frequency, shape)
            case "phase":
                return rng.uniform(-np.pi, np.pi, shape)
            case "table" if shape[1] == shape[0] - 1:
                return np.eye(shape[0], shape[1], k=-1)
            case "table" if not self.hidden:
                return rng.normal(0, 0.05, shape)
            case "table" | "increments":
                return np.zeros(shape)
        return np.ones(shape)

    def recipe(self, architecture: Architecture, head: Head) -> Recipe:
        by_kind = {
            "scale": Factors(2, 0),
            "increments": Factors(self.embedding_rate, self.embedding_decay),
            "mix": Factors(self.embedding_rate, self.embedding_decay),
            "frequency": Factors(self.embedding_rate, 0),
            "phase": Factors(self.embedding_rate, 0),
            "table": Factors(1, self.embedding_decay),
        }
        factors = {}
        for name, shape in architecture.shapes.items():
            kind = name.rpartition(".")[2]
            if kind == "table" and shape[1] == shape[0] - 1:
                factors[name] = Factors(0, 0)
            elif kind in by_kind:
                factors[name] = by_kind[kind]
        return Recipe(
            head.loss,
            self.batch_size,
            Adam(0.9, 0.95),
            self.rate,
            weight_decay=self.decay,
            dropout=self.dropout,
            schedule=cosine,
            regularisation_schedule=_easing if self.easing else None,
            factors=factors,
        )


def _spread(block: Block, values: Array) -> Array:
    """Give each of the block's outputs the value of the input that it comes from."""
    own, copies = values[block.start : block.start + block.count], block.width // block.count
    return np.tile(own, copies) if isinstance(block, Cosine) else own.repeat(copies)


def _easing(done: Array) -> Array:
    return np.where(done < 0.5, 1, 0.5 - 0.5 * np.cos(2 * np.pi * done))
