"""What the user asked of a streamed fit, in a form that can be sent to other processes."""

from dataclasses import dataclass
from enum import IntEnum
from numbers import Integral
from typing import Any

import numpy as np

from densekit.tables.io.memory import Budget
from densekit.tables.preparation.roles import Roles
from densekit.tables.preparation.targets import TaskName
from densekit.tabular.options import TabularOptions
from densekit.validation import generator

_AMPLE_CHUNK = 52_000_000  # Larger ones are no quicker. So any limit from 1 GB up gives one model.
_TRAINING_SHARE = 0.25  # Of a time limit, at the least, however long the reading takes.


class RngStream(IntEnum):
    """Each use of chance has its own stream, so that none depends on what ran before it."""

    SAMPLE = 0
    FOLDS = 1
    DEAL = 2
    START = 3
    SHARDS = 4
    ROUND = 5
    TEXTS = 6
    BACKTEST = 7


@dataclass(frozen=True)
class StreamedJob:
    """The options of a streamed fit, with its seed drawn and its chunks sized."""

    name: str  # Of the table, for errors.
    roles: Roles
    task: TaskName | None
    options: TabularOptions
    seed: int
    chunk_bytes: int  # Chunks, the sample and shards are each about this large.

    @classmethod
    def of(
        cls,
        name: str,
        roles: Roles,
        task: TaskName | None,
        options: TabularOptions,
        seed: int | None,
    ) -> "StreamedJob":
        """`seed` is that of a checkpoint that is being resumed."""
        if seed is None or isinstance(options.random_state, Integral):
            seed = int(generator(options.random_state).integers(2**32))
        chunk_bytes = min(Budget.of(options.memory_limit).chunk, _AMPLE_CHUNK)
        return cls(name, roles, task, options, seed, chunk_bytes)

    @property
    def least_seconds(self) -> float:
        return _TRAINING_SHARE * (self.options.time_limit or 0)

    def identity(self) -> list[Any]:
        """Return all that a resumed fit must have in common with the first."""
        columns = self.roles.overrides, self.roles.others
        return [*columns, *self.options.deciding(), self.seed, self.chunk_bytes]

    def rng(self, stream: RngStream, *numbers: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, stream, *numbers])
