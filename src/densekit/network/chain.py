"""What a layer and a network share: both are chains of layers that map rows to rows."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from densekit.engine.cpu.runner import Runner
from densekit.spec.architecture import Architecture, Network
from densekit.spec.arrays import Array
from densekit.spec.record import Member
from densekit.validation import numbers, working_type

if TYPE_CHECKING:
    from densekit.network.dense import Dense


class Chain:
    """The layers' own arrays are the truth: every call reads them as they are then."""

    # Runners by the dtype of X, and the layers' arrays at the time when they were made.
    _runners: dict[np.dtype[Any], Runner]
    _seen: tuple[tuple[Dense, Any], ...] = ()

    @property
    def layers(self) -> tuple[Dense, ...]:
        raise NotImplementedError

    @property
    def n_inputs(self) -> int:
        return len(self.layers[0].weights)

    @property
    def n_outputs(self) -> int:
        return int(self.layers[-1].weights.shape[1])

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.layers[0].weights.dtype

    @property
    def n_parameters(self) -> int:
        return self._network().architecture.n_parameters

    def __call__(self, X: Any, n_jobs: int | None = None) -> Array:
        """Map (rows, n_inputs) to (rows, n_outputs), in the wider of X's and the weights' types.

        X may be sparse, or have more leading axes. A 1-D X is one row; but if there is only one
        input it is a list of points, and a single output then comes back 1-D too.
        """
        if type(X) is np.ndarray and X.ndim == 2 and X.dtype.kind == "f":
            return self._runner(X.dtype)(X, n_jobs)
        rows, leading = self._as_rows(X)
        out = self._runner(rows.dtype)(rows, n_jobs)
        points = self.n_inputs == self.n_outputs == 1 and np.ndim(X) < 2
        return out.reshape(leading if points else (*leading, self.n_outputs))

    def jacobian(self, X: Any, n_jobs: int | None = None) -> Array:
        """Return ∂output/∂input, with shape (rows, n_outputs, n_inputs)."""
        rows, leading = self._as_rows(X)
        slopes = self._runner(rows.dtype).jacobian(rows, n_jobs)
        return slopes.reshape(*leading, self.n_outputs, self.n_inputs)

    def _as_rows(self, X: Any) -> tuple[Any, tuple[int, ...]]:
        """Return X in two dimensions, and the shape that its rows came in."""
        if hasattr(X, "tocsr"):
            return X, X.shape[:1]
        array = numbers(X, "X")
        if array.ndim < 2 and self.n_inputs == 1:
            return array.reshape(-1, 1), array.shape
        if array.ndim and array.shape[-1] == self.n_inputs:
            return array.reshape(-1, self.n_inputs), array.shape[:-1]
        return array, ()  # The runner names the mistake.

    def _runner(self, dtype: np.dtype[Any]) -> Runner:
        current = bool(self._seen)
        for layer, arrays in self._seen:
            if layer._arrays is not arrays:
                current = False
        if not current:
            self._runners = {}
            self._seen = tuple((layer, layer._arrays) for layer in self.layers)
        runner = self._runners.get(dtype)
        if runner is None:
            members = [Member(self._network())]
            runner = self._runners[dtype] = Runner(members, working_type(dtype, self.dtype))
        return runner

    def _network(self) -> Network:
        """The result shares the layers' arrays."""
        parameters = {
            f"layer{number}.{name}": values
            for number, layer in enumerate(self.layers)
            for name, values in layer._arrays.items()
        }
        return Network(
            Architecture(self.n_inputs, tuple(layer._spec for layer in self.layers)), parameters
        )

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key not in ("_runners", "_seen")}
