"""What the user asked of a streamed fit, in a form that can be sent to other processes."""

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


class RngStream(IntEnum):
    """Each use of chance has its own stream, so that none depends on what ran before it."""

    SAMPLE = 0
    FOLDS = 1
    DEAL = 2
    START = 3
    SHARDS = 4
    ROUND = 5
    TEXTS = 6


class StreamedJob:
    """The options of a streamed fit, with its seed drawn and its chunks sized."""

    def __init__(
        self, name: str, roles: Roles, task: TaskName | None, options: TabularOptions, seed: Any
    ) -> None:
        """`name` is the table's, for errors. `seed` is that of a checkpoint that is resumed."""
        self.name, self.roles, self.task, self.options = name, roles, task, options
        if seed is None or isinstance(options.random_state, Integral):
            seed = int(generator(options.random_state).integers(2**32))
        self.seed = seed
        # Chunks, the sample and shards are each about this large.
        self.chunk_bytes = min(Budget.of(options.memory_limit).chunk, _AMPLE_CHUNK)

    def identity(self) -> list[Any]:
        """Return all that a resumed fit must have in common with the first."""
        options, columns = self.options, (self.roles.overrides, self.roles.others)
        learning = options.effort, options.class_weight, options.loss, options.levels
        return [*columns, *learning, self.seed, self.chunk_bytes]

    def rng(self, stream: RngStream, *numbers: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, stream, *numbers])
