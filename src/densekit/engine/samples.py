"""Rows to train or predict on, checked so that a kernel can trust them."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from densekit.errors import InputError
from densekit.spec.arrays import FLOATS, Array, is_sparse
from densekit.validation import numbers


class SparseRows(NamedTuple):
    """A matrix in compressed sparse row form."""

    values: Array
    columns: Array  # int32
    starts: Array  # int64
    shape: tuple[int, int]

    @classmethod
    def of(cls, matrix: Any, dtype: np.dtype[Any]) -> "SparseRows":
        """Convert any SciPy sparse matrix."""
        matrix = matrix.tocsr()
        try:
            matrix.check_format()
        except ValueError as error:
            raise InputError(f"The sparse matrix is damaged: {error}.") from error
        values = np.ascontiguousarray(matrix.data, dtype)
        if not np.isfinite(values).all():
            place = np.flatnonzero(~np.isfinite(values))[0]
            row = np.searchsorted(matrix.indptr, place, side="right") - 1
            raise _not_finite("X", matrix.data[place], (row, matrix.indices[place]), dtype)
        columns = np.ascontiguousarray(matrix.indices, np.int32)
        return cls(values, columns, np.ascontiguousarray(matrix.indptr, np.int64), matrix.shape)

    def matrix(self) -> Any:
        """The reverse of `of`."""
        from scipy.sparse import csr_array  # Loaded already, since there was a sparse matrix.

        return csr_array((self.values, self.columns, self.starts), self.shape)


Inputs = Array | SparseRows


def as_inputs(X: Any, dtype: np.dtype[Any]) -> Inputs:
    """Return a 2-D array or sparse matrix in a form that kernels read, copying only if needed.

    Dense rows may stay in the other float type: kernels convert them and check that they are
    finite as they go.
    """
    if isinstance(X, SparseRows):
        return X._replace(values=X.values.astype(dtype, copy=False))
    if is_sparse(X):
        return SparseRows.of(X, dtype)
    return np.require(X, X.dtype if X.dtype in FLOATS else dtype, ["C", "A"])


def require_finite(values: Inputs, name: str, dtype: np.dtype[Any]) -> None:
    """Raise an error that names the first value that is NaN, or infinite as `dtype`."""
    if isinstance(values, SparseRows):
        return  # They were checked as they were made.
    with np.errstate(over="ignore"):
        finite = np.isfinite(values.astype(dtype, copy=False))
    if not finite.all():
        place = np.unravel_index(np.argmin(finite), values.shape)
        raise _not_finite(name, values[place], place, dtype)


def checked_gradients(given: Any, shape: tuple[int, ...], dtype: Any, advice: str = "") -> Array:
    """Return a user's slopes as (rows, outputs, inputs). Axes of length 1 may be left out."""
    gradients = numbers(given, "gradients")
    if [n for n in gradients.shape if n != 1] != [n for n in shape if n != 1]:
        raise InputError(
            f"gradients has shape {gradients.shape}. Give (rows, outputs, inputs), here {shape}, "
            f"or (rows, inputs) for one output.{advice}"
        )
    with np.errstate(over="ignore"):
        gradients = np.require(gradients, dtype, ["C", "A"])
    if (infinite := np.isinf(gradients)).any():
        raise InputError(
            f"gradients{np.argwhere(infinite)[0].tolist()} is infinite in {gradients.dtype}. Give "
            "NaN if it is unknown."
        )
    return gradients.reshape(shape)


def _not_finite(name: str, value: float, place: tuple[Any, ...], dtype: Any) -> InputError:
    where = ", ".join(f"{axis} {i}" for axis, i in zip(("row", "column"), place, strict=False))
    if np.isfinite(value):
        return InputError(f"{name}, {where}: {value:g} is too large for {dtype}. Scale {name}.")
    shown = "NaN" if np.isnan(value) else "infinity"
    return InputError(f"{name}, {where} is {shown}. Fill in or remove that value.")


@dataclass(frozen=True, eq=False)
class Samples:
    """Rows with their targets. Build them with `of`, and pick rows with an index array.

    `targets` is (rows, outputs). Under a normalised loss it may be (rows, 1) class numbers.
    `gradients` is for a `SobolevLoss`: contiguous (rows, outputs, inputs), of the targets' type.
    """

    inputs: Inputs
    targets: Array
    weights: Array | None
    gradients: Array | None = field(default=None, kw_only=True)

    @classmethod
    def of(
        cls, X: Any, y: Array, weights: Array | None, dtype: np.dtype[Any], gaps: bool = False
    ) -> "Samples":
        """With `gaps`, y may hold NaN, for a masked loss."""
        if len(y) != (n_rows := X.shape[0]):
            raise InputError(f"X has {n_rows} rows but y has {len(y)}. Give one target per row.")
        require_finite(np.where(np.isnan(y), 0, y) if gaps else y, "y", dtype)
        if weights is not None:
            if weights.shape != (n_rows,):
                raise InputError(f"sample_weight has shape {weights.shape}. Give one per row.")
            require_finite(weights, "sample_weight", dtype)
            weights = np.require(weights, dtype, ["C", "A"])
        targets = np.require(y[:, None] if y.ndim == 1 else y, dtype, ["C", "A"])
        return cls(as_inputs(X, dtype), targets, weights)

    def __len__(self) -> int:
        return len(self.targets)

    @property
    def is_sparse(self) -> bool:
        return isinstance(self.inputs, SparseRows)

    def take(self, rows: Array) -> "Samples":
        """Return a copy of these rows."""
        inputs = self.inputs.matrix() if isinstance(self.inputs, SparseRows) else self.inputs
        weights = None if self.weights is None else self.weights[rows]
        slopes = None if self.gradients is None else self.gradients[rows]
        inputs = as_inputs(inputs[rows], self.targets.dtype)
        return Samples(inputs, self.targets[rows], weights, gradients=slopes)

    def total_weight(self, rows: Array) -> float:
        return len(rows) if self.weights is None else float(self.weights[rows].sum(dtype=float))
