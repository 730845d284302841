"""One call's training problem, and scikit-learn's rule for stopping it or lowering its rate."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
from sklearn.model_selection import train_test_split

from densekit.engine.cpu.inference.runner import Runner
from densekit.engine.samples import Samples
from densekit.errors import InputError
from densekit.formulas.losses import Link, Loss
from densekit.spec.architecture import Network
from densekit.spec.arrays import Array, Parameters
from densekit.spec.record import Member
from densekit.training.divergence import network_losses
from densekit.training.driver import Work
from densekit.training.loop import BestCheckpoint
from densekit.training.trainer import Trainer

LEAST_RATE = 1e-6  # The adaptive schedule stops here.
_RATE_CUT = 5


class SolverOptions(SimpleNamespace):
    """A checked copy of the estimator's parameters, under the same names."""

    @property
    def schedule(self) -> str:
        """The schedule of the learning rate, which only "sgd" has."""
        return str(self.learning_rate) if self.solver == "sgd" else "constant"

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


@dataclass
class History:
    """The counters that go on from one call to the next, under scikit-learn's names."""

    t_: int = 0
    best_loss_: float | None = None
    best_validation_score_: float | None = None
    _no_improvement_count: int = 0


def _split(problem: TrainingProblem) -> tuple[Array, Samples | None]:
    """Return the positions to train on, and any validation rows, as scikit-learn chooses them."""
    samples, rows = problem.samples, np.arange(len(problem.samples), dtype=np.int64)
    if problem.validation is not None or not problem.options.early_stopping:
        return rows, problem.validation
    kept, held = train_test_split(
        rows,
        test_size=problem.options.validation_fraction,
        stratify=samples.targets.astype(bool) if problem.stratified else None,
        random_state=problem.rng(),
    )
    return kept, samples.take(held)


class _Scorer:
    """Scores parameters on validation rows as the estimator's `score` would: by accuracy or R²."""

    def __init__(self, problem: TrainingProblem, samples: Samples) -> None:
        self.rows = samples, np.arange(len(samples), dtype=np.int64)
        if len(samples) < 2 or not samples.total_weight(self.rows[1]):
            raise InputError(
                "The validation set is too small: it needs two rows and some weight. Raise "
                "validation_fraction, or give more rows."
            )
        self._problem, network = problem, problem.network
        self._arrays = {name: np.empty_like(values) for name, values in network.parameters.items()}
        member = Member(Network(network.architecture, self._arrays), problem.link)
        self._runner = Runner([member], network.dtype)

    def __call__(self, parameters: Parameters) -> float:
        samples = self.rows[0]
        for name, values in self._arrays.items():
            values[...] = parameters[name]
        outputs = self._runner(samples.inputs, self._problem.options.n_jobs)
        if not np.isfinite(outputs).all():
            return math.nan
        return self._problem.score(outputs, samples.targets, samples.weights)


class Plateau:
    """Holds rows out, and counts the epochs without a gain in `history`.

    `rows` are those left to train on. `best` holds the parameters that earned the best validation
    score, as a negative loss.
    """

    def __init__(self, problem: TrainingProblem, history: History) -> None:
        self.rows, held = _split(problem)
        self.history, self.best, self.stopped = history, BestCheckpoint(), False
        self.scores: list[float] = []
        self.losses: list[float] = []
        self._options, self._loss, self._n_epochs = problem.options, problem.loss, 0
        self._scorer = None if held is None else _Scorer(problem, held)
        if problem.options.early_stopping:
            self.history.best_loss_ = None
        if self._scorer and (old_score := history.best_validation_score_) is not None:
            # The old score came from other rows or weights, so it cannot be the one to beat.
            self.history.best_validation_score_ = None
            if self._validate(self._scorer, dict(problem.network.parameters)) != old_score:
                self.history._no_improvement_count = 0

    def curves(self) -> dict[str, list[float] | None]:
        """Return the validation curves as fitted attributes, which are None without such rows."""
        curves = {"validation_scores_": self.scores, "validation_loss_curve_": self.losses}
        return {name: curve if self._scorer else None for name, curve in curves.items()}

    def should_stop(self, trainer: Trainer, loss: float) -> Work[bool]:
        """Judge an epoch of "adam", "soap" or "sgd"."""
        self.history.t_ += len(self.rows)
        if self._scorer:
            self.losses.append((yield from trainer.mean_loss(*self._scorer.rows)))
        stalled = self._is_stalled(loss, ".8f", trainer.learner.read)
        if self._options.schedule == "invscaling":
            trainer.learning_rate = self._options.inverse_scaled_rate(self.history.t_)
        if stalled:
            self._leave_plateau(trainer)
        return self.stopped

    def on_step(self, network: Network, loss: float) -> bool:
        """Judge a step of "lm", which watches its training loss by itself."""
        if self._scorer:
            losses = network_losses(network, self._loss, self._scorer.rows[0])
            self.losses.append(float(losses.sum()))
        stalled = self._is_stalled(loss, ".8g", dict(network.parameters).copy)
        return bool(stalled and self._options.early_stopping)

    def _is_stalled(self, loss: float, style: str, read: Callable[[], Parameters]) -> bool:
        options, history, gained = self._options, self.history, False
        self._n_epochs += 1
        self._say(f"Iteration {self._n_epochs}, loss = {loss:{style}}")
        if self._scorer:
            best_score = -self.best.loss
            self.scores.append(self._validate(self._scorer, read()))
            self._say(f"Validation score: {self.scores[-1]:f}")
            gained = self.scores[-1] >= best_score + options.tol
        if not options.early_stopping:
            least = math.inf if history.best_loss_ is None else history.best_loss_
            gained = loss <= least - options.tol
            history.best_loss_ = min(least, loss)
        history._no_improvement_count = 0 if gained else history._no_improvement_count + 1
        return bool(history._no_improvement_count > options.n_iter_no_change)

    def _validate(self, scorer: _Scorer, parameters: Parameters) -> float:
        score = scorer(parameters)
        self.best.offer(-score, lambda: parameters.copy)
        if self.best.snapshot:
            self.history.best_validation_score_ = -self.best.loss
        return score

    def _leave_plateau(self, trainer: Trainer) -> None:
        options = self._options
        if options.schedule != "adaptive":
            self.stopped, action = True, "Stopping."
        elif trainer.learning_rate <= LEAST_RATE:
            self.stopped, action = True, "Learning rate too small. Stopping."
        else:
            trainer.learning_rate /= _RATE_CUT
            self.history._no_improvement_count = 0
            action = f"Setting learning rate to {trainer.learning_rate:f}"
        watched = "Validation score" if options.early_stopping else "Training loss"
        self._say(
            f"{watched} did not improve more than tol={options.tol:f} "
            f"for {options.n_iter_no_change} consecutive epochs. {action}"
        )

    def _say(self, line: str) -> None:
        if self._options.verbose:
            print(line)
