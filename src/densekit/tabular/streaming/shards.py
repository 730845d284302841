"""Shards of encoded rows that each resemble the whole table: how many there are, how chunks are
dealt into them, and the temporary file that holds them on one machine.
"""

import math
import os
import pickle
import shutil
import tempfile
import threading
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from densekit.errors import UnavailableError
from densekit.spec.arrays import Array
from densekit.tabular.portfolio import N_ROUNDS, NetworkConfig

_GOLDEN = (5**0.5 - 1) / 2  # Its multiples fill the unit interval evenly, however many are taken.
_FEWEST_STEPS = 2_000  # With fewer, a replica's networks would hardly have begun.
_STEPS_PER_REPLICA_SQUARED = 2_000  # With fewer, averaging costs more than the replicas save.
_MOST_PIECES = 512  # Of a chunk in the temporary file. Each takes one read.
_ON_DISK = "/var/tmp"  # Many systems keep /tmp in memory.


@dataclass(frozen=True, eq=False)
class Shard:
    """Encoded rows with their targets. Every array has a value, or a row of them, for each."""

    inputs: Array
    values: Array
    weights: Array  # Without the class weights.
    held: Array  # Whether it is held out.
    groups: Array

    @classmethod
    def joined(cls, shards: Sequence["Shard"]) -> "Shard":
        return cls(*map(np.concatenate, zip(*(vars(s).values() for s in shards), strict=True)))

    def __len__(self) -> int:
        return len(self.inputs)

    def __sizeof__(self) -> int:
        """Dask goes by this when it places data or moves it to disk."""
        return sum(array.nbytes for array in vars(self).values())

    def take(self, rows: Array) -> "Shard":
        return Shard(*(array.take(rows, axis=0) for array in vars(self).values()))

    def piece(self, number: int, count: int) -> "Shard":
        """Return one of `count` even slices."""
        rows = slice(number * len(self) // count, (number + 1) * len(self) // count)
        return Shard(*(array[rows] for array in vars(self).values()))

    def weights_with(self, class_factors: Array) -> Array:
        return np.asarray(self.weights * class_factors[self.classes(len(class_factors))])

    def classes(self, n_classes: int) -> Array:
        """Quantities count as all of one class."""
        return self.values[:, 0] if n_classes > 1 else np.zeros(len(self), int)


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
    def of(cls, longest: NetworkConfig, n_rows: int, shard_rows: int, most: int) -> "RoundSchedule":
        """Plan for the network that trains longest, on at `most` so many replicas."""
        n_steps, shard_rows = longest.n_steps, max(shard_rows, 2 * longest.batch_size)
        useful = max(math.isqrt(n_steps // _STEPS_PER_REPLICA_SQUARED), 2)
        n_replicas = min(most, useful, max(n_rows // longest.batch_size, 1))
        pace = min(max(1 / n_replicas, _FEWEST_STEPS / n_steps), 1)  # A replica's share of steps.
        passes = pace * n_replicas * longest.n_seen / n_rows
        fewest = N_ROUNDS * max(math.log2(n_replicas), 1)  # More replicas drift further apart.
        per_replica = math.ceil(max(n_rows / shard_rows / n_replicas, fewest / passes))
        repeats = max(round(passes / fewest), 1) if per_replica == 1 else 1
        n_rounds = max(round(passes * per_replica / repeats), 1)
        return cls(n_replicas, n_replicas * per_replica, n_rounds, repeats)

    def destinations(self, number: int, most_pieces: int) -> list[int]:
        """The shard for each piece of chunk `number`. Its neighbours fill any that it misses."""
        count = min(self.n_shards, most_pieces)
        places = (np.arange(count) / count + number * _GOLDEN) % 1
        return [int(place * self.n_shards + 1e-9) % self.n_shards for place in places.tolist()]


class Spill:
    """A temporary file that takes the rows chunk by chunk, and gives them back shard by shard.

    It has no name and only its owner can read it, so even a kill leaves nothing behind.
    """

    def __init__(self, schedule: RoundSchedule, n_bytes: int) -> None:
        is_chosen = "TMPDIR" in os.environ or not os.access(_ON_DISK, os.W_OK)
        self._folder = tempfile.gettempdir() if is_chosen else _ON_DISK
        if (free := shutil.disk_usage(self._folder).free) < n_bytes:
            raise self._no_room(f"they need {n_bytes / 1e9:.1f} GB and {free / 1e9:.1f} GB is free")
        self.file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
        self._schedule, self._lock = schedule, threading.Lock()
        self._starts: dict[int, list[int]] = defaultdict(list)  # Of each shard's pieces.

    def add(self, rows: Shard, number: int) -> None:
        destinations = self._schedule.destinations(number, _MOST_PIECES)
        try:
            for piece, shard in enumerate(destinations):
                self._starts[shard].append(self.file.tell())
                pickle.dump(rows.piece(piece, len(destinations)), self.file, protocol=5)
            self.file.flush()
        except OSError as error:
            raise self._no_room(error.strerror or str(error)) from error

    def shard(self, number: int) -> Shard:
        pieces = []
        with self._lock:  # The next shard may be being read ahead.
            for start in self._starts[number]:
                self.file.seek(start)
                pieces.append(pickle.load(self.file))
        return Shard.joined(pieces)

    def _no_room(self, cause: str) -> UnavailableError:
        return UnavailableError(
            f"The shuffled rows cannot be kept in {self._folder}: {cause}. "
            "Set TMPDIR to a folder on a disk with room."
        )
