"""The multilayer perceptron."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import pairwise
from numbers import Integral
from typing import Any, Self

import numpy as np

from densekit import validation
from densekit.engine.samples import require_finite
from densekit.errors import InputError
from densekit.formulas.activations import ActivationLike, Sine, as_activation
from densekit.formulas.losses import IDENTITY_LINK, Link, LossLike
from densekit.network.arguments import LossOptions, StepOptions, checked_samples, loss_and_network
from densekit.network.chain import Chain
from densekit.network.dense import Dense, output_function
from densekit.network.fitting import NetworkFit, Start
from densekit.network.gradients import with_gradients
from densekit.network.online import OnlineTrainer, warn_of_raw_units
from densekit.spec.architecture import Architecture, Layer, Network
from densekit.spec.details import MeasuredAccuracy, NetworkDetails
from densekit.spec.editing import LayerArrays, by_layer
from densekit.spec.record import Record
from densekit.training.initialisers import SIREN_FREQUENCY
from densekit.validation import PRECISIONS, Seed, amount, choice, count, in_order, numbers


class MLP(Chain):
    """Dense layers in a chain. `sizes` gives the inputs, then each layer's width.

    `activation` is for the hidden layers: one for all, or a list with one for each. With two sizes
    there is none, which leaves a linear model. `output_activation` may also be "softmax" or
    "log_softmax". `frequency` is SIREN's ω₀, for a first layer of sines: None is 30, which `fit`
    lowers if the rows are few. `random_state` seeds the weights, and every fit that is given none.
    """

    _layers: tuple[Dense, ...]
    _online: OnlineTrainer | None = None
    _seed: int | None = None  # For the next fit that is given none.
    loss_curve_: list[float]  # Of the last fit: the mean training loss in each epoch,
    validation_loss_curve_: list[float]  # and the validation loss after it, if there was any.
    _measured: tuple[int, MeasuredAccuracy | None] = (0, None)  # With the weights' checksum.

    def __init__(
        self,
        sizes: Iterable[int],
        activation: ActivationLike | Sequence[ActivationLike] = "relu",
        *,
        output_activation: ActivationLike = "identity",
        frequency: float | None = None,
        bias: bool = True,
        dtype: Any = "float32",
        random_state: Seed = None,
    ) -> None:
        listed = list(sizes) if isinstance(sizes, Iterable) else []
        if len(listed) < 2:
            raise InputError(f"sizes={sizes!r} needs the inputs and the outputs, as in [4, 64, 3].")
        widths = [count(size, f"sizes[{i}]") for i, size in enumerate(listed)]
        if isinstance(activation, str) or not isinstance(activation, Sequence):
            hidden = [as_activation(activation)] * (len(widths) - 2)
        elif len(activation) == len(widths) - 2:
            hidden = list(map(as_activation, activation))
        else:
            raise InputError(
                f"activation lists {len(activation)} for {len(widths) - 2} hidden layer(s). Give "
                "one for each, and the last layer's as output_activation."
            )
        last, link = output_function(output_activation)
        specs = tuple(
            Layer(*ends, function, bool(bias))
            for ends, function in zip(pairwise(widths), [*hidden, last], strict=True)
        )
        Architecture(widths[0], specs)  # Refuses a network past the limit, before it is drawn.
        rng, dtype = validation.generator(random_state), validation.float_type(dtype)
        if frequency is not None:
            frequency = amount(frequency, "frequency", zero=False)
            if not isinstance(specs[0].activation, Sine):
                raise InputError("frequency is for a first layer of sines. Use activation='sine'.")
        first = Dense._holding(specs[0], {})._draw(rng, dtype, frequency or SIREN_FREQUENCY)
        self._hold([first, *(Dense._holding(spec, {})._draw(rng, dtype) for spec in specs[1:])])
        first._frequency, self.layers[-1]._link = frequency, link
        if random_state is not None:  # Drawing a seed would disturb the caller's generator.
            self._seed = int(random_state) if isinstance(random_state, Integral) else first._drawn

    def _hold(self, layers: Iterable[Dense]) -> Self:
        self._layers = tuple(layers)
        self.loss_curve_, self.validation_loss_curve_ = [], []
        return self

    @classmethod
    def from_layers(cls, layers: Iterable[Dense]) -> Self:
        """Chain these very layers. One is copied only if it repeats or has to become float64."""
        given = list(layers) if isinstance(layers, Iterable) else []
        if not given or not all(isinstance(layer, Dense) for layer in given):
            raise InputError("layers must be a list of one or more Dense layers.")
        Architecture(given[0].n_inputs, tuple(layer._spec for layer in given))
        for layer in given[:-1]:
            as_activation(layer.activation)  # Refuses a softmax.
        dtype = validation.working_type(*(layer.dtype for layer in given))
        chained: list[Dense] = []
        for layer in given:
            if layer.dtype != dtype or layer in chained:
                weights = layer.weights.astype(dtype)
                layer = Dense.from_weights(weights, layer.bias, layer.activation)
            chained.append(layer)
        return cls.__new__(cls)._hold(chained)

    @classmethod
    def _from_network(cls, network: Network, link: Link = IDENTITY_LINK) -> Self:
        """Return an MLP that shares the network's arrays."""
        return cls.__new__(cls)._hold(Dense._layers_of(network, link))

    @classmethod
    def _of(cls, layers: Iterable[LayerArrays], dtype: np.dtype[Any]) -> Self:
        """Chain copies of edited layers."""
        return cls.from_layers(Dense._of(layer, dtype) for layer in layers)

    @classmethod
    def from_torch(cls, module: Any, example: Any = None) -> Self:
        """Copy a PyTorch module that computes a chain of dense layers, however it is written.

        A copy of the module is traced in evaluation mode, and the result is compared with it on
        random rows. What no chain can do is refused by name. `example` is a batch of inputs, for a
        module that does not take plain rows; the network takes each of them flattened.
        """
        from densekit.network.pytorch import from_module

        return cls.from_layers(from_module(module, example).layers)

    def to_torch(self) -> Any:
        """Return a copy as a `torch.nn.Sequential`."""
        from densekit.network.pytorch import to_sequential

        return to_sequential(self.layers)

    @property
    def layers(self) -> tuple[Dense, ...]:
        return self._layers

    @property
    def depth(self) -> int:
        """The number of layers, the last included."""
        return len(self.layers)

    @property
    def widths(self) -> list[int]:
        """The number of units in each layer."""
        return [layer.n_outputs for layer in self.layers]

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        gradients: Any = None,
        loss: LossLike | None = None,
        solver: str = "adam",
        epochs: int | None = None,
        batch_size: int = 128,
        learning_rate: float | None = None,
        schedule: str = "cosine",
        momentum: float = 0.9,
        beta_1: float | None = None,
        beta_2: float | None = None,
        epsilon: float | None = None,
        clip_norm: float | None = None,
        weight_decay: float | None = None,
        alpha: float = 0.0,
        dropout: float = 0.0,
        frozen: Iterable[int] = (),
        quantile: float | Sequence[float] = 0.5,
        delta: float = 1.0,
        power: float = 1.5,
        sample_weight: Any = None,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        X_val: Any = None,
        y_val: Any = None,
        patience: int = 10,
        shuffle: bool = True,
        time_limit: float | None = None,
        verbose: bool = False,
        callback: Callable[[Self], object] | None = None,
        random_state: Seed = None,
        standardize: bool | None = None,
        precision: str | None = None,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> Self:
        """Train, in the weights' dtype unless `precision` says otherwise.

        Weights that are still as drawn are first adapted to the data, which may be in any units.
        All others are the start. `standardize` trains on standardised inputs and targets, and
        folds the scaling into the weights; None does so if the network is new or its last fit did.

        `loss=None` means a cross-entropy for a logistic or softmax output, for class numbers and
        for booleans, and otherwise squared error. `quantile` may list a level for each output.
        `beta_1`, `beta_2` and `epsilon` are Adam's: 0.9, 0.999 and 1e-8 unless given. `clip_norm`
        shortens each step's gradient, taken over all the weights that train, to at most that norm.
        `random_state=None` means the network's own seed, if it was made with one.

        `gradients` holds the slopes of y, shaped like `jacobian(X)`, or (rows, inputs) for one
        output. NaN means unknown. Together they count about as much as the values, in any units.

        With validation rows the best epoch is kept, or a start that is better; `early_stopping`
        also stops after `patience` epochs without a gain. `callback(self)` is called after each
        epoch, and stops the fit by returning True. Ctrl-C keeps the best so far. An error changes
        no weight.
        """
        if callback is not None and not callable(callback):
            raise InputError(f"callback={callback!r} is not valid. Give a function of the network.")
        frozen = _as_tuple(frozen)
        update = momentum, beta_1, beta_2, epsilon, clip_norm, weight_decay, alpha, dropout
        step = StepOptions(solver, learning_rate, *update, frozen, n_jobs, device)
        fit = NetworkFit(
            step=step,
            observer=None if callback is None else partial(self._show, callback),
            epochs=epochs,
            batch_size=batch_size,
            schedule=schedule,
            early_stopping=early_stopping,
            validation_fraction=validation_fraction,
            X_val=X_val,
            y_val=y_val,
            patience=patience,
            shuffle=shuffle,
            time_limit=time_limit,
            verbose=verbose,
            random_state=self._seed if random_state is None else random_state,
            standardize=standardize,
            precision=precision,
        )
        y, model = numbers(y, "y"), self._current().model
        losses = LossOptions(loss, _levels(quantile), delta, power)
        chosen, network = loss_and_network(model, y, losses)
        start = self._start(network, precision)
        samples = checked_samples(start.network, chosen, X, y, sample_weight)
        if gradients is not None:
            used = {f"device={device!r}": device != "cpu", "dropout": dropout}
            used["precision='bfloat16'"] = precision == "bfloat16"
            gradients = in_order(gradients, getattr(X, "columns", ()))
            samples = with_gradients(samples, gradients, chosen, used)
        before = model.network, self.loss_curve_, self.validation_loss_curve_
        try:
            result = fit.train(start, chosen, samples)
        except BaseException:
            self._adopt(*before)  # A callback has been shown other weights.
            raise
        self._adopt(result.network, result.losses, result.validation_losses)
        self._online, self.layers[0]._input_scaling = None, result.input_scaling
        for layer in self.layers:
            layer._drawn = None
        if self._seed is not None:
            self._seed += 1  # Fitting an epoch at a time must not repeat one order of the rows.
        return self

    def _start(self, network: Network, precision: str | None) -> Start:
        dtype = self.dtype
        if precision is not None:
            dtype = PRECISIONS[choice(precision, "precision", PRECISIONS)]
        is_drawn = all(layer._is_as_drawn for layer in self.layers)
        if not is_drawn:
            for name, values in network.parameters.items():
                require_finite(values, name, dtype)  # They may have been edited in place.
        network = Network.of(network.architecture, network.parameters, dtype)
        return Start(network, is_drawn, self.layers[0]._frequency, self.layers[0]._input_scaling)

    def _adopt(self, network: Network, losses: list[float], validation_losses: list[float]) -> None:
        self.loss_curve_, self.validation_loss_curve_ = losses, validation_losses
        arrays = by_layer(network.architecture, network.parameters)
        for layer, own in zip(self.layers, arrays, strict=True):
            layer._replace(own)

    def _show(
        self,
        callback: Callable[[Self], object],
        network: Network,
        losses: list[float],
        validation_losses: list[float],
    ) -> bool:
        views = {name: values.view() for name, values in network.parameters.items()}
        for view in views.values():
            view.flags.writeable = False  # Training would not see a change.
        self._adopt(Network(network.architecture, views), losses, validation_losses)
        shown = self._current()
        answer = callback(self)
        if self._current() is not shown:
            raise InputError("A callback cannot change the weights. Use partial_fit in a loop.")
        # Anything else, such as the lines that a plot returns, is no request to stop.
        return isinstance(answer, bool | np.bool_) and bool(answer)

    def partial_fit(
        self,
        X: Any,
        y: Any = None,
        *,
        output_gradient: Any = None,
        loss: LossLike | None = None,
        solver: str = "adam",
        learning_rate: float | None = None,
        momentum: float = 0.9,
        beta_1: float | None = None,
        beta_2: float | None = None,
        epsilon: float | None = None,
        clip_norm: float | None = None,
        weight_decay: float | None = None,
        alpha: float = 0.0,
        dropout: float = 0.0,
        frozen: Iterable[int] = (),
        quantile: float | Sequence[float] = 0.5,
        delta: float = 1.0,
        power: float = 1.5,
        sample_weight: Any = None,
        random_state: Seed = None,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> Self:
        """Take one step on all these rows, from the present weights. Nothing is scaled.

        Give targets `y`, or ∂loss/∂outputs as `output_gradient`, whose rows are summed. The
        optimiser's state is kept from call to call, and any option may change between them.
        The options, `clip_norm`, `beta_1`, `beta_2` and `epsilon` among them, are those of `fit`.
        """
        if (y is None) == (output_gradient is None):
            raise InputError("Pass either y or output_gradient.")
        model, losses = self._current().model, None
        if y is not None:
            y, losses = numbers(y, "y"), LossOptions(loss, _levels(quantile), delta, power)
        elif loss is not None or sample_weight is not None or dropout:
            raise InputError(
                "output_gradient cannot be used with loss, sample_weight or dropout: it is for "
                "the outputs of net(X), and already includes the loss and any weights."
            )
        elif type(X) is np.ndarray and X.ndim == 2 and not model.link.normalised:
            y = numbers(output_gradient, "output_gradient")  # The step checks the rest.
        else:
            X, y = self._raw_gradient(X, output_gradient, "output_gradient", n_jobs)
        update = momentum, beta_1, beta_2, epsilon, clip_norm, weight_decay, alpha, dropout
        options = StepOptions(solver, None, *update, _as_tuple(frozen), n_jobs, device)
        if self._online is None:
            warn_of_raw_units(self.layers[0]._input_scaling)
            self._online = OnlineTrainer()
        seed = self._seed if random_state is None else random_state
        reached = self._online.step(
            model, (X, y, sample_weight), losses, options, learning_rate, seed
        )
        if losses:
            self.loss_curve_.append(reached)
        return self

    def __repr__(self) -> str:
        layers = "".join(f"    {layer!r},\n" for layer in self.layers)
        return f"MLP(  # {self.n_parameters:,} parameters\n{layers})"

    def _keep_accuracy(self, accuracy: MeasuredAccuracy | None) -> None:
        """Keep a measurement for files and exports, for as long as the weights stay the same."""
        self._measured = (self._checksum(), accuracy) if accuracy else (0, None)

    def _checksum(self) -> int:
        return hash(tuple(layer._checksum() for layer in self.layers))

    def _to_record(self) -> Record:
        checksum, accuracy = self._measured
        details = NetworkDetails(
            tuple(self.loss_curve_),
            tuple(self.validation_loss_curve_),
            accuracy=accuracy if accuracy and checksum == self._checksum() else None,
            input_scaling=self.layers[0]._input_scaling,
            optimizer=self._online.state() if self._online else None,
            as_drawn=all(layer._is_as_drawn for layer in self.layers),
            frequency=self.layers[0]._frequency,
            seed=self._seed,
        )
        return Record("MLP", (self._current().model,), details=details)

    @classmethod
    def _from_record(cls, record: Record) -> Self:
        [member], details = record.members, record.details
        net = cls._from_network(member.network, member.link)
        if not isinstance(details, NetworkDetails):
            raise ValueError("it lacks the details of an MLP")
        net.loss_curve_ = list(details.loss_curve)
        net.validation_loss_curve_ = list(details.validation_loss_curve)
        net.layers[0]._input_scaling = details.input_scaling
        net.layers[0]._frequency, net._seed = details.frequency, details.seed
        for layer in net.layers if details.as_drawn else ():
            layer._drawn = layer._checksum()
        net._online = OnlineTrainer(details.optimizer) if details.optimizer else None
        net._keep_accuracy(details.accuracy)
        return net


def _as_tuple(frozen: Any) -> tuple[Any, ...]:
    if type(frozen) is tuple:  # Much quicker than asking about Iterable.
        return frozen
    return tuple(frozen) if isinstance(frozen, Iterable) else (frozen,)


def _levels(quantile: Any) -> Any:
    """Return a list or an array of quantiles as a tuple, which can be compared and hashed."""
    return tuple(quantile) if type(quantile) is not float and np.ndim(quantile) else quantile
