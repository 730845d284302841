"""A smooth network in one dimension, by ridge regression alone.

A unit sits on each node of a mesh, as wide as a few cells. Then the error falls geometrically with
the number of nodes, to about 1e-13, and the mesh is made finer where the error is greatest.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.linalg import lstsq

from densekit.approximation.measurement import Obstacle
from densekit.approximation.smooth.sample_set import Coordinates, SampleSet
from densekit.formulas.activations import Activation, Sine
from densekit.formulas.arrays import compute
from densekit.spec.arrays import Array
from densekit.spec.editing import LayerArrays
from densekit.training.blas import blas_threads
from densekit.training.driver import Work
from densekit.training.jacobian import value_and_slope

MAX_WIDTH = 2000
_OUTSIDE = 3  # Nodes beyond each end.
LEAST_WIDTH = 2 * _OUTSIDE + 2
_GAINS = (0.12, 0.2, 0.33, 0.55, 1.0, 2.0)  # How far a unit's input moves across a cell.
_SAMPLES_PER_CELL = 5
_GROWTH = 1.2
_GRADING = 0.5  # How much a cell may outgrow its neighbour.
_FINEST = 1e-12
_PATIENCE = 8
# Output weights of this size cost as much as missing the tolerance. They may be larger where the
# tolerance is beyond float32 anyway, which saves units.
_MODERATE_WEIGHT, _LARGE_WEIGHT, _FLOAT32_REACH = 30, 1000, 1e-6
_OUT_OF_REACH = 10  # While the error is more than this times the tolerance, it sets the ridge.


def fit_on_mesh(
    known: SampleSet, coordinates: Coordinates, activation: Activation, max_width: int
) -> Work[Obstacle]:
    most_cells = max_width - LEAST_WIDTH + 1
    nodes, gain = np.linspace(-1, 1, min(4, most_cells) + 1), 1
    errors: list[float] = []
    while True:
        rows = _rows_for(nodes, known)
        if rows is None:
            return known.request.scarcity()
        fits, scaled = {}, coordinates.scaled(rows)
        aim = max(known.goal, min(errors, default=0) / _OUT_OF_REACH)
        for choice in range(max(gain - 1, 0), min(gain + 2, len(_GAINS))):
            fits[choice] = _solve(
                activation, nodes, _GAINS[choice], scaled, aim, known.request.epsilon
            )
            yield
        gain = min(fits, key=lambda choice: fits[choice][1])
        everywhere = known.judge(coordinates.proposal(fits[gain][0], rows))
        errors.append(float(everywhere.max()))

        n_cells, least = len(nodes) - 1, min(errors)
        if known.met or n_cells == most_cells:
            return Obstacle.WIDTH
        if len(errors) > _PATIENCE and least > min(errors[:-_PATIENCE]) / 2:
            if least < coordinates.noise:
                return Obstacle.ROUNDING
            if np.diff(nodes).min() < 2 * _FINEST:
                return Obstacle.ROUGHNESS
        x = known.function.box.units(known.points)[:, 0]
        by_cell = np.zeros(n_cells)
        np.maximum.at(by_cell, np.searchsorted(nodes[1:-1], x), everywhere / errors[-1])
        nodes = _remesh(nodes, by_cell, min(math.ceil(_GROWTH * n_cells), most_cells))


def _subdivided(nodes: Array, pieces: int) -> Array:
    steps = np.arange(len(nodes))
    finer: Array = np.interp(np.linspace(0, steps[-1], pieces * steps[-1] + 1), steps, nodes)
    return finer


def _rows_for(nodes: Array, known: SampleSet) -> Array | None:
    """Return a few known points in each cell, evaluating f where there are none, if affordable."""
    box, near_ends = known.function.box, np.outer([0.02, 0.1], np.diff(nodes)[[0, -1]])
    wanted = np.union1d(_subdivided(nodes, _SAMPLES_PER_CELL), [-1, 1] - near_ends * [-1, 1])
    x = box.units(known.points)[:, 0]
    order = np.argsort(x)
    nearest = order[np.searchsorted((x[order[:-1]] + x[order[1:]]) / 2, wanted)]
    lacking = abs(x[nearest] - wanted) > np.gradient(wanted) / 2
    if known.best and known.affordable(0.7, lacking.sum()) < lacking.sum():
        return None
    new = known.evaluate(box.place(wanted[lacking, None]))
    return np.union1d(nearest[~lacking], new)


@blas_threads(1)
def _solve(
    activation: Activation,
    nodes: Array,
    gain: float,
    scaled: tuple[Array, Array, Array],
    aim: float,
    epsilon: float,
) -> tuple[Sequence[LayerArrays], float]:
    """Return the layers of ridge regression, and their largest error, allowing for rounding.

    Wide units are nearly alike, and without the ridge they get huge weights that cancel.
    """
    x, y, costs = scaled
    beyond = np.arange(1, _OUTSIDE + 1)
    first, last = np.diff(nodes)[[0, -1]]
    centres = np.concatenate([-1 - first * beyond[::-1], nodes, 1 + last * beyond])
    if isinstance(activation, Sine):  # Shifted waves are all alike, so these differ in frequency.
        numbers = np.arange(len(centres))
        weights, bias = (numbers // 2 + 1) * 2.5 * math.sqrt(gain / 2), numbers % 2 * math.pi / 2
    else:
        # Units such as softplus face outwards, so that they stay small over most of the domain.
        weights = gain / np.gradient(centres) * np.where(centres < 0, -1, 1)
        bias = -centres * weights
    units = compute(value_and_slope(activation), x * weights + bias)[0]
    columns = np.column_stack([np.nan_to_num(units), np.ones(len(x))])
    sizes, typical = np.maximum(abs(columns).max(axis=0), 1), np.median(costs)
    weighted = (costs / typical)[:, None]
    bearable = _MODERATE_WEIGHT if aim / typical > _FLOAT32_REACH else _LARGE_WEIGHT
    penalty = max(aim / typical / bearable, epsilon / 2) * math.sqrt(len(x)) * np.eye(len(sizes))
    matrix = np.vstack([weighted * columns / sizes, penalty])
    targets = np.pad(weighted * y, ((0, len(sizes)), (0, 0)))
    solution = lstsq(matrix, targets, 1e-15, lapack_driver="gelsy")[0] / sizes[:, None]
    residuals = weighted * (abs(columns @ solution - y) + epsilon * abs(columns) @ abs(solution))
    layers = LayerArrays(weights[None], bias, activation), LayerArrays(solution[:-1], solution[-1])
    return layers, residuals.max()


def _remesh(nodes: Array, errors: Array, n_cells: int) -> Array:
    """Shrink cells by their share of the worst error, and grade their neighbours to match."""
    sizes, fine = np.diff(nodes), _subdivided(nodes, 8)
    wanted = np.repeat(np.maximum(sizes * (1 - 0.75 * errors**2), _FINEST), 8)
    slope = _GRADING * (fine[:-1] + fine[1:]) / 2
    graded = np.minimum(
        np.minimum.accumulate(wanted - slope) + slope,
        np.minimum.accumulate((wanted + slope)[::-1])[::-1] - slope,
    )
    cells = np.append(0, np.cumsum(np.diff(fine) / graded))
    placed: Array = np.interp(np.linspace(0, cells[-1], n_cells + 1), cells, fine)
    return placed
