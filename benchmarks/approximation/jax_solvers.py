"""Adam, Muon and SOAP in JAX, for squared error. A whole fit is one compiled loop.

Adam and Muon are Optax's. SOAP has densekit's settings, and changes its bases at the same steps.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax

from densekit.engine.cpu.training.rotating import COVARIANCE_PERIOD
from densekit.formulas.optimizers import Soap
from densekit.training import soap
from densekit.training.trainer import cosine


class FromOptax:
    """The weights are a (matrix, bias) for each layer."""

    def __init__(self, rule):
        self.rule = rule

    def start(self, layers):
        weights = [(jnp.array(layer.weights), jnp.array(layer.bias)) for layer in layers]
        return weights, self.rule.init(weights)

    def layers(self, weights):
        return weights

    def update(self, gradients, state, weights, number):
        return self.rule.update(gradients, state, weights)

    def next_pause(self, step):
        return np.inf


class JaxSoap:
    """The weights are a matrix for each layer, whose last row is the bias."""

    def start(self, layers):
        weights, state = [jnp.array(layer.augmented().T) for layer in layers], []
        for w in weights:
            left, right = (jnp.eye(size) for size in w.shape)
            state.append((0 * w, 0 * w, left, right, 0 * left, 0 * right))
        return weights, state

    def layers(self, weights):
        return [(w[:-1], w[-1]) for w in weights]

    def update(self, gradients, state, weights, number):
        gain_1, gain_2, epsilon, correction = Soap().coefficients(number)
        moves, new = [], []
        for gradient, (mean, square, left, right, rows, columns) in zip(
            gradients, state, strict=True
        ):
            g = left.T @ gradient @ right
            mean, square = mean + gain_1 * (g - mean), square + gain_2 * (g * g - square)
            moves.append(left @ (-correction * mean / (jnp.sqrt(square) + epsilon)) @ right.T)
            rows, columns = jax.lax.cond(
                number % COVARIANCE_PERIOD == 0,
                lambda g, rows, columns: (rows + g @ g.T, columns + g.T @ g),
                lambda g, rows, columns: (rows, columns),
                *(g, rows, columns),
            )
            new.append((mean, square, left, right, rows, columns))
        return moves, new

    next_pause = staticmethod(soap.next_refresh)

    @staticmethod
    @jax.jit
    def refreshed(state):
        new = []
        for mean, square, left, right, *covariances in state:
            p, q = (jnp.linalg.qr(c[:, jnp.argsort(-c.diagonal())])[0] for c in covariances)
            mean, square = p.T @ mean @ q, (p * p).T @ square @ (q * q)
            kept = (soap.MEMORY * t.T @ c @ t for t, c in zip((p, q), covariances, strict=True))
            new.append((mean, square, left @ p, right @ q, *kept))
        return new


SOLVERS = {
    "adam": FromOptax(optax.adam(1.0)),
    "muon": FromOptax(optax.contrib.muon(1.0)),
    "soap": JaxSoap(),
}


def fitter(name, start, X, y, batch_size, most_steps):
    """Return fit(n_steps, rate), which trains from the network `start` and returns a predictor.

    The rows are shuffled here, so that is no part of a fit's time.
    """
    solver, activation = SOLVERS[name], getattr(jax.nn, start.layers[0].activation)
    rng, n_rows = np.random.default_rng(0), most_steps * batch_size
    order = np.concatenate([rng.permutation(len(X)) for _ in range(n_rows // len(X) + 1)])
    rows = jnp.array(X), jnp.array(y), jnp.array(order[:n_rows].reshape(-1, batch_size), "int32")

    def forward(weights, x):
        for number, (matrix, bias) in enumerate(solver.layers(weights)):
            x = (activation(x) if number else x) @ matrix + bias
        return x[:, 0]

    @jax.jit
    def advance(carried, first, stop, rates, inputs, targets, batches):
        def step(i, carried):
            (weights, state), x, y = carried, inputs[batches[i]], targets[batches[i]]
            gradients = jax.grad(lambda w: 0.5 * jnp.mean((forward(w, x) - y) ** 2))(weights)
            moves, state = solver.update(gradients, state, weights, i + 1)
            return jax.tree.map(lambda w, move: w + rates[i] * move, weights, moves), state

        return jax.lax.fori_loop(first, stop, step, carried)

    initial = solver.start(start.layers)

    def fit(n_steps, rate):
        rates = np.zeros(most_steps, np.float32)
        rates[:n_steps] = rate * cosine((np.arange(n_steps) + 0.5) / n_steps)
        (weights, state), step, rates = initial, 0, jnp.array(rates)
        while step < n_steps:
            first, step = step, min(solver.next_pause(step), n_steps)
            weights, state = advance((weights, state), first, step, rates, *rows)
            if step < n_steps:
                state = solver.refreshed(state)
        jax.block_until_ready(weights)
        return lambda x: np.asarray(forward(weights, x))

    return fit
