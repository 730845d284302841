import numpy as np
import pytest

from densekit.engine.cpu.interpolation import interpolated


@pytest.mark.parametrize("n_knots", [1, 2, 257, 512, 513])
def test_it_agrees_with_numpy_between_on_and_beyond_the_knots(n_knots):
    rng = np.random.default_rng(n_knots)
    knots, values = np.sort(rng.standard_cauchy(n_knots)), rng.normal(size=n_knots)
    x = np.r_[rng.standard_cauchy(2_000), knots, -0.0, 1e308, -1e308, np.inf, -np.inf]
    expected = np.interp(x, knots, values)
    np.testing.assert_allclose(interpolated(x, knots, values), expected, rtol=0, atol=1e-12)
