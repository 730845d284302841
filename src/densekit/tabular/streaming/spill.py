"""Encoded rows in a temporary file, from which any shard can be read without parsing."""

import os
import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import numpy as np

from densekit.errors import UnavailableError
from densekit.tabular.streaming.shards import RoundSchedule, Shard, run_bounds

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
