"""The keyword arguments that `MLP.fit` and `MLP.partial_fit` share, and their checks."""

from numbers import Integral
from typing import Any, NamedTuple

from densekit.engine.learner import Factors
from densekit.engine.threads import check_n_jobs
from densekit.errors import InputError
from densekit.formulas.losses import Loss, LossLike
from densekit.formulas.optimizers import Adam, Sgd
from densekit.spec.architecture import Architecture, layer_prefix
from densekit.training.trainer import Recipe
from densekit.validation import amount, choice

RATES = {"adam": 3e-3, "adamw": 3e-3, "sgd": 1e-2}  # The solvers that take steps on batches.
ITERATIONS = {"lbfgs": 1000, "lm": 200}  # Those that take all rows at once.
_ADAMW_DECAY = 0.01


class LossOptions(NamedTuple):
    loss: LossLike | None
    quantile: float
    delta: float


class StepOptions(NamedTuple):
    """How, and where, the weights are changed."""

    solver: str
    learning_rate: float | None
    momentum: float
    weight_decay: float | None
    alpha: float
    dropout: float
    frozen: tuple[Any, ...]
    n_jobs: int | None
    device: str

    @property
    def rate(self) -> float:
        if self.learning_rate is None:
            return RATES[self.solver]
        return amount(self.learning_rate, "learning_rate", zero=False)

    def recipe(self, architecture: Architecture, loss: Loss, batch_size: int) -> Recipe:
        solver, decay = choice(self.solver, "solver", RATES), self.weight_decay
        if decay is None:
            decay = _ADAMW_DECAY if solver == "adamw" else 0.0
        check_n_jobs(self.n_jobs)
        return Recipe(
            loss=loss,
            batch_size=batch_size,
            optimizer=Sgd(amount(self.momentum, "momentum", 1)) if solver == "sgd" else Adam(),
            learning_rate=self.rate,
            alpha=amount(self.alpha, "alpha"),
            weight_decay=amount(decay, "weight_decay"),
            dropout=amount(self.dropout, "dropout", 1),
            factors=dict.fromkeys(self.frozen_parameters(architecture), Factors(0, 0, 0)),
        )

    def frozen_parameters(self, architecture: Architecture) -> list[str]:
        """Return the names of the frozen layers' parameters."""
        depth = len(architecture.layers)
        for number in self.frozen:
            whole = isinstance(number, Integral) and not isinstance(number, bool)
            if not whole or not -depth <= int(number) < depth:
                raise InputError(
                    f"frozen holds {number!r}. Use layer numbers from 0 to {depth - 1}, or "
                    "negative ones that count from the end."
                )
        prefixes = tuple({layer_prefix(number % depth) for number in self.frozen})
        if len(prefixes) == depth:
            raise InputError("frozen holds every layer. Leave at least one to train.")
        return [name for name in architecture.shapes if name.startswith(prefixes)]
