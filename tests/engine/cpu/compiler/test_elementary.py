import numpy as np
import pytest
from scipy import special

import densekit as dk
from densekit import formulas

EPSILONS = 4


def computed(function, x):
    return dk.Dense.from_weights(np.ones((1, 1), x.dtype), activation=function)(x)


def spread(low, high, dtype):
    return np.random.default_rng(0).uniform(low, high, 20_000).astype(dtype)


@pytest.mark.usefixtures("target")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_functions_keep_their_stated_error_bounds(dtype):
    info, bound = np.finfo(dtype), EPSILONS * np.finfo(dtype).eps
    wide = np.exp(spread(np.log(info.tiny) + 1, np.log(info.max) - 1, float)).astype(dtype)
    near_zero = spread(-1, 1, dtype) ** 9
    for function, exact, inputs in [
        (formulas.exp, np.exp, [np.log(wide), near_zero]),
        (
            formulas.log,
            np.log,
            [wide, 1 + near_zero / 2, info.smallest_subnormal * np.arange(1, 9, dtype=dtype)],
        ),
        (formulas.log1p, np.log1p, [wide, near_zero[abs(near_zero) > 1e-30]]),
        (formulas.tanh, np.tanh, [spread(-30, 30, dtype), near_zero[abs(near_zero) > 1e-30]]),
    ]:
        x = np.concatenate(inputs)
        np.testing.assert_allclose(computed(function, x), exact(x.astype(float)), rtol=bound)
    reach = 1e3 if dtype is np.float32 else 1e7
    x = np.concatenate([spread(-7, 7, dtype), spread(-reach, reach, dtype)])
    for function, exact in [
        (formulas.sin, np.sin),
        (formulas.cos, np.cos),
        (formulas.erf, special.erf),
        (formulas.floor, np.floor),
    ]:
        np.testing.assert_allclose(
            computed(function, x), exact(x.astype(float)), rtol=0, atol=2 * bound
        )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_functions_behave_at_the_ends_of_their_range(dtype):
    huge = np.array([-1e30, 1e30], dtype)
    assert computed(formulas.exp, huge).tolist() == [0, np.inf]
    assert computed(formulas.tanh, huge).tolist() == [-1, 1]
    assert computed(formulas.erf, huge).tolist() == [-1, 1]
    assert np.abs(computed(formulas.sin, huge)).max() <= 1
    np.testing.assert_equal(
        computed(formulas.log, np.array([0, -1, 1], dtype)), [-np.inf, np.nan, 0]
    )
