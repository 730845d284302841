"""Linear algebra on a sparse matrix of bags: ridge regressions and leading singular vectors."""

from typing import Any

import numpy as np

from densekit.engine.cpu.inference.bags import Bags, padded, product
from densekit.spec.arrays import Array

_RIDGE_STEPS, _RIDGE_TOLERANCE = 30, 0.02  # Of conjugate gradients; the second is relative.
_SVD_STEPS = 2  # Power iterations.
_MOST_VALUES = 2**22  # Of the solutions that are sought at once.


class BagMatrix:
    """A SciPy matrix X, held by rows and by columns so that both products are quick."""

    def __init__(self, matrix: Any) -> None:
        self.shape: tuple[int, int] = matrix.shape
        self._rows, self._columns = (
            Bags(m.indptr.astype("i8"), np.asarray(m.indices, "i4"), np.asarray(m.data, "f4"))
            for m in (matrix, matrix.tocsc())
        )

    def times(self, weights: Array) -> Array:
        """Return X · weights."""
        return product(self._rows, padded(weights.astype(np.float32)))[:, : weights.shape[1]]

    def transposed_times(self, values: Array) -> Array:
        """Return Xᵀ · values."""
        return product(self._columns, padded(values.astype(np.float32)))[:, : values.shape[1]]

    def gram_times(self, values: Array) -> Array:
        """Return X · Xᵀ · values."""
        inner = product(self._columns, padded(values.astype(np.float32, copy=False)))
        return product(self._rows, inner)[:, : values.shape[1]]


def ridge(matrix: BagMatrix, targets: Array, weights: Array, penalty: float) -> Array:
    """Return a regression, with no intercept, for each column of `targets` and `weights`."""
    size = max(_MOST_VALUES // max(matrix.shape) // 16, 1) * 16
    blocks = [slice(start, start + size) for start in range(0, targets.shape[1], size)]
    duals = (_dual(matrix, targets[:, b], weights[:, b], penalty) for b in blocks)
    return np.hstack([matrix.transposed_times(dual) for dual in duals])


def _dual(matrix: BagMatrix, targets: Array, weights: Array, penalty: float) -> Array:
    """Solve (R X Xᵀ R + penalty) a = R y by conjugate gradients, where R² holds the weights."""
    roots = np.sqrt(weights, dtype=np.float32)
    residual = (roots * targets).astype(np.float32)
    solution: Array = np.zeros_like(residual)
    direction: Array = residual.copy()
    size = first = _dots(residual, residual)
    for _ in range(_RIDGE_STEPS):
        image = roots * matrix.gram_times(roots * direction) + penalty * direction
        step = size / _dots(direction, image)
        solution += step * direction
        residual -= step * image
        before, size = size, _dots(residual, residual)
        if (size <= _RIDGE_TOLERANCE**2 * first + 1e-20).all():
            break
        direction = residual + size / before * direction
    return np.asarray(roots * solution)


def _dots(a: Array, b: Array) -> Array:
    return np.asarray(np.einsum("ij,ij->j", a, b) + np.float32(1e-30))


def principal_axes(matrix: BagMatrix, count: int, rng: np.random.Generator) -> Array:
    """Return (columns, at most `count`), by a randomised SVD (Halko et al., 2011) of centred X."""
    scores: Array = rng.standard_normal((matrix.shape[0], 2 * count))
    for _ in range(_SVD_STEPS):
        scores = _orthonormal(matrix.gram_times(scores - scores.mean(axis=0)))
    variances, turn = np.linalg.eigh(scores.T @ matrix.gram_times(scores))
    kept = np.flatnonzero(variances > 1e-5 * variances.max(initial=0))[::-1][:count]
    return matrix.transposed_times(scores @ turn[:, kept])


def _orthonormal(vectors: Array) -> Array:
    """Centre the columns, and return a basis of what they span."""
    centred = vectors - vectors.mean(axis=0, dtype=np.float64)
    sizes, turn = np.linalg.eigh(centred.T @ centred)
    kept = sizes > 1e-11 * np.square(vectors, dtype=np.float64).sum()
    return np.asarray(centred @ (turn[:, kept] / np.sqrt(sizes[kept])))
