"""The linear system of a Gauss-Newton step: (JᵀCJ + D) x = Jᵀs + h.

J is the Jacobian by parameters, C holds the loss's curvatures and s its slopes, and the diagonal D
holds penalties and damping. The same matrix is the precision of the Laplace approximation.
"""

import numpy as np
from scipy.linalg import blas, lapack

from densekit.spec.arrays import Array
from densekit.training.driver import Work
from densekit.training.jacobian import Jacobian

_SMALL = 400


class NormalEquations:
    """The system as a matrix of size parameters × parameters. `diagonal` is that of JᵀCJ."""

    def __init__(self, jacobian: Jacobian, gram: Array) -> None:
        self._jacobian, self._gram, self.diagonal = jacobian, gram, gram.diagonal().copy()

    def factorise(self, added: Array) -> bool:
        """Set D, for the other methods. Return false if the matrix is not positive definite."""
        self._added = added
        np.fill_diagonal(self._gram, self.diagonal + added)
        self._factor, succeeded = _cholesky(self._gram)
        return succeeded

    def solve(self, slopes: Array, pull: Array) -> Array:
        """Return x, for s of shape (rows, outputs) and h of shape (parameters,)."""
        return _solved(self._factor, self._jacobian.pull_back(slopes) + pull)

    def leverage(self, slopes: Array) -> float:
        """Return sᵀ·J·(matrix⁻¹)·Jᵀ·s, for s of shape (rows, outputs)."""
        return float(self._jacobian.pull_back(slopes) @ self.solve(slopes, 0 * self.diagonal))

    def whitened(self, rows: Array) -> Array:
        """Return W with W·Wᵀ = rows·(matrix⁻¹)·rowsᵀ. Only this form of the system has it."""
        return np.asarray(blas.dtrsm(1.0, self._factor, rows.T, lower=True).T)

    def determined(self) -> Array:
        """Return the share of each parameter that the rows fix, as against D: 1 − D·(matrix⁻¹)."""
        inverse = lapack.dtrtri(self._factor, lower=True)[0]
        shares: Array = 1 - self._added * np.einsum("ij,ij->j", inverse, inverse)
        return shares

    def log_determinant(self) -> float:
        """Return log det(matrix) − log det(D)."""
        return float(np.log(self._factor.diagonal() ** 2 / self._added).sum())


class _ByRows(NormalEquations):
    """The Woodbury identity, which needs only C⁻¹ + J·D⁻¹·Jᵀ, of size rows × rows."""

    def __init__(self, jacobian: Jacobian, curvatures: Array) -> None:
        self._jacobian = jacobian
        self._columns, self._curvatures = jacobian.transposed(), curvatures[:, 0]
        self.diagonal = self._columns**2 @ self._curvatures

    def factorise(self, added: Array) -> bool:
        self._roots = added**-0.5
        self._scaled = self._columns * self._roots[:, None]
        kernel = (self._scaled.T @ self._scaled).T
        np.fill_diagonal(kernel, kernel.diagonal() + 1 / self._curvatures)
        self._factor, succeeded = _cholesky(kernel)
        return succeeded

    def solve(self, slopes: Array, pull: Array) -> Array:
        own = pull * self._roots
        rest = _solved(self._factor, slopes[:, 0] / self._curvatures - own @ self._scaled)
        solution: Array = (own + self._scaled @ rest) * self._roots
        return solution

    def determined(self) -> Array:
        whitened = blas.dtrsm(1.0, self._factor, self._scaled.T, lower=True)
        shares: Array = np.einsum("ij,ij->j", whitened, whitened)
        return shares

    def log_determinant(self) -> float:
        return float(np.log(self._factor.diagonal() ** 2 * self._curvatures).sum())


def normal_equations(jacobian: Jacobian, curvatures: Array) -> Work[NormalEquations]:
    """Return the system in whichever form is smaller."""
    if curvatures.shape[1] == 1 and len(curvatures) < jacobian.n_parameters and curvatures.all():
        return _ByRows(jacobian, curvatures)
    return NormalEquations(jacobian, (yield from jacobian.gram(curvatures)))


def _cholesky(matrix: Array) -> tuple[Array, bool]:
    """Return the lower factor in Fortran's order, and whether there is one.

    SciPy's routine is quicker to call. But it has its own BLAS threads, which would fight those of
    NumPy's products for the cores, so it takes only matrices too small for threads.
    """
    if len(matrix) <= _SMALL:
        factor, failed = lapack.dpotrf(matrix, lower=True)
        return factor, not failed
    try:
        return np.asfortranarray(np.linalg.cholesky(matrix)), True
    except np.linalg.LinAlgError:
        return matrix, False


def _solved(factor: Array, vector: Array) -> Array:
    """Solve by a Cholesky factor. For one vector this takes a third of LAPACK's time."""
    solution: Array = blas.dtrsv(factor, blas.dtrsv(factor, vector, lower=1), lower=1, trans=1)
    return solution
