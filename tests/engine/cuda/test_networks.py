"""`MLP.fit` and `MLP.partial_fit` on the GPU, against the processor."""

import numpy as np
import pytest

import densekit as dk

pytestmark = pytest.mark.usefixtures("gpu")

X = np.random.default_rng(0).normal(size=(24, 3))


def networks(output):
    options = {"output_activation": output, "dtype": "float64", "random_state": 0}
    return {device: dk.MLP([3, 8, 3], "elu", **options) for device in ("cpu", "cuda")}


def test_a_first_fit_in_raw_units_follows_the_processors():
    raw, nets, seen = 2000 + 50 * X, networks("identity"), []
    options = {"epochs": 3, "alpha": 1.0, "shuffle": False, "callback": seen.append}
    with pytest.warns(dk.DensekitWarning, match="constant guess"):
        for device, net in nets.items():
            net.fit(raw, -X * [1e5, 1, 1e4], learning_rate=0.9, device=device, **options)
    assert len(seen) == 6
    np.testing.assert_allclose(nets["cuda"](raw), nets["cpu"](raw), rtol=1e-6)


def test_steps_from_targets_and_gradients_follow_the_processors():
    nets = networks("softmax")
    before = nets["cuda"].layers[0].augmented()
    for device, net in nets.items():
        for n_rows in 24, 5:
            net.partial_fit(X[:n_rows], X[:n_rows].argmax(axis=1), frozen=[0], device=device)
            net.partial_fit(X, output_gradient=X, frozen=[0], device=device)
    np.testing.assert_equal(nets["cuda"].layers[0].augmented(), before)
    np.testing.assert_allclose(nets["cuda"](X), nets["cpu"](X), rtol=1e-8)
    np.testing.assert_allclose(nets["cuda"].loss_curve_, nets["cpu"].loss_curve_)
