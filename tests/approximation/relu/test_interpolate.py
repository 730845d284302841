import numpy as np
import pytest

import densekit as dk
from densekit.errors import InputError


def two_unit_form(xs, ys, x):
    total = np.full_like(x, ys[0])
    for i in range(len(xs) - 1):
        slope = (ys[i + 1] - ys[i]) / (xs[i + 1] - xs[i])
        first, second = (np.maximum(abs(slope) * (x - end), 0) for end in xs[i : i + 2])
        total += np.sign(slope) * (first - second)
    return total


@pytest.mark.parametrize("n_points", [1, 2, 24, 300])
@pytest.mark.parametrize("offset", [0, 1e9])
def test_one_unit_per_point_gives_the_classic_function_inside_and_outside(n_points, offset):
    rng = np.random.default_rng(n_points)
    xs, ys = offset + rng.uniform(-5, 5, n_points), rng.normal(size=n_points)
    x, order = np.append(offset + np.linspace(-8, 8, 500), xs), np.argsort(xs)
    network = dk.interpolate(xs, ys)
    assert (network.widths, network.dtype) == ([n_points, 1], np.float64)
    np.testing.assert_allclose(network(x), np.interp(x, xs[order], ys[order]), atol=1e-9)
    np.testing.assert_allclose(network(x), two_unit_form(xs[order], ys[order], x), atol=1e-9)


def test_repeated_points_count_once_and_outputs_share_units():
    network = dk.interpolate([0, 0, 2, 1, 2], [[1, 5], [1, 5], [0, 5], [3, 5], [0, 5]])
    assert network.widths == [3, 2]
    assert network(np.array([-1, 0.5, 1.5, 9])).tolist() == [[1, 5], [2, 5], [1.5, 5], [0, 5]]


def test_points_spread_over_many_decades_are_all_met():
    xs = np.logspace(-30, 0, 61)
    np.testing.assert_allclose(dk.interpolate(xs, np.log(xs))(xs), np.log(xs), atol=1e-12)


@pytest.mark.parametrize(
    ("xs", "ys", "words"),
    [
        ([3, 1, 2, 1], [0, 5, 0, 6], "rows 1 and 3 both have x = 1.0"),
        ([0, 0.3, 0.1 + 0.2, 1], [0, 1, 2, 0], "rows 1 and 2: .* too steep"),
        ([0, np.nan], [1, 2], "xs, row 1 is NaN"),
        ([0, 1], [np.inf, 2], "ys, row 0 is infinity"),
        ([0, 1], [1], "ys has shape"),
        ([], [], "xs has shape"),
        ([[0, 1], [1, 2]], [1, 2], "several dimensions"),
    ],
)
def test_points_that_no_network_can_pass_through_are_named(xs, ys, words):
    with pytest.raises(InputError, match=words):
        dk.interpolate(xs, ys)
