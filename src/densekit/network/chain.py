"""What a layer and a network share: both are chains of layers that map rows to rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from densekit.engine.cpu.inference.runner import Runners
from densekit.engine.samples import Samples
from densekit.formulas.losses import SOFTMAX_LINK, GivenGradient, Link
from densekit.network.arguments import checked_gradient
from densekit.spec.architecture import Architecture, Layer, Network
from densekit.spec.arrays import Array, Parameters, is_sparse
from densekit.spec.editing import by_layer, by_name
from densekit.spec.record import Member
from densekit.training.trainer import OBJECTIVE_ROWS, Objective
from densekit.validation import numbers, working_type


class ChainLayer(Protocol):
    """What a chain reads of each of its layers."""

    _spec: Layer
    _arrays: Parameters
    _link: Link


class Gradients(NamedTuple):
    """The result of `vjp`. Each array has the shape of what it is the gradient for."""

    inputs: Array | None  # None if X is sparse.
    weights: list[Array]
    biases: list[Array | None]  # None for a layer without a bias.


# A new token whenever any layer's arrays are replaced. While it stays, no chain need look at them.
_revision = [object()]


def note_new_arrays() -> None:
    _revision[0] = object()


class _Compiled:
    """All that is made from the layers' arrays, and lasts until one of them is replaced."""

    def __init__(self, chain: Chain) -> None:
        self.revision = _revision[0]
        self.seen = tuple((layer, layer._arrays) for layer in chain.layers)
        self.model = Member(chain._network(), chain.layers[-1]._link)
        self.runners = Runners(self.model)
        self.idle_objectives: dict[tuple[Any, ...], Objective] = {}


class Chain:
    """Layers that are applied in turn. Every call reads their arrays as they are then."""

    _compiled: _Compiled | None = None

    @property
    def layers(self) -> Sequence[ChainLayer]:
        raise NotImplementedError

    @property
    def n_inputs(self) -> int:
        return self.layers[0]._spec.n_inputs

    @property
    def n_outputs(self) -> int:
        return self.layers[-1]._spec.n_outputs

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.layers[0]._arrays["weights"].dtype

    @property
    def n_parameters(self) -> int:
        return self._network().architecture.n_parameters

    def __call__(self, X: Any, n_jobs: int | None = None) -> Array:
        """Map (rows, n_inputs) to (rows, n_outputs), in the wider of X's and the weights' types.

        X may be sparse, or have more leading axes. A 1-D X is one row; but if there is only one
        input it is a list of points, and a single output then comes back 1-D too.
        """
        compiled = self._compiled  # One row is a matter of microseconds.
        if compiled and compiled.revision is _revision[0] and type(X) is np.ndarray and X.ndim == 2:
            runner = compiled.runners.get(X.dtype)
            if runner is not None:
                return runner.__call__(X, n_jobs)  # Quicker than calling the object.
        rows, leading = self._as_rows(X)
        out = self._current().runners[rows.dtype](rows, n_jobs)
        points = self.n_inputs == self.n_outputs == 1 and np.ndim(X) < 2
        return out.reshape(leading if points else (*leading, self.n_outputs))

    def jacobian(self, X: Any, n_jobs: int | None = None) -> Array:
        """Return ∂output/∂input, with shape (rows, n_outputs, n_inputs)."""
        rows, leading = self._as_rows(X)
        slopes = self._current().runners[rows.dtype].jacobian(rows, n_jobs)
        if self.layers[-1]._link.normalised:
            p, outer = (each[:, :, None] for each in self._softmax_slopes(rows, n_jobs))
            slopes = outer * (slopes - (p * slopes).sum(axis=1, keepdims=True))
        return slopes.reshape(*leading, self.n_outputs, self.n_inputs)

    def vjp(self, X: Any, G: Any, n_jobs: int | None = None) -> Gradients:
        """The vector-Jacobian product: the gradients of Σ G · self(X), by backpropagation.

        With G = ∂loss/∂outputs, of the outputs' shape, they are the gradients of that loss.
        """
        rows, gradient = self._raw_gradient(X, G, "G", n_jobs)
        compiled = self._current()
        runner, network = compiled.runners[rows.dtype], compiled.model.network
        if len(gradient):
            samples = Samples.of(rows, gradient, None, runner.dtype)
            found = self._parameter_gradients(samples, n_jobs)
        else:
            found = {name: np.zeros_like(v, runner.dtype) for name, v in network.parameters.items()}
        inputs, layers = None, by_layer(network.architecture, found)
        if not is_sparse(rows):
            inputs = runner.input_gradient(rows, gradient, n_jobs).reshape(np.shape(X))
        weights = [each["weights"] for each in layers]
        return Gradients(inputs, weights, [each.get("bias") for each in layers])

    def _raw_gradient(self, X: Any, G: Any, name: str, n_jobs: int | None) -> tuple[Any, Array]:
        """Return X and a gradient at the outputs as rows, that carried back through a softmax."""
        (rows, leading), gradient = self._as_rows(X), numbers(G, name)
        if rows.ndim != 2 or rows.shape[1] != self.n_inputs:
            self(rows)  # The runner names the mistake.
        dtype = working_type(rows.dtype, self.dtype)
        gradient = checked_gradient(gradient, leading, self.n_outputs, name, dtype)
        if self.layers[-1]._link.normalised:
            p, outer = self._softmax_slopes(rows, n_jobs)
            gradient = outer * gradient - p * (outer * gradient).sum(axis=1, keepdims=True)
        return rows, gradient

    def _softmax_slopes(self, rows: Any, n_jobs: int | None) -> tuple[Array, Array]:
        """Return the probabilities p, and the slope of each output by its own log p."""
        out = self(rows, n_jobs)
        is_log = self.layers[-1]._link != SOFTMAX_LINK
        return (np.exp(out), np.ones_like(out)) if is_log else (out, out)

    def _parameter_gradients(self, samples: Samples, n_jobs: int | None) -> dict[str, Array]:
        compiled, dtype = self._current(), samples.targets.dtype
        network, key = compiled.model.network, (dtype, type(samples.inputs), n_jobs)
        objective = compiled.idle_objectives.pop(key, None)  # No other thread can now take it.
        if objective is None or objective.batch_size < min(len(samples), OBJECTIVE_ROWS):
            typed = Network.of(network.architecture, network.parameters, dtype)
            objective = Objective(typed, GivenGradient(), samples, n_jobs=n_jobs)
        objective.use(samples, summed=True)
        _, gradients = objective(network.parameters)
        if (
            len(samples) <= OBJECTIVE_ROWS
        ):  # It holds on to the rows, and many take long in any case.
            compiled.idle_objectives[key] = objective
        return gradients

    def _as_rows(self, X: Any) -> tuple[Any, tuple[int, ...]]:
        """Return X in two dimensions, and the shape that its rows came in."""
        if is_sparse(X):
            return X, X.shape[:1]
        array = numbers(X, "X")
        if array.ndim < 2 and self.n_inputs == 1:
            return array.reshape(-1, 1), array.shape
        if array.ndim and array.shape[-1] == self.n_inputs:
            return array.reshape(-1, self.n_inputs), array.shape[:-1]
        return array, ()  # The runner names the mistake.

    def _current(self) -> _Compiled:
        compiled, revision = self._compiled, _revision[0]
        if compiled and compiled.revision is revision:
            return compiled
        if compiled and all(layer._arrays is arrays for layer, arrays in compiled.seen):
            compiled.revision = revision
        else:
            compiled = self._compiled = _Compiled(self)
        return compiled

    def _network(self) -> Network:
        """Return the network without a final softmax. It shares the layers' arrays."""
        architecture = Architecture(self.n_inputs, tuple(layer._spec for layer in self.layers))
        return Network(architecture, by_name(layer._arrays for layer in self.layers))

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_compiled"}
