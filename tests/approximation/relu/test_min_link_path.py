from itertools import combinations

import numpy as np
import pytest
from scipy.optimize import linprog

from densekit.approximation.relu.min_link_path import min_link_path


@pytest.mark.parametrize("n_outputs", [1, 3])
def test_the_polyline_stays_inside_any_band(n_outputs):
    for seed in range(100):
        rng = np.random.default_rng(seed)
        x = np.cumsum(10 ** rng.uniform(-4, 0, 60)) if seed % 2 else np.arange(60.0)
        y = rng.integers(-2, 3, (60, n_outputs)).cumsum(axis=0).astype(float)
        room = rng.uniform(0.01, 3, 60) if seed % 3 else np.ones(60)
        polyline = min_link_path(x, y, room[:, None])
        assert (np.diff(polyline.knots) > 0).all()
        at = np.union1d(x, polyline.knots)
        middle = np.column_stack([np.interp(at, x, column) for column in y.T])
        assert (abs(polyline(at) - middle).max(axis=1) <= np.interp(at, x, room) + 1e-8).all()


@pytest.mark.parametrize("seed", range(4))
def test_linear_programming_finds_no_polyline_with_fewer_segments(seed):
    x = np.arange(13.0)
    y = np.random.default_rng(seed).normal(size=13).cumsum()
    rooms = np.geomspace(0.2, 5, 60)
    # The widest band that is said to need four segments or more.
    room = max(r for r in rooms if min_link_path(x, y[:, None], np.full((13, 1), r)).n_segments > 3)
    for inner in combinations(x[1:-1], 2):
        hats = np.column_stack([np.interp(x, [0, *inner, 12], row) for row in np.eye(4)])
        limits = np.concatenate([y + room, room - y])
        assert not linprog(
            np.zeros(4), np.vstack([hats, -hats]), limits, bounds=(None, None)
        ).success
