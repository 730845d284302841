"""The multilayer perceptron."""

from __future__ import annotations

import zlib
from collections.abc import Iterable
from typing import Any, Self

from densekit.errors import InputError
from densekit.formulas.activations import ActivationLike, as_activation
from densekit.formulas.losses import LossLike
from densekit.network.chain import Chain
from densekit.network.dense import Dense
from densekit.network.fitting import FitOptions, fit_network
from densekit.spec.architecture import Architecture, Network
from densekit.spec.details import MeasuredAccuracy, NetworkDetails
from densekit.spec.record import Member, Record
from densekit.validation import Seed, count, generator, working_type


class MLP(Chain):
    """Dense layers in a chain. `sizes` gives the inputs, then each layer's width.

    `activation` is for the hidden layers. With two sizes there is none: a linear model.
    """

    _layers: tuple[Dense, ...]
    loss_curve_: list[float]  # Of the last fit: the mean training loss in each epoch,
    validation_loss_curve_: list[float]  # and the validation loss after it, if there was any.
    _measured: tuple[int, MeasuredAccuracy | None] = (0, None)  # With the weights' checksum.

    def __init__(
        self,
        sizes: Iterable[int],
        activation: ActivationLike = "relu",
        *,
        output_activation: ActivationLike = "identity",
        bias: bool = True,
        dtype: Any = "float32",
        random_state: Seed = None,
    ) -> None:
        listed = list(sizes) if isinstance(sizes, Iterable) else []
        if len(listed) < 2:
            raise InputError(f"sizes={sizes!r} needs the inputs and the outputs, as in [4, 64, 3].")
        widths = [count(size, f"sizes[{i}]") for i, size in enumerate(listed)]
        # This refuses a network past the limit, before it is drawn.
        specs = Architecture.chain(
            widths, as_activation(activation), as_activation(output_activation)
        ).layers
        rng = generator(random_state)
        self._hold(
            Dense(
                spec.n_inputs,
                spec.n_outputs,
                spec.activation,
                bias=bias,
                dtype=dtype,
                random_state=rng,
            )
            for spec in specs
        )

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
        dtype = working_type(*(layer.dtype for layer in given))
        chained: list[Dense] = []
        for layer in given:
            if layer.dtype != dtype or layer in chained:
                layer = Dense.from_weights(
                    layer.weights.astype(dtype), layer.bias, layer.activation
                )
            chained.append(layer)
        return cls.__new__(cls)._hold(chained)

    @classmethod
    def _from_network(cls, network: Network) -> Self:
        """The result shares the network's arrays."""
        return cls.__new__(cls)._hold(Dense._layers_of(network))

    @classmethod
    def from_torch(cls, module: Any) -> Self:
        """Copy a `torch.nn.Sequential` of linear layers and activations."""
        from densekit.network.pytorch import from_sequential

        return cls.from_layers(from_sequential(module))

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
        loss: LossLike | None = None,
        solver: str = "adam",
        epochs: int | None = None,
        batch_size: int = 128,
        learning_rate: float | None = None,
        schedule: str = "cosine",
        momentum: float = 0.9,
        weight_decay: float | None = None,
        alpha: float = 0.0,
        dropout: float = 0.0,
        quantile: float = 0.5,
        delta: float = 1.0,
        sample_weight: Any = None,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        X_val: Any = None,
        y_val: Any = None,
        patience: int = 10,
        shuffle: bool = True,
        time_limit: float | None = None,
        random_state: Seed = None,
        precision: str | None = None,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> Self:
        """Train from the present weights, in their dtype unless `precision` says otherwise.

        Nothing is scaled, and the outputs are raw: logits, or log means under "poisson".
        `loss=None` means cross-entropy for class numbers and booleans, and otherwise squared error.
        With validation rows the best epoch is kept; `early_stopping` also stops after `patience`
        epochs without a gain. Ctrl-C keeps the best so far. An error changes no weight.
        """
        arguments = locals()
        options = FitOptions(**{name: arguments[name] for name in FitOptions.__annotations__})
        fitted = fit_network(self._network(), X, y, options)
        self.loss_curve_, self.validation_loss_curve_ = fitted.losses, fitted.validation_losses
        for layer, trained in zip(self.layers, Dense._layers_of(fitted.network), strict=True):
            layer._arrays = trained._arrays
        return self

    def __repr__(self) -> str:
        layers = "".join(f"    {layer!r},\n" for layer in self.layers)
        return f"MLP(  # {self.n_parameters:,} parameters\n{layers})"

    def _vouch_for(self, accuracy: MeasuredAccuracy | None) -> None:
        """Keep a measurement for files and exports, for as long as the weights stay the same."""
        self._measured = (self._checksum(), accuracy) if accuracy else (0, None)

    def _checksum(self) -> int:
        return zlib.crc32(b"".join(v.tobytes() for v in self._network().parameters.values()))

    def _to_record(self) -> Record:
        checksum, accuracy = self._measured
        accuracy = accuracy if accuracy and checksum == self._checksum() else None
        curves = tuple(self.loss_curve_), tuple(self.validation_loss_curve_)
        details = NetworkDetails(*curves, accuracy)
        return Record("MLP", (Member(self._network()),), details=details)

    @classmethod
    def _from_record(cls, record: Record) -> Self:
        [member] = record.members
        net = cls._from_network(member.network)
        if not isinstance(record.details, NetworkDetails):
            raise ValueError("it lacks the details of an MLP")
        net.loss_curve_ = list(record.details.loss_curve)
        net.validation_loss_curve_ = list(record.details.validation_loss_curve)
        net._vouch_for(record.details.accuracy)
        return net
