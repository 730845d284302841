"""The tree kernels, against a search of every split in float64."""

import numpy as np
import pytest

from densekit.engine.cpu.training.trees import TreeGrower, add_tree_outputs

pytestmark = pytest.mark.usefixtures("target")
INPUTS = np.array([[9, 0], [5, 1], [2, 0], [30, 0]])
RATE, PENALTY = 0.3, 2.0


def reference_tree(bins, gradients, curvatures, window, n_training, depth):
    def steps(leaves, rows):
        sums = np.array([np.bincount(leaves[rows], g[rows], 2**depth) for g in gradients.T])
        return sums, np.bincount(leaves[rows], curvatures[rows], 2**depth) + PENALTY

    def gain(leaves):
        sums, weights = steps(leaves, window)
        return (sums**2 / weights).sum()

    leaves = np.zeros(bins.shape[1], int)
    for level in range(depth):
        sides = [
            x == n if is_category else x <= n
            for x, (count, is_category) in zip(bins, INPUTS, strict=True)
            for n in range(count)
        ]
        leaves = max((leaves | side << level for side in sides), key=gain)
    sums, weights = steps(leaves, slice(n_training))
    return (-RATE * sums / weights).T[leaves]


@pytest.mark.parametrize("n_outputs", [1, 2, 5, 15])
def test_trees_take_the_best_splits_and_give_newton_steps(n_outputs):
    rng = np.random.default_rng(n_outputs)
    bins = np.array([rng.integers(count, size=1152) for count, _ in INPUTS], np.uint8)
    grower = TreeGrower(bins, INPUTS, 1000, n_outputs, (2, 3, 4), RATE, PENALTY)
    expected = np.zeros((1152, n_outputs))
    for effect in bins[1] == 3, bins[3] / 30:
        gradients = rng.normal(size=(1152, n_outputs)) + 2 * (effect * (bins[0] > 4))[:, None]
        curvatures = rng.uniform(0.1, 1, 1152)
        grower.gradients[:, :n_outputs], grower.gradients[:, -1] = gradients, curvatures
        grower.grow(np.tile(np.arange(4), (3, 1)), 100, 900)
        expected += reference_tree(bins, gradients, curvatures, slice(100, 900), 1000, 3)
    np.testing.assert_allclose(grower.outputs[:, :n_outputs], expected, atol=1e-5)
    again = np.zeros_like(grower.outputs)
    add_tree_outputs(bins, grower.splits, grower.values, again)
    np.testing.assert_array_equal(again, grower.outputs)


def test_a_bin_beyond_its_inputs_count_is_refused():
    with pytest.raises(ValueError, match="do not fit"):
        TreeGrower(np.full((4, 64), 9, np.uint8), INPUTS, 64, 1, (1, 2, 4), RATE, PENALTY)
