"""Hessians and the gradient of a loss on slopes, against differences of a float64 reference."""

import numpy as np
import pytest
import reference

from densekit.engine.cpu.inference.runner import Runner
from densekit.engine.samples import Samples
from densekit.formulas.activations import ACTIVATIONS
from densekit.formulas.losses import LOSSES, Huber
from densekit.spec.operations import SobolevLoss
from densekit.spec.record import Member
from densekit.training.trainer import Objective

TOLERANCES = {"float32": 1e-4, "float64": 1e-7}


def check(architecture, dtype, inner=LOSSES["squared_error"], n_rows=23):
    rng, dtype = np.random.default_rng(1), np.dtype(dtype)
    n_outputs, n_inputs = architecture.n_outputs, architecture.n_inputs
    network, tolerance = reference.random_network(architecture, dtype), TOLERANCES[dtype.name]
    shapes = (n_inputs,), (n_outputs,), (n_outputs, n_inputs)
    X, y, G = (rng.normal(size=(n_rows, *shape)).astype(dtype) for shape in shapes)
    G[rng.random(G.shape) < 0.2] = np.nan
    weights, lengths = rng.integers(0, 9, n_rows) / 4 + (n_rows == 1), rng.uniform(0.5, 2, n_inputs)

    def jacobian(parameters, X=X):
        return reference.jacobian(architecture, parameters, X)

    def objective(parameters):
        errors = reference.LOSS_VALUES[inner.name](
            jacobian(parameters) * lengths, G * lengths, inner.setting
        )
        values = reference.objective(architecture, parameters, inner, X, y, weights, alpha=0.5)
        return values + np.average(np.nansum(errors, axis=(1, 2)), weights=weights)

    loss = SobolevLoss(inner.setting, inner=inner, lengths=tuple(lengths))
    samples = Samples(X, y, weights.astype(dtype), gradients=G)
    value, gradients = Objective(network, loss, samples, alpha=0.5)(network.parameters)
    assert value == pytest.approx(objective(network.parameters), rel=tolerance)
    for name, gradient in gradients.items():
        direction = rng.normal(size=gradient.shape)
        slope = reference.slope_along(objective, network.parameters, name, direction, 1e-7)
        slack = tolerance * np.linalg.norm(gradient) + 2e-8 * value
        assert (gradient * direction).sum() == pytest.approx(slope, abs=float(slack)), name

    ahead, behind = (
        np.stack([jacobian(network.parameters, X + step) for step in sign * np.eye(n_inputs)], 3)
        for sign in (1e-6, -1e-6)
    )
    found = Runner([Member(network)], dtype).hessian(X)
    np.testing.assert_allclose(found, (ahead - behind) / 2e-6, rtol=tolerance, atol=tolerance)
    np.testing.assert_array_equal(found, found.swapaxes(2, 3))


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_every_activation_is_right_with_more_inputs_and_with_more_outputs(activation, dtype):
    check(reference.architecture_of([5, 19, 33, 3], activation, activation), dtype)
    check(reference.architecture_of([2, 19, 33, 4], activation, activation), dtype)


@pytest.mark.slow
@pytest.mark.usefixtures("target")
def test_any_width_and_batch_size_is_right():
    shapes = [([1, 1], 1), ([1, 1, 1], 7), ([70, 1], 13), ([3, 67, 2], 1), ([1, 9, 70], 17)]
    shapes += [([18, 65, 101, 17], 35), ([7, 130, 59, 1], 389)]
    for sizes, n_rows in shapes:
        check(reference.architecture_of(sizes, "tanh"), "float32", n_rows=n_rows)


def test_layers_that_skip_zeros_or_have_no_bias_are_right():
    check(reference.architecture_of([4, 130, 140, 2], "relu", "tanh", bias=False), "float64")


@pytest.mark.parametrize("inner", [LOSSES["absolute_error"], Huber(0.7)])
def test_slopes_get_the_same_loss_as_values(inner):
    check(reference.architecture_of([3, 9, 2], "tanh"), "float64", inner)
