"""What a solver is given."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from densekit.engine.samples import Samples
from densekit.formulas.losses import Link, Loss
from densekit.spec.architecture import Network
from densekit.spec.arrays import Array


@dataclass(frozen=True)
class SolverOptions:
    """The estimator's parameters that the solvers read, under the same names."""

    solver: str
    alpha: float
    batch_size: int | str
    learning_rate: str
    learning_rate_init: float
    power_t: float
    max_iter: int
    shuffle: bool
    tol: float
    verbose: int
    warm_start: bool
    momentum: float
    nesterovs_momentum: bool
    early_stopping: bool
    validation_fraction: float
    beta_1: float
    beta_2: float
    epsilon: float
    n_iter_no_change: float
    max_fun: int
    dropout: float
    precision: str | None
    n_jobs: int | None
    device: str

    @property
    def schedule(self) -> str:
        """The schedule of the learning rate, which only "sgd" has."""
        return self.learning_rate if self.solver == "sgd" else "constant"

    def inverse_scaled_rate(self, n_rows_seen: int) -> float:
        return float(self.learning_rate_init) / float((n_rows_seen + 1) ** self.power_t)


class TrainingProblem(NamedTuple):
    """One call of `fit` or, if `incremental`, of `partial_fit`."""

    options: SolverOptions
    network: Network  # Where training starts.
    loss: Loss
    link: Link
    samples: Samples
    validation: Samples | None  # From X_val and y_val.
    score: Callable[[Array, Array, Array | None], float]  # Of predictions, targets and weights.
    stratified: bool  # Whether rows are held out class by class.
    # scikit-learn's random stream. Seeding takes longer than training on one row, so it waits.
    rng: Callable[[], np.random.RandomState]
    incremental: bool
    # With class weights, the weight of an average row. Otherwise each batch is averaged by itself.
    mean_weight: float | None
