"""Encoded rows, and how chunks are dealt into shards that each resemble the whole table."""

import math
import os
import shutil
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO

import numpy as np

from densekit.errors import UnavailableError
from densekit.spec.arrays import Array
from densekit.tabular.members.portfolio import N_ROUNDS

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


_MOST_RUNS = 512  # Of a chunk. Each takes one read.
_ON_DISK = "/var/tmp"  # Many systems keep /tmp in memory.


class Spill:
    """Takes the rows chunk by chunk, and gives them back shard by shard."""

    def __init__(self, file: IO[bytes], schedule: RoundSchedule) -> None:
        self._file, self._schedule = file, schedule
        self._lock = threading.Lock()
        self._empty: Shard | None = None
        # For each chunk: where its inputs and its targets start, and how many rows it has.
        self._chunks: list[tuple[int, int, int]] = []
        self._destinations: list[np.ndarray] = []

    def add(self, rows: Shard) -> None:
        start = self._file.tell()
        try:
            self._file.write(rows.inputs.reshape(-1).view(np.uint8).data)
            self._file.write(rows.targets.view(np.uint8).data)
            self._file.flush()
        except OSError as error:
            raise _no_room(error.strerror or str(error)) from error
        self._empty = rows.take(np.arange(0))
        self._destinations.append(self._schedule.destinations(len(self._chunks), _MOST_RUNS))
        self._chunks.append((start, start + rows.inputs.nbytes, len(rows)))

    def shard(self, number: int) -> Shard:
        with self._lock:  # The next shard may be being read ahead.
            return self._read(number)

    def _read(self, number: int) -> Shard:
        assert self._empty is not None
        destinations = np.array(self._destinations)
        runs = []
        for chunk, run in np.argwhere(destinations == number).tolist():
            *starts, n_rows = self._chunks[chunk]
            first, end = run_bounds(n_rows, destinations.shape[1])[run : run + 2].tolist()
            runs.append((starts, first, end))
        size = sum(end - first for _, first, end in runs)
        arrays = []
        for part, like in enumerate((self._empty.inputs, self._empty.targets)):
            array, filled = np.empty((size, *like.shape[1:]), like.dtype), 0
            row_bytes, space = array.strides[0], array.reshape(-1).view(np.uint8).data
            for starts, first, end in runs:
                self._file.seek(starts[part] + first * row_bytes)
                own = space[filled : filled + (end - first) * row_bytes]
                filled += self._file.readinto(own)  # type: ignore[attr-defined]
            arrays.append(array)
        return Shard(*arrays)


@contextmanager
def spilling(schedule: RoundSchedule, n_bytes: int) -> Iterator[Spill]:
    """The file has no name and only its owner can read it, so even a kill leaves nothing behind."""
    if (free := shutil.disk_usage(_folder()).free) < n_bytes:
        raise _no_room(f"they need {n_bytes / 1e9:.1f} GB and {free / 1e9:.1f} GB is free")
    with tempfile.TemporaryFile(dir=_folder()) as file:
        yield Spill(file, schedule)


def _folder() -> str:
    chosen = "TMPDIR" in os.environ or not os.access(_ON_DISK, os.W_OK)
    return tempfile.gettempdir() if chosen else _ON_DISK


def _no_room(cause: str) -> UnavailableError:
    return UnavailableError(
        f"The shuffled rows cannot be kept in {_folder()}: {cause}. "
        "Set TMPDIR to a folder on a disk with room."
    )
