"""scikit-learn's rule for the end of an epoch: stop, go on, or lower the learning rate."""

import math
from dataclasses import replace

import numpy as np
from sklearn.model_selection import train_test_split

from densekit.dropin.problem import History, Problem
from densekit.engine.cpu.runner import Runner
from densekit.engine.samples import Samples
from densekit.errors import InputError
from densekit.spec.architecture import Network
from densekit.spec.arrays import Array, Parameters
from densekit.spec.record import Member
from densekit.training.divergence import network_losses
from densekit.training.driver import Work
from densekit.training.stopping import BestCheckpoint
from densekit.training.trainer import Trainer

LEAST_RATE = 1e-6  # The adaptive schedule stops here.
_RATE_CUT = 5


def hold_out(problem: Problem) -> tuple[Array, Samples]:
    """Split as scikit-learn does. Return the positions to train on, and the other rows."""
    samples = problem.samples
    kept, held = train_test_split(
        np.arange(len(samples), dtype=np.int64),
        test_size=problem.options.validation_fraction,
        stratify=samples.targets.astype(bool) if problem.stratified else None,
        random_state=problem.rng.state,
    )
    return kept, samples.take(held)


class Scorer:
    """Scores parameters on validation rows as the estimator's `score` would: by accuracy or R²."""

    def __init__(self, problem: Problem, samples: Samples) -> None:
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
    """Counts the epochs without a gain, in its own copy of the `history`.

    `best` holds the parameters that earned the best validation score, as a negative loss.
    """

    def __init__(
        self, problem: Problem, history: History, n_rows: int, scorer: Scorer | None
    ) -> None:
        self.history = replace(history)
        self.stopped = False
        self.scores: list[float] = []
        self.losses: list[float] = []
        self.best = BestCheckpoint()
        self._options, self._n_rows, self._scorer = problem.options, n_rows, scorer
        self._n_epochs = 0
        if problem.options.early_stopping:
            self.history.best_loss_ = None
        if scorer and history.best_validation_score_ is not None:
            # The old score came from other rows or weights, so it cannot be the one to beat.
            self.history.best_validation_score_ = None
            parameters = dict(problem.network.parameters)
            if self._validate(scorer, parameters) != history.best_validation_score_:
                self.history._no_improvement_count = 0

    def should_stop(self, trainer: Trainer, loss: float) -> Work[bool]:
        options, history = self._options, self.history
        self._n_epochs += 1
        history.t_ += self._n_rows
        self._say(f"Iteration {self._n_epochs}, loss = {loss:.8f}")
        gained = False
        if self._scorer:
            self.losses.append((yield from trainer.mean_loss(*self._scorer.rows)))
            best_score = -self.best.loss
            self.scores.append(self._validate(self._scorer, trainer.learner.read()))
            self._say(f"Validation score: {self.scores[-1]:f}")
            gained = self.scores[-1] >= best_score + options.tol
        if not options.early_stopping:
            least = math.inf if history.best_loss_ is None else history.best_loss_
            gained = loss <= least - options.tol
            history.best_loss_ = min(least, loss)
        history._no_improvement_count = 0 if gained else history._no_improvement_count + 1
        if options.schedule == "invscaling":
            trainer.learning_rate = options.inverse_scaled_rate(history.t_)
        if history._no_improvement_count > options.n_iter_no_change:
            self._leave_plateau(trainer)
        return self.stopped

    def _validate(self, scorer: Scorer, parameters: Parameters) -> float:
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


class StepJudge:
    """The same early stopping for "lm", whose every step counts as an epoch."""

    def __init__(self, problem: Problem, scorer: Scorer | None) -> None:
        self.scores: list[float] = []
        self.losses: list[float] = []
        self.best = BestCheckpoint()
        self._problem, self._scorer = problem, scorer
        self._n_steps = self._n_without_gain = 0

    def should_stop(self, network: Network, loss: float) -> bool:
        options, parameters = self._problem.options, dict(network.parameters)
        self._n_steps += 1
        if options.verbose:
            print(f"Iteration {self._n_steps}, loss = {loss:.8g}")
        if self._scorer is None:
            return False
        score = self._scorer(parameters)
        if options.verbose:
            print(f"Validation score: {score:f}")
        self.scores.append(score)
        self.losses.append(
            float(network_losses(network, self._problem.loss, self._scorer.rows).sum())
        )
        gained = score >= options.tol - self.best.loss
        self._n_without_gain = 0 if gained else self._n_without_gain + 1
        self.best.offer(-score, lambda: parameters.copy)
        return options.early_stopping and self._n_without_gain > options.n_iter_no_change
