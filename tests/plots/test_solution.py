import numpy as np
import pytest

import densekit as dk
from densekit.formulas import derivative as d


@pytest.fixture(scope="module")
def wedge():
    """u = x − t, on the part of the square where that is positive."""
    return dk.solve(
        lambda x, t, u: d(u, t) + d(u, x),
        {"x": (0, 1), "t": (0, 1)},
        [({"t": 0}, lambda x, u: u - x)],
        inside=lambda x, t: t < x,
        tol=1e-3,
        time_limit=None,
    )


def test_a_map_shows_the_solution_and_the_residual_inside_the_shape(wedge):
    values, _, residuals, _ = dk.plots.solution(wedge).axes
    grid, ticks = values.collections[0].get_array(), np.linspace(0, 1, 201)
    assert grid.mask[150, 50] and not grid.mask[50, 150]
    assert abs(grid - (ticks - ticks[:, None])).max() < 1e-3
    assert residuals.collections[0].get_array()[50, 150] == pytest.approx(
        wedge.residuals([[0.75, 0.25]]).item()
    )


def test_a_slice_is_a_curve(wedge):
    figure = dk.plots.solution(wedge, at={"t": 0.25})
    x, u = figure.axes[0].lines[0].get_data()
    assert abs(u - (x - 0.25)).max() < 1e-3 and figure.get_supxlabel() == "At t = 0.25"


@pytest.mark.parametrize(
    ("options", "message"),
    [({"over": ["x", "z"]}, "over="), ({"at": {"t": 2}}, "at is outside"), ({"at": {"z": 0}}, "z")],
)
def test_a_wrong_coordinate_is_named(wedge, options, message):
    with pytest.raises(dk.DensekitError, match=message):
        dk.plots.solution(wedge, **options)
