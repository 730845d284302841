"""`MLP.partial_fit`: one optimiser step for each call, on a trainer that is kept between calls.

A step on a small network takes microseconds, so all that can be is checked once and remembered.
"""

import math
from typing import Any

import numpy as np

from densekit.engine.samples import Samples, require_finite
from densekit.errors import DivergenceError, InputError
from densekit.formulas.losses import IDENTITY_LINK, GivenGradient, Loss
from densekit.messages import warn
from densekit.network import arguments
from densekit.network.arguments import LossOptions, StepOptions
from densekit.spec.architecture import Network
from densekit.spec.arrays import FLOATS, Array, is_sparse
from densekit.spec.details import OptimizerState, Scaling
from densekit.spec.record import Member
from densekit.training.reuse import LiveOptimizer
from densekit.training.trainer import Trainer
from densekit.validation import Seed, amount, generator, numbers

_STEPS_AHEAD = 256
_SPARE_TRAINERS = 3  # For a loop that takes turns with several losses.
_QUICK_VALUES = 8192  # Beyond this, a dot product would wake BLAS's threads.
_LARGEST_SQUARE = 1e38
_LARGE_INPUT = 100


def warn_of_raw_units(scaling: Scaling | None) -> None:
    """Warn if the inputs of an earlier fit, which had this scaling, were large."""
    largest = 0 if scaling is None else (abs(scaling.centre) + scaling.scale).max()
    if largest > _LARGE_INPUT:
        warn(
            f"This network was fitted to inputs as large as {largest:.3g}, and partial_fit scales "
            "nothing, so its steps may undo the fit. Call fit again, or train on scaled inputs."
        )


class OnlineTrainer:
    """Takes a network's steps, and keeps its optimiser. A pickle or a copy holds that alone."""

    _trainer: Trainer | None = None
    _last_call: tuple[Any, ...] = ()  # All that the choice of the trainer depended on.

    def __init__(self, state: OptimizerState | None = None) -> None:
        self._optimizer = LiveOptimizer(state, _SPARE_TRAINERS) if state else None

    def state(self) -> OptimizerState | None:
        return self._optimizer.state() if self._optimizer else None

    def __reduce__(self) -> tuple[Any, ...]:
        return OnlineTrainer, (self.state(),)

    def step(
        self,
        model: Member,
        rows: tuple[Any, Array, Any],
        losses: LossOptions | None,
        options: StepOptions,
        learning_rate: float | None,
        random_state: Seed,
    ) -> float:
        """Change the model's arrays in place, and return the objective before the step.

        `rows` is X, the targets and their weights. With no `losses`, the targets are gradients.
        """
        X, y, weights = rows
        # A user's function is traced on every call, since what it refers to may have changed.
        own = losses and callable(losses.loss) and arguments.loss_and_network(model, y, losses)[0]
        call = model, own or losses, options, type(X), y.dtype, y.shape[1:]
        trainer = self._trainer
        if not trainer or call != self._last_call:
            trainer = self._prepare(model, X, y, losses, options, random_state)
            self._last_call = call
        samples = self._checked(X, y, weights)
        if len(samples.targets) > trainer.recipe.batch_size:
            # Room to spare, so that batches of growing size need few new trainers.
            trainer = self._prepare(model, X, y, losses, options, random_state, room=2)
        if learning_rate is None:
            learning_rate = trainer.learning_rate
        elif type(learning_rate) is not float or not 0 < learning_rate < math.inf:
            learning_rate = amount(learning_rate, "learning_rate")  # A schedule may reach zero.
        loss = self._step(trainer, samples, learning_rate)
        if not math.isfinite(loss):
            self._optimizer = self._trainer = None
            raise DivergenceError(
                "The loss or the weights would not be finite, so no step was taken and the "
                f"optimiser starts afresh. Lower the learning rate ({learning_rate:g}), or scale "
                "the data to a spread of about 1."
            )
        return loss

    def _prepare(
        self,
        model: Member,
        X: Any,
        y: Array,
        losses: LossOptions | None,
        options: StepOptions,
        random_state: Seed,
        room: int = 1,
    ) -> Trainer:
        """Check the call in full, and change to a trainer for `room` times as many rows."""
        loss, network = (
            arguments.loss_and_network(model, y, losses)
            if losses
            else (GivenGradient(), model.network)
        )
        for name, values in network.parameters.items():
            if not values.flags.writeable:
                raise InputError(
                    "The weights are read-only, as they are in a callback. Train a copy."
                )
            require_finite(values, name, network.dtype)
        n_rows = room * len(_checked_batch(network, loss, X, y, None))
        recipe = options.recipe(network.architecture, loss, n_rows)
        optimizer, solver = self._optimizer, "adam" if options.solver == "adamw" else options.solver
        if optimizer is None or optimizer.settings.solver != solver:
            seed = int(generator(random_state).integers(2**32))
            state = OptimizerState(solver, options.rate, options.rate, seed)
            optimizer = LiveOptimizer(state, _SPARE_TRAINERS)
        sparse, device, n_jobs = is_sparse(X), options.device, options.n_jobs
        trainer = optimizer.trainer(
            network, recipe, n_rows, sparse=sparse, device=device, n_jobs=n_jobs
        )
        if trainer is not self._trainer:
            trainer.seed = optimizer.settings.seed or 0
            self._plan(trainer)
        self._optimizer, self._trainer = optimizer, trainer
        self._network, self._loss, self._dtype = network, loss, network.dtype
        self._summed, self._any_targets = not losses, loss.link == IDENTITY_LINK
        self._n_inputs, n_outputs = network.architecture.n_inputs, network.architecture.n_outputs
        self._target_shapes = [(n_outputs,), (1,)] if loss.link.normalised else [(n_outputs,)]
        return trainer

    def _plan(self, trainer: Trainer) -> None:
        steps = self._steps = trainer.coming_steps(_STEPS_AHEAD)
        self._columns = [steps[name] for name in ("rows", "loss_scale", "l2", "rate")]
        self._first = trainer.step

    def _checked(self, X: Any, y: Array, weights: Any) -> Samples:
        """Take a small batch that is plainly good as it is, and check any other in full."""
        if weights is None and type(X) is np.ndarray and X.ndim == 2 and X.dtype in FLOATS:
            targets = np.ascontiguousarray(y[:, None] if y.ndim == 1 else y, self._dtype)
            if (
                targets.shape[1:] in self._target_shapes
                and X.shape == (len(targets), self._n_inputs)
                and 0 < X.size + targets.size <= _QUICK_VALUES
                and X.flags.carray
                and np.vdot(X, X) < _LARGEST_SQUARE
                and np.vdot(targets, targets) < _LARGEST_SQUARE
            ):
                if not self._any_targets:
                    arguments.check_targets(
                        targets, self._loss, self._network.architecture.n_outputs, "y"
                    )
                return Samples(X, targets, None)
        return _checked_batch(self._network, self._loss, X, y, weights)

    def _step(self, trainer: Trainer, samples: Samples, rate: float) -> float:
        if trainer.step - self._first == _STEPS_AHEAD:
            self._plan(trainer)
        place, n_rows, weights = trainer.step - self._first, len(samples.targets), samples.weights
        share = 1 / (n_rows if weights is None else float(weights.sum(dtype=float)))
        sizes, loss_scales, penalties, rates = self._columns
        sizes[place], rates[place], penalties[place] = n_rows, rate, trainer.recipe.alpha * share
        loss_scales[place] = 1.0 if self._summed else share
        step = self._steps[place : place + 1]
        loss = trainer.learner.step_in_place(self._network.parameters, samples, step)
        trainer.advance(1)
        return loss


def _checked_batch(network: Network, loss: Loss, X: Any, y: Array, weights: Any) -> Samples:
    architecture = network.architecture
    X, y = X if is_sparse(X) else numbers(X, "X"), np.atleast_1d(y)
    if X.ndim == 0 or (X.ndim == 1 and architecture.n_inputs > 1):  # One row, as in a call.
        X, y = X.reshape(1, -1), y.reshape(1, -1)
    if isinstance(loss, GivenGradient):
        leading, n_outputs = X.shape[:1], architecture.n_outputs
        y = arguments.checked_gradient(y, leading, n_outputs, "output_gradient", network.dtype)
    samples = arguments.checked_samples(network, loss, X, y, weights)
    require_finite(samples.inputs, "X", network.dtype)
    return samples
