"""`MLP.partial_fit`: one optimiser step for each call, on a trainer that is kept between calls.

A step on a small network takes microseconds, so all that can be is checked once and remembered.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from densekit.engine.samples import Samples, SparseRows, require_finite
from densekit.errors import DivergenceError, InputError
from densekit.formulas.losses import IDENTITY_LINK, GivenGradient, Loss
from densekit.messages import warn
from densekit.network.data import check_targets, checked_gradient, checked_samples, loss_and_network
from densekit.network.options import LossOptions, StepOptions
from densekit.spec.architecture import Architecture, Network
from densekit.spec.arrays import FLOATS, Array
from densekit.spec.details import OptimizerState, Scaling, TrainerState
from densekit.spec.record import Member
from densekit.training.trainer import Trainer
from densekit.validation import Seed, amount, generator, numbers

_STEPS_AHEAD = 256
_MOST_TRAINERS = 4  # For a loop that takes turns with several losses.
_QUICK_VALUES = 8192  # Beyond this, a dot product would wake BLAS's threads.
_LARGEST_SQUARE = 1e38
_LARGE_INPUT = 100


def warn_of_raw_units(scaling: Scaling | None) -> None:
    """`scaling` is that of the network's inputs in an earlier fit."""
    largest = 0 if scaling is None else (abs(scaling.centre) + scaling.scale).max()
    if largest > _LARGE_INPUT:
        warn(
            f"This network was fitted to inputs as large as {largest:.3g}, and partial_fit scales "
            "nothing, so its steps may undo the fit. Call fit again, or train on scaled inputs."
        )


class _Purpose(NamedTuple):
    """All that a trainer is built for, apart from its batch size."""

    architecture: Architecture
    dtype: np.dtype[Any]
    loss: Loss
    options: StepOptions
    sparse: bool


class OnlineTrainer:
    """A network's optimiser state, and the trainers that have lately taken steps with it.

    The trainer in use holds the state. A pickle or a copy holds the state alone.
    """

    def __init__(self, state: OptimizerState | None = None) -> None:
        self._state = state
        self._trainers: list[_Stepper] = []  # The last is in use.
        self._last_call: tuple[Any, ...] = ()  # All that the choice of that trainer depended on.

    def state(self) -> OptimizerState | None:
        if not self._trainers or not self._state:
            return self._state
        held = self._trainers[-1].trainer.state()
        return replace(self._state, step=held.step, moments=held.moments)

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
        call = model, losses, options, type(X), y.dtype, y.shape[1:]
        if call != self._last_call or (losses and callable(losses.loss)):
            self._choose(model, X, y, losses, options, random_state)
            self._last_call = call
        stepper = self._trainers[-1]
        samples = stepper.checked(X, y, weights)
        if len(samples.targets) > stepper.n_rows:
            self._choose(model, X, y, losses, options, random_state)
            stepper = self._trainers[-1]
        if learning_rate is None:
            learning_rate = stepper.trainer.learning_rate
        elif type(learning_rate) is not float or not 0 < learning_rate < math.inf:
            learning_rate = amount(learning_rate, "learning_rate")  # A schedule may reach zero.
        loss = stepper.step(samples, learning_rate)
        if not math.isfinite(loss):
            self._state, self._trainers, self._last_call = None, [], ()
            raise DivergenceError(
                "The loss or the weights would not be finite, so no step was taken and the "
                f"optimiser starts afresh. Lower the learning rate ({learning_rate:g}), or scale "
                "the data to a spread of about 1."
            )
        return loss

    def _choose(
        self,
        model: Member,
        X: Any,
        y: Array,
        losses: LossOptions | None,
        options: StepOptions,
        random_state: Seed,
    ) -> None:
        """Put a trainer that suits the call last in the list, holding the optimiser's state."""
        loss, network = (
            loss_and_network(model, y, losses) if losses else (GivenGradient(), model.network)
        )
        if not all(values.flags.writeable for values in network.parameters.values()):
            raise InputError("The weights are read-only, as they are in a callback. Train a copy.")
        for name, values in network.parameters.items():
            require_finite(values, name, network.dtype)
        n_rows = len(_checked_batch(network, loss, X, y, None))
        wanted = _Purpose(network.architecture, network.dtype, loss, options, hasattr(X, "tocsr"))
        known = [each for each in self._trainers if each.purpose == wanted]
        if known and known[0].n_rows >= n_rows:
            chosen = known[0]
            chosen.network = network
            if chosen is self._trainers[-1]:
                return
        else:
            # Room to spare, so that batches of growing size need few new trainers.
            chosen = _Stepper(network, wanted, 2 * n_rows if known else n_rows)
        solver, state = "sgd" if options.solver == "sgd" else "adam", self.state()
        if state is None or state.solver != solver:
            seed = int(generator(random_state).integers(2**32))
            state = OptimizerState(solver, options.rate, options.rate, seed)
        chosen.load(state)
        self._state = replace(state, moments=())
        others = [each for each in self._trainers if each not in known]
        self._trainers = [*others[1 - _MOST_TRAINERS :], chosen]


class _Stepper:
    """A trainer for one loss and one set of options, on batches of up to `n_rows`."""

    def __init__(self, network: Network, purpose: _Purpose, n_rows: int) -> None:
        self.n_rows, self.purpose = n_rows, purpose
        loss, options = purpose.loss, purpose.options
        recipe = options.recipe(network.architecture, loss, n_rows)
        self.trainer = Trainer(
            network, recipe, sparse=purpose.sparse, device=options.device, n_jobs=options.n_jobs
        )
        self._loss, self._alpha, self._dtype = loss, recipe.alpha, network.dtype
        self._summed = isinstance(loss, GivenGradient)
        self._any_targets = loss.link == IDENTITY_LINK
        self._n_inputs, n_outputs = network.architecture.n_inputs, network.architecture.n_outputs
        self._target_shapes = [(n_outputs,), (1,)] if loss.link.normalised else [(n_outputs,)]
        self.network = network

    def load(self, state: OptimizerState) -> None:
        parameters = dict(self.network.parameters)
        zeros = {name: np.zeros_like(values) for name, values in parameters.items()}
        moments = state.moments or (zeros,) * self.trainer.recipe.optimizer.n_states
        self.trainer.load(TrainerState(parameters, moments, state.step))
        self.trainer.seed = state.seed or 0
        self._plan()

    def _plan(self) -> None:
        steps = self._steps = self.trainer.coming_steps(_STEPS_AHEAD)
        self._columns = [steps[name] for name in ("rows", "loss_scale", "l2", "rate")]
        self._first = self.trainer.step

    def checked(self, X: Any, y: Array, weights: Any) -> Samples:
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
                    check_targets(targets, self._loss, self.network.architecture.n_outputs, "y")
                return Samples(X, targets, None)
        return _checked_batch(self.network, self._loss, X, y, weights)

    def step(self, samples: Samples, rate: float) -> float:
        trainer, weights = self.trainer, samples.weights
        place = trainer.step - self._first
        if place == _STEPS_AHEAD:
            self._plan()
            place = 0
        n_rows = len(samples.targets)
        share = 1 / (n_rows if weights is None else float(weights.sum(dtype=float)))
        sizes, loss_scales, penalties, rates = self._columns
        sizes[place], rates[place] = n_rows, rate
        loss_scales[place], penalties[place] = 1.0 if self._summed else share, self._alpha * share
        trainer.step += 1
        step = self._steps[place : place + 1]
        return trainer.learner.step_in_place(self.network.parameters, samples, step)


def _checked_batch(network: Network, loss: Loss, X: Any, y: Array, weights: Any) -> Samples:
    architecture = network.architecture
    X, y = X if hasattr(X, "tocsr") else numbers(X, "X"), np.atleast_1d(y)
    if X.ndim == 0 or (X.ndim == 1 and architecture.n_inputs > 1):  # One row, as in a call.
        X, y = X.reshape(1, -1), y.reshape(1, -1)
    if isinstance(loss, GivenGradient):
        y = checked_gradient(
            y, X.shape[:1], architecture.n_outputs, "output_gradient", network.dtype
        )
    samples = checked_samples(network, loss, X, y, weights)
    if not isinstance(samples.inputs, SparseRows):
        require_finite(samples.inputs, "X", network.dtype)
    return samples
