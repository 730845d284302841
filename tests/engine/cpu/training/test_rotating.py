"""SOAP's steps, against a float64 version that keeps its covariances in the original axes."""

from dataclasses import replace

import numpy as np
import pytest
import reference
from scipy.stats import ortho_group

from densekit.engine.learner import Factors
from densekit.engine.samples import Samples
from densekit.formulas.losses import LOSSES
from densekit.formulas.optimizers import Soap
from densekit.training.driver import complete
from densekit.training.trainer import Objective, Recipe, Trainer

LOSS, BATCH = LOSSES["squared_error"], 21
RATE, BIAS_RATE, DECAY, ALPHA, EPSILON = 0.01, 3, 0.3, 0.2, 1e-4


class PlainSoap:
    """One layer's state. A side with no basis has the identity and no covariance."""

    def __init__(self, state):
        self.mean, self.square = state["mean"], state["square"]
        self.bases = [state.get(f"basis{i}", np.eye(n)) for i, n in enumerate(self.mean.shape)]
        self.covariances = {
            i: basis @ state[f"covariance{i}"] @ basis.T
            for i, basis in enumerate(self.bases)
            if f"basis{i}" in state
        }

    def direction(self, gradient, t):
        left, right = self.bases
        rotated = left.T @ gradient @ right
        self.mean = 0.8 * self.mean + 0.2 * rotated
        self.square = 0.9 * self.square + 0.1 * rotated**2
        scaled = np.sqrt(1 - 0.9**t) / (1 - 0.8**t) * self.mean / (np.sqrt(self.square) + EPSILON)
        for i in self.covariances if t % 4 == 0 else ():
            self.covariances[i] += gradient.T @ gradient if i else gradient @ gradient.T
        if t % 32 == 0:
            self.refresh()
        return left @ scaled @ right.T

    def refresh(self):
        """Take one step of the power method, with the largest eigenvalues first."""
        old = list(self.bases)
        for i, covariance in self.covariances.items():
            order = np.argsort(-np.diag(old[i].T @ covariance @ old[i]))
            self.bases[i] = np.linalg.qr(covariance @ old[i][:, order]).Q
            covariance *= 0.1
        left, right = (a.T @ b for a, b in zip(old, self.bases, strict=True))
        self.mean, self.square = left.T @ self.mean @ right, left.T**2 @ self.square @ right**2


def random_state(state, rng):
    """Covariances of full rank have only one set of eigenvectors."""

    def drawn(name, shape):
        if name.startswith("basis"):
            return ortho_group.rvs(shape[0], random_state=rng)
        values = rng.normal(0, 0.01, shape)
        if name.startswith("covariance"):
            return values @ values.T + np.diag(1 + np.arange(shape[0]) / 8)
        return values if name == "mean" else values**2 + 1e-3

    return {name: drawn(name, values.shape) for name, values in state.items()}


@pytest.mark.parametrize(
    ("sizes", "options", "clip_norm"),
    [
        ([5, 48, 64, 1], {"activation": "tanh"}, None),  # A bias starts a panel of its own.
        ([3, 131, 97, 2], {"activation": "relu"}, 0.5),  # Several tasks, and transposed masters.
        ([7, 260, 17, 9], {"activation": "silu", "bias": False}, None),  # One side alone.
    ],
)
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-11), ("float32", 2e-5)])
@pytest.mark.slow
def test_steps_follow_the_plain_algorithm(sizes, options, clip_norm, dtype, tolerance, target):
    rng, architecture = np.random.default_rng(0), reference.architecture_of(sizes, **options)
    network, n_rows = reference.random_network(architecture, dtype), 12 * BATCH
    X, y = (rng.normal(size=(n_rows, size)) for size in (sizes[0], sizes[-1]))
    recipe = Recipe(LOSS, BATCH, Soap(0.8, 0.9, EPSILON), RATE, ALPHA, DECAY, clip_norm=clip_norm)
    trainer = Trainer(network, replace(recipe, factors={"layer1.bias": Factors(BIAS_RATE, 0, 0)}))
    groups = {name: random_state(own, rng) for name, own in trainer.state().groups.items()}
    trainer.load(replace(trainer.state(), groups=groups, step=26))
    samples = Samples.of(X, y, None, network.dtype)
    complete(trainer.train(samples, np.arange(n_rows)))()

    exact = reference.random_network(architecture, "float64")
    weights, layers = dict(exact.parameters), {k: PlainSoap(v) for k, v in groups.items()}
    assert len(layers) == 3
    for t, rows in enumerate(np.arange(n_rows).reshape(-1, BATCH), start=27):
        batch = Samples.of(X[rows], y[rows], None, exact.dtype)
        _, gradients = Objective(exact, LOSS, batch, alpha=ALPHA)(weights)
        norm = np.linalg.norm(np.concatenate(list(gradients.values()), axis=None))
        for name, layer in layers.items():
            bias, n_inputs = name.replace("weights", "bias"), len(weights[name])
            joined = np.vstack([gradients[each] for each in (name, bias) if each in weights])
            move = RATE * layer.direction(joined * min(1, (clip_norm or norm) / norm), t)
            weights[name] = weights[name] * (1 - RATE * DECAY) - move[:n_inputs]
            if bias in weights:
                factor = BIAS_RATE if bias == "layer1.bias" else 1
                weights[bias] = weights[bias] - factor * move[n_inputs]
    for name, found in trainer.learner.read().items():
        np.testing.assert_allclose(found, weights[name], atol=tolerance, rtol=0, err_msg=name)
