"""What a layer and a network share: both are chains of layers that map rows to rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from densekit.engine.cpu.inference.runner import Runners
from densekit.engine.cpu.training.pullback import Pullback
from densekit.engine.samples import Samples, as_inputs
from densekit.formulas.losses import SOFTMAX_LINK, Link
from densekit.network.arguments import checked_gradient
from densekit.spec.architecture import Architecture, Layer, Network, layer_prefix
from densekit.spec.arrays import Array, Parameters, is_sparse
from densekit.spec.editing import by_name
from densekit.spec.record import Member
from densekit.training.trainer import OBJECTIVE_ROWS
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
        self.idle_pullbacks: dict[tuple[Any, ...], Pullback] = {}
        prefixes = list(map(layer_prefix, range(len(self.seen))))
        self.weight_names = [prefix + "weights" for prefix in prefixes]
        self.bias_names = [prefix + "bias" for prefix in prefixes]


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

    def hessian(self, X: Any, n_jobs: int | None = None) -> Array:
        """Return ∂²output/∂input², with shape (rows, n_outputs, n_inputs, n_inputs).

        X and `n_jobs` are as in a call. A kink, such as ReLU's, adds nothing.
        """
        rows, leading = self._as_rows(X)
        runner, link = self._current().runners[rows.dtype], self.layers[-1]._link
        bends = runner.hessian(rows, n_jobs)
        if link.normalised:
            p, outer = (each[:, :, None, None] for each in self._softmax_slopes(rows, n_jobs))
            slopes = runner.jacobian(rows, n_jobs)[..., None]
            slopes -= (p * slopes).sum(axis=1, keepdims=True)  # Those of log p.
            squares = slopes * slopes.swapaxes(2, 3)
            bends -= (p * (bends + squares)).sum(axis=1, keepdims=True)
            bends = outer * (bends + squares) if link == SOFTMAX_LINK else bends
        return bends.reshape(*leading, *bends.shape[1:])

    def vjp(self, X: Any, G: Any, n_jobs: int | None = None) -> Gradients:
        """The vector-Jacobian product: the gradients of Σ G · self(X), by backpropagation.

        With G = ∂loss/∂outputs, of the outputs' shape, they are the gradients of that loss.
        """
        compiled, samples = self._current(), self._gradient_samples(X, G, n_jobs)
        network, dtype = compiled.model.network, samples.targets.dtype
        if size := min(len(samples), OBJECTIVE_ROWS):
            key = dtype, samples.is_sparse, n_jobs
            pullback = compiled.idle_pullbacks.pop(key, None)  # No other thread can now take it.
            if pullback is None or pullback.setup.batch_size < size:
                pullback = Pullback(network, samples, size, n_jobs)
            inputs, found = pullback(samples)
            compiled.idle_pullbacks[key] = pullback
        else:
            inputs = None if samples.is_sparse else np.zeros(0, dtype)
            found = {name: np.zeros_like(v, dtype) for name, v in network.parameters.items()}
        weights = [found[name] for name in compiled.weight_names]
        biases = [found.get(name) for name in compiled.bias_names]
        return Gradients(inputs if inputs is None else inputs.reshape(np.shape(X)), weights, biases)

    def _gradient_samples(self, X: Any, G: Any, n_jobs: int | None) -> Samples:
        """Take arrays that are plainly good as they are. The engine finds what is not finite."""
        if (
            type(X) is type(G) is np.ndarray
            and X.dtype is G.dtype is self.dtype
            and X.shape[1:] == (self.n_inputs,)
            and G.shape == (len(X), self.n_outputs)
            and X.flags.carray
            and G.flags.carray
            and not self.layers[-1]._link.normalised
        ):
            return Samples(X, G, None)
        rows, gradient = self._raw_gradient(X, G, "G", n_jobs)
        return Samples(as_inputs(rows, gradient.dtype), gradient, None)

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
        return rows, np.require(gradient, dtype, ["C", "A"])

    def _softmax_slopes(self, rows: Any, n_jobs: int | None) -> tuple[Array, Array]:
        """Return the probabilities p, and the slope of each output by its own log p."""
        out = self(rows, n_jobs)
        is_log = self.layers[-1]._link != SOFTMAX_LINK
        return (np.exp(out), np.ones_like(out)) if is_log else (out, out)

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
