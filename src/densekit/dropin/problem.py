"""What a solver is given, and what it gives back."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_random_state

from densekit.engine.samples import Samples
from densekit.formulas.losses import Loss
from densekit.spec.architecture import Network


class Stream:
    """scikit-learn's random stream, which an integer seed starts afresh in every call.

    Seeding takes longer than training on one row, so it waits for the first draw.
    """

    def __init__(self, random_state: Any) -> None:
        self._random_state = random_state

    @cached_property
    def state(self) -> np.random.RandomState:
        state: np.random.RandomState = check_random_state(self._random_state)
        return state


class Problem(NamedTuple):
    network: Network  # Where training starts.
    loss: Loss
    samples: Samples
    validation: Samples | None  # From X_val and y_val.
    stream: Stream
    incremental: bool
    # With class weights, the weight of an average row. Otherwise each batch is averaged by itself.
    mean_weight: float | None


class Outcome(NamedTuple):
    network: Network
    shortfall: str = ""  # Why it did not converge, to be given as a warning.
    interrupted: bool = False
