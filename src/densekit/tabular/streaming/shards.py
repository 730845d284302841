"""Encoded rows, and how chunks are dealt into shards that each resemble the whole table."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from densekit.spec.arrays import Array
from densekit.tabular.portfolio import N_ROUNDS

_GOLDEN = (5**0.5 - 1) / 2  # Its multiples fill the unit interval evenly, however many are taken.
_FEWEST_STEPS = 2_000  # With fewer, a replica's networks would hardly have begun.


@dataclass(frozen=True, eq=False)
class Shard:
    """Encoded rows with their targets."""

    inputs: Array
    targets: Array  # Each row's "values", its "weight", whether it is "held" out, and any extras.

    @classmethod
    def of(
        cls, inputs: Array, values: Array, weights: Array, held: Array, **extras: Array | None
    ) -> "Shard":
        fields = [("values", values.dtype, values.shape[1:]), ("weight", "f8"), ("held", "?")]
        given = {name: extra for name, extra in extras.items() if extra is not None}
        fields += [(name, "f8", extra.shape[1:]) for name, extra in given.items()]
        targets = np.empty(len(inputs), np.dtype(fields, align=True))
        targets["values"], targets["weight"], targets["held"] = values, weights, held
        for name, extra in given.items():
            targets[name] = extra
        return cls(inputs, targets)

    @classmethod
    def joined(cls, shards: Sequence["Shard"]) -> "Shard":
        inputs, targets = zip(*((shard.inputs, shard.targets) for shard in shards), strict=True)
        return cls(np.concatenate(inputs), np.concatenate(targets, dtype=targets[0].dtype))

    def __len__(self) -> int:
        return len(self.targets)

    def __sizeof__(self) -> int:
        """Dask goes by this when it places data or moves it to disk."""
        return self.inputs.nbytes + self.targets.nbytes

    def take(self, rows: Array) -> "Shard":
        return Shard(self.inputs.take(rows, axis=0), self.targets.take(rows))

    def weights(self, class_factors: Array) -> Array:
        weights: Array = self.targets["weight"] * class_factors[self.classes(len(class_factors))]
        return weights

    def classes(self, n_classes: int) -> Array:
        """Quantities count as all of one class."""
        codes: Array = self.targets["values"][:, 0] if n_classes > 1 else np.zeros(len(self), int)
        return codes


@dataclass(frozen=True)
class RoundSchedule:
    """Local SGD: replicas of each network train apart, and are averaged after each round.

    In a round, each of `n_replicas` takes one of its shards and goes through it `repeats` times.
    """

    n_replicas: int
    n_shards: int
    n_rounds: int
    repeats: int

    @classmethod
    def of(
        cls, n_rows: int, shard_rows: int, n_seen: int, n_steps: int, n_replicas: int
    ) -> "RoundSchedule":
        """The network that trains longest is to see `n_seen` rows in `n_steps`."""
        pace = min(
            max(1 / n_replicas, _FEWEST_STEPS / n_steps), 1
        )  # A replica's share of the steps.
        passes = pace * n_replicas * n_seen / n_rows
        fewest = N_ROUNDS * max(math.log2(n_replicas), 1)  # More replicas drift further apart.
        per_replica = math.ceil(max(n_rows / shard_rows / n_replicas, fewest / passes))
        repeats = max(round(passes / fewest), 1) if per_replica == 1 else 1
        n_rounds = max(round(passes * per_replica / repeats), 1)
        return cls(n_replicas, n_replicas * per_replica, n_rounds, repeats)

    def destinations(self, number: int, most_runs: int) -> Array:
        """The shards that chunk `number` is dealt to. If not to all, its neighbours fill in."""
        n_runs = min(self.n_shards, most_runs)
        places = (np.arange(n_runs) / n_runs + number * _GOLDEN) % 1
        return (np.floor(places * self.n_shards + 1e-9) % self.n_shards).astype(np.int64)


def run_bounds(n_rows: int, n_runs: int) -> Array:
    return np.arange(n_runs + 1) * n_rows // n_runs
