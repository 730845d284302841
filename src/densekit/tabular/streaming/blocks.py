"""Encoded rows, and how pieces are dealt into blocks that each resemble the whole table."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from densekit.spec.arrays import Array
from densekit.tabular.designs import N_ROUNDS

_GOLDEN = (5**0.5 - 1) / 2  # Its multiples fill the unit interval evenly, however many are taken.
_FEWEST_STEPS = 2_000  # With fewer, a lane's networks would hardly have begun.


@dataclass(frozen=True, eq=False)
class Block:
    inputs: Array
    facts: Array  # Each row's "values", its "weight" and whether it is "held" out.

    @classmethod
    def of(cls, inputs: Array, values: Array, weights: Array, held: Array) -> "Block":
        fields = [("values", values.dtype, values.shape[1:]), ("weight", "f8"), ("held", "?")]
        facts = np.empty(len(inputs), np.dtype(fields, align=True))
        facts["values"], facts["weight"], facts["held"] = values, weights, held
        return cls(inputs, facts)

    @classmethod
    def joined(cls, blocks: Sequence["Block"]) -> "Block":
        inputs, facts = zip(*((block.inputs, block.facts) for block in blocks), strict=True)
        return cls(np.concatenate(inputs), np.concatenate(facts, dtype=facts[0].dtype))

    def __len__(self) -> int:
        return len(self.facts)

    def __sizeof__(self) -> int:
        """Dask goes by this when it places data or moves it to disk."""
        return self.inputs.nbytes + self.facts.nbytes

    def take(self, rows: Array) -> "Block":
        return Block(self.inputs.take(rows, axis=0), self.facts.take(rows))

    def classes(self, n_classes: int) -> Array:
        """Quantities count as all of one class."""
        codes: Array = self.facts["values"][:, 0] if n_classes > 1 else np.zeros(len(self), int)
        return codes


@dataclass(frozen=True)
class Timetable:
    """In a round, each of `n_lanes` takes one of its blocks and goes through it `repeats` times."""

    n_lanes: int
    n_blocks: int
    n_rounds: int
    repeats: int

    @classmethod
    def of(
        cls, n_rows: int, block_rows: int, n_seen: int, n_steps: int, n_lanes: int
    ) -> "Timetable":
        """The network that trains longest is to see `n_seen` rows in `n_steps`."""
        pace = min(max(1 / n_lanes, _FEWEST_STEPS / n_steps), 1)  # A lane's share of the steps.
        passes = pace * n_lanes * n_seen / n_rows
        fewest = N_ROUNDS * max(math.log2(n_lanes), 1)  # More lanes drift further apart.
        per_lane = math.ceil(max(n_rows / block_rows / n_lanes, fewest / passes))
        repeats = max(round(passes / fewest), 1) if per_lane == 1 else 1
        n_rounds = max(round(passes * per_lane / repeats), 1)
        return cls(n_lanes, n_lanes * per_lane, n_rounds, repeats)

    def destinations(self, number: int, most_runs: int) -> Array:
        """The blocks that piece `number` is dealt to. If not to all, its neighbours fill in."""
        n_runs = min(self.n_blocks, most_runs)
        places = (np.arange(n_runs) / n_runs + number * _GOLDEN) % 1
        return (np.floor(places * self.n_blocks + 1e-9) % self.n_blocks).astype(np.int64)


def run_bounds(n_rows: int, n_runs: int) -> Array:
    return np.arange(n_runs + 1) * n_rows // n_runs
