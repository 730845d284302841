"""What the user asked for, in a form that can be sent to other processes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from numbers import Integral
from typing import Any

import numpy as np

from densekit.tables.io.memory import Budget
from densekit.tables.schema.roles import Roles
from densekit.tables.schema.targets import Task
from densekit.tabular.plans import EFFORTS
from densekit.validation import amount, choice, generator

_AMPLE_PIECE = 52_000_000  # Larger ones are no quicker. So any limit from 1 GB up gives one model.


class Draw(IntEnum):
    """Each use of chance has its own stream, so that none depends on what ran before it."""

    SAMPLE = 0
    FOLDS = 1
    DEAL = 2
    START = 3
    BLOCKS = 4
    ROUND = 5


@dataclass(frozen=True)
class Job:
    name: str  # Of the table, for errors.
    roles: Roles
    task: Task | None
    effort: str
    class_weight: Any
    seed: int
    piece_bytes: int  # Pieces, the sample and blocks are each about this large.
    # For training, however much of a time limit the reading takes. A resumed fit may change it.
    least_seconds: float = field(repr=False)

    @classmethod
    def of(
        cls,
        name: str,
        roles: Roles,
        task: Task | None,
        settings: Mapping[str, Any],
        seed: int | None,
    ) -> "Job":
        """`settings` are an estimator's parameters, and `seed` is a resumed checkpoint's."""
        if seed is None or isinstance(settings["random_state"], Integral):
            seed = int(generator(settings["random_state"]).integers(2**32))
        effort = choice(settings["effort"], "effort", EFFORTS)
        piece_bytes = min(Budget.of(settings["memory_limit"]).piece, _AMPLE_PIECE)
        seconds = amount(settings["time_limit"] or 0, "time_limit") / 4
        return cls(
            name, roles, task, effort, settings.get("class_weight"), seed, piece_bytes, seconds
        )

    def chance(self, draw: Draw, *numbers: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, draw, *numbers])
