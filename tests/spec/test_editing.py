"""Each edit is compared with the same arithmetic done outside the network."""

import numpy as np
import pytest
import reference

from densekit.spec.editing import (
    LayerArrays,
    layers_of,
    network_of,
    rescaled,
    side_by_side,
)

FLOAT = np.dtype(float)
RNG = np.random.default_rng(0)
X = RNG.normal(size=(9, 3))


def network(sizes=(3, 5, 2), **options):
    return reference.random_network(reference.architecture_of(sizes, "tanh", **options), FLOAT)


def outputs(edited, rows=X):
    return reference.forward(edited.architecture, edited.parameters, rows)


@pytest.mark.parametrize("options", [{}, {"bias": False}, {"blended": True}])
def test_a_network_is_rebuilt_from_its_layers_without_copying(options):
    original = network(**options)
    rebuilt = network_of(layers_of(original), FLOAT)
    assert rebuilt.architecture == original.architecture
    assert all(rebuilt.parameters[name] is v for name, v in original.parameters.items())


def test_scales_fold_into_both_ends():
    original, (centre, scale), (gain, shift) = network(), RNG.random((2, 3)), RNG.random((2, 2))
    first, last = layers_of(original)
    folded = rescaled(network_of([first.after_scaling(centre, scale), last], FLOAT), gain, shift)
    expected = gain * outputs(original, (X - centre) / scale) + shift
    np.testing.assert_allclose(outputs(folded), expected)


def test_a_linear_layer_folds_into_the_next():
    original, weights, bias = network(), RNG.random((3, 3)), RNG.random(3)
    first, last = layers_of(original)
    folded = network_of([first.after(LayerArrays(weights, bias)), last], FLOAT)
    np.testing.assert_allclose(outputs(folded), outputs(original, X @ weights + bias))


def test_networks_side_by_side_give_the_outputs_of_each():
    both = network(), network((3, 4, 1))
    firsts, lasts = zip(*map(layers_of, both), strict=True)
    joined = network_of([side_by_side(firsts, same_inputs=True), side_by_side(lasts)], FLOAT)
    np.testing.assert_allclose(outputs(joined), np.hstack([outputs(each) for each in both]))
