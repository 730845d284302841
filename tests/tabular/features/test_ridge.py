import numpy as np
from scipy.sparse import csr_array, random_array

from densekit.tabular.features.ridge import BagMatrix, principal_axes, ridge


def test_weighted_regressions_match_the_normal_equations():
    rng = np.random.default_rng(0)
    matrix = random_array((80, 50), density=0.1, format="csr", rng=rng)
    targets, weights = rng.normal(size=(80, 3)), rng.integers(3, size=(80, 3))
    penalty, X = 2.0, matrix.toarray()
    found = ridge(BagMatrix(matrix), targets, weights, penalty)
    for own, y, w in zip(found.T, targets.T, weights.T, strict=True):
        exact = np.linalg.solve(X.T * w @ X + penalty * np.eye(50), X.T @ (w * y))
        assert np.linalg.norm(own - exact) < 0.05 * np.linalg.norm(exact)


def test_axes_are_the_leading_ones_and_no_more_than_the_rank():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 3)) * [9, 3, 1] @ rng.normal(size=(3, 40)) + 2
    axes = principal_axes(BagMatrix(csr_array(X)), 8, rng)
    exact = np.linalg.svd(X - X.mean(axis=0))[2][:3]
    np.testing.assert_allclose(
        abs(exact @ axes) / np.linalg.norm(axes, axis=0), np.eye(3), atol=0.01
    )
