"""scikit-learn's rule for the end of an epoch: stop, go on, or lower the learning rate."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from densekit.dropin.validation import Validation
from densekit.spec.arrays import Parameters
from densekit.training.trainer import Trainer, Work

if TYPE_CHECKING:
    from densekit.dropin.base import Perceptron

LEAST_RATE = 1e-6  # The adaptive schedule stops here.
_RATE_CUT = 5


def schedule_of(model: Perceptron) -> str:
    return model.learning_rate if model.solver == "sgd" else "constant"


def inverse_scaled_rate(model: Perceptron) -> float:
    return float(model.learning_rate_init) / float((model.t_ + 1) ** model.power_t)


class Plateau:
    """Counts the epochs without a gain, and keeps the model's counters up to date.

    `best_parameters` are those that earned the model's `best_validation_score_`.
    """

    def __init__(self, model: Perceptron, n_rows: int, validation: Validation | None) -> None:
        self.stopped = False
        self.scores: list[float] = []
        self.validation_losses: list[float] = []
        self.best_parameters: Parameters | None = None
        self._model, self._n_rows, self._validation = model, n_rows, validation

    def best(self) -> Parameters | None:
        return self.best_parameters

    def should_stop(self, trainer: Trainer, loss: float) -> Work[bool]:
        model = self._model
        model.n_iter_ += 1
        model.t_ += self._n_rows
        model.loss_ = loss
        self._say(f"Iteration {model.n_iter_}, loss = {loss:.8f}")
        gained = False
        if self._validation:
            self.validation_losses.append((yield from trainer.mean_loss(*self._validation.rows)))
            gained = self._validate(self._validation, trainer.learner.read())
        if not model.early_stopping:
            least = math.inf if model.best_loss_ is None else model.best_loss_
            gained = loss <= least - model.tol
            model.best_loss_ = min(least, loss)
        model._no_improvement_count = 0 if gained else model._no_improvement_count + 1
        if schedule_of(model) == "invscaling":
            trainer.learning_rate = inverse_scaled_rate(model)
        if model._no_improvement_count > model.n_iter_no_change:
            self._leave_plateau(trainer)
        return self.stopped

    def _validate(self, validation: Validation, parameters: Parameters) -> bool:
        model, score = self._model, validation.score(parameters)
        best = -math.inf if model.best_validation_score_ is None else model.best_validation_score_
        self._say(f"Validation score: {score:f}")
        if score > best:
            model.best_validation_score_ = score
            self.best_parameters = parameters
        self.scores.append(score)
        return bool(score >= best + model.tol)

    def _leave_plateau(self, trainer: Trainer) -> None:
        model = self._model
        if schedule_of(model) != "adaptive":
            self.stopped, action = True, "Stopping."
        elif trainer.learning_rate <= LEAST_RATE:
            self.stopped, action = True, "Learning rate too small. Stopping."
        else:
            trainer.learning_rate /= _RATE_CUT
            model._no_improvement_count = 0
            action = f"Setting learning rate to {trainer.learning_rate:f}"
        watched = "Validation score" if model.early_stopping else "Training loss"
        self._say(
            f"{watched} did not improve more than tol={model.tol:f} "
            f"for {model.n_iter_no_change} consecutive epochs. {action}"
        )

    def _say(self, line: str) -> None:
        if self._model.verbose:
            print(line)
