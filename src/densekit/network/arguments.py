"""The arguments that `MLP.fit` and `MLP.partial_fit` share: options, loss, rows and targets."""

from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from densekit.engine.learner import Factors
from densekit.engine.samples import Samples, require_finite
from densekit.engine.threads import check_n_jobs
from densekit.errors import InputError
from densekit.formulas.activations import ACTIVATIONS, Logistic
from densekit.formulas.losses import EXP_LINK, LOGISTIC_LINK, LOSSES, Gamma, Loss, LossLike, as_loss
from densekit.formulas.optimizers import Adam, Optimizer, Sgd, Soap
from densekit.spec.architecture import Architecture, Network, layer_prefix
from densekit.spec.arrays import Array, is_sparse
from densekit.spec.record import Member
from densekit.training.trainer import Recipe
from densekit.validation import amount, check_sample_weight, check_some_weight, choice, numbers

# The solvers that take steps on batches.
RATES = {"adam": 3e-3, "adamw": 3e-3, "soap": 1e-2, "sgd": 1e-2}
ITERATIONS = {"lbfgs": 1000, "lm": 200}  # Those that take all rows at once.
ADAM_SETTINGS = "beta_1", "beta_2", "epsilon"
_ADAMW_DECAY = 0.01


class LossOptions(NamedTuple):
    loss: LossLike | None
    quantile: float | tuple[float, ...]
    delta: float
    power: float


class StepOptions(NamedTuple):
    """How, and where, the weights are changed."""

    solver: str
    learning_rate: float | None
    momentum: float
    beta_1: float | None
    beta_2: float | None
    epsilon: float | None
    clip_norm: float | None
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

    def _optimizer(self) -> Optimizer:
        if self.solver == "sgd":
            self.refuse(*ADAM_SETTINGS)
            return Sgd(amount(self.momentum, "momentum", 1))
        usual = Soap() if self.solver == "soap" else Adam()
        return type(usual)(
            usual.beta_1 if self.beta_1 is None else amount(self.beta_1, "beta_1", 1),
            usual.beta_2 if self.beta_2 is None else amount(self.beta_2, "beta_2", 1),
            usual.epsilon if self.epsilon is None else amount(self.epsilon, "epsilon", zero=False),
        )

    def refuse(self, *names: str, **is_used: Any) -> None:
        """Raise an error if one of the named options is not None, or one of the others is true."""
        given = [name for name in names if getattr(self, name) is not None]
        if given := given + [name for name, used in is_used.items() if used]:
            raise InputError(
                f"solver={self.solver!r} cannot use {given[0]}. Leave it out, or use 'adam'."
            )

    def recipe(self, architecture: Architecture, loss: Loss, batch_size: int) -> Recipe:
        solver, decay = choice(self.solver, "solver", RATES), self.weight_decay
        if decay is None:
            decay = _ADAMW_DECAY if solver == "adamw" else 0.0
        check_n_jobs(self.n_jobs)
        clip = None if self.clip_norm is None else amount(self.clip_norm, "clip_norm", zero=False)
        return Recipe(
            loss=loss,
            batch_size=batch_size,
            optimizer=self._optimizer(),
            learning_rate=self.rate,
            alpha=amount(self.alpha, "alpha"),
            weight_decay=amount(decay, "weight_decay"),
            dropout=amount(self.dropout, "dropout", 1),
            factors=dict.fromkeys(self.frozen_parameters(architecture), Factors(0, 0, 0)),
            clip_norm=clip,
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


def loss_and_network(model: Member, y: Array, options: LossOptions) -> tuple[Loss, Network]:
    """Return the loss, and the network whose outputs it takes. That shares the model's arrays.

    A cross-entropy applies the logistic function or the softmax itself, and so takes the network
    without it.
    """
    network, architecture = model.network, model.network.architecture
    *hidden, last = architecture.layers
    named = options.loss or _usual_loss(y, model)
    if isinstance(options.quantile, tuple) and named != "quantile":
        raise InputError("A list in quantile needs loss='quantile'. Add that, or leave it out.")
    loss = as_loss(named, quantile=options.quantile, delta=options.delta, power=options.power)
    if isinstance(loss.setting, tuple) and len(loss.setting) != last.n_outputs:
        raise InputError(
            f"quantile lists {len(loss.setting)} level(s) for {last.n_outputs} output(s). Give "
            "one level, or one for each output."
        )
    if model.link.normalised and not loss.link.normalised:
        raise InputError(
            f"A softmax output is fitted by cross_entropy, not by loss={loss.name!r}. For any "
            "other loss, give its gradient to partial_fit as output_gradient."
        )
    if isinstance(last.activation, Logistic) and loss.link.normalised:
        raise InputError(
            "cross_entropy would squash a logistic output twice. Use output_activation='softmax', "
            "or loss='binary_cross_entropy'."
        )
    if isinstance(last.activation, Logistic) and loss.link == LOGISTIC_LINK:
        layers = (*hidden, replace(last, activation=ACTIVATIONS["identity"]))
        network = Network(replace(architecture, layers=layers), network.parameters)
    return loss, network


def _usual_loss(y: Array, model: Member) -> str:
    architecture = model.network.architecture
    output = architecture.layers[-1].activation.name
    if output == "logistic":
        return "binary_cross_entropy"
    if model.link.normalised or _holds_class_numbers(y, architecture):
        return "cross_entropy"
    return "binary_cross_entropy" if y.dtype == bool and output == "identity" else "squared_error"


def _holds_class_numbers(y: Array, architecture: Architecture) -> bool:
    return y.shape[1:] in ((), (1,)) and architecture.n_outputs > 1 and y.dtype.kind in "biu"


def checked_samples(
    network: Network, loss: Loss, X: Any, y: Array, weights: Any, suffix: str = ""
) -> Samples:
    """Check rows against the network and its loss. Errors add `suffix` to X's and y's names."""
    n_inputs, n_outputs = network.architecture.n_inputs, network.architecture.n_outputs
    if not is_sparse(X):
        X = numbers(X, f"X{suffix}")
        X = X[:, None] if X.ndim == 1 and n_inputs == 1 else X
    if X.ndim != 2 or X.shape[1] != n_inputs or not X.shape[0]:
        raise InputError(
            f"X{suffix} has shape {X.shape}. Give one or more rows of {n_inputs} inputs."
        )
    y = y[:, None] if y.ndim == 1 else y
    if loss.link == LOGISTIC_LINK and _holds_class_numbers(y, network.architecture):
        check_targets(y, LOSSES["cross_entropy"], n_outputs, f"y{suffix}")
        y = y == np.arange(n_outputs)  # Each class against the rest.
    if isinstance(loss.setting, tuple) and y.shape[1:] == (1,):  # Several quantiles of one target.
        y = y.repeat(n_outputs, axis=1)
    numbered = loss.link.normalised and y.shape[1:] == (1,)
    if y.shape != (X.shape[0], 1 if numbered else n_outputs):
        raise InputError(
            f"y{suffix} has shape {y.shape}, but {X.shape[0]} rows of {n_outputs} output(s) need "
            f"{(X.shape[0], n_outputs)}, or class numbers with loss='cross_entropy'."
        )
    if weights is not None:
        weights = check_sample_weight(weights, X.shape[0])
        check_some_weight(weights)
    samples = Samples.of(X, y, weights, network.dtype)
    check_targets(samples.targets, loss, n_outputs, f"y{suffix}")
    return samples


def checked_gradient(
    gradient: Array, leading: tuple[int, ...], n_outputs: int, name: str, dtype: np.dtype[Any]
) -> Array:
    """Return a gradient at the outputs as (rows, outputs). `leading` is the shape of X's rows."""
    shape = (*leading, n_outputs)
    if gradient.shape != shape and (n_outputs > 1 or gradient.shape != leading):
        raise InputError(f"{name} has shape {gradient.shape}. Give the outputs' shape, {shape}.")
    gradient = gradient.reshape(-1, n_outputs)
    require_finite(gradient, name, dtype)
    return gradient


def check_targets(y: Array, loss: Loss, n_outputs: int, name: str) -> None:
    if loss.link.normalised and n_outputs == 1:
        raise InputError("cross_entropy needs an output per class. Use binary_cross_entropy.")
    if loss.link.normalised and y.shape[1] == 1:
        wrong = (y < 0) | (y >= n_outputs) | (y % 1 != 0)
        rule = f"class numbers from 0 to {n_outputs - 1}"
    elif loss.link.normalised:
        wrong = (y < 0) | (abs(y.sum(1, keepdims=True) - 1) > 1e-3)
        rule = "probabilities that sum to 1"
    elif loss.link is LOGISTIC_LINK:
        wrong, rule = (y < 0) | (y > 1), "targets from 0 to 1"
    elif isinstance(loss, Gamma):
        wrong, rule = y <= 0, "targets above 0"
    elif loss.link is EXP_LINK:
        wrong, rule = y < 0, "targets of 0 or more"
    else:
        return
    if wrong.any():
        row, column = np.argwhere(wrong)[0]
        raise InputError(
            f"{name}, row {row} holds {y[row, column]:g}, but {loss.name} needs {rule}."
        )
