"""A training step with gradients and `hessian` beside JAX, and `vjp` beside `partial_fit`.

All run on one core, in float32. JAX gets the better of its ways to differentiate.
"""

import copy
from functools import partial

import numpy as np
from scipy.stats import gmean

import densekit as dk
from benchmarks.processes import use_cores
from benchmarks.shapes import SHAPES, Shape
from benchmarks.speed.peak import processor_name
from benchmarks.speed.peers import jax_adam, jax_start
from benchmarks.timing import best_seconds, seconds_per_call

SMOOTH_SHAPES = [
    Shape("a curve", (1, 32, 32, 1), 32),
    Shape("a distance field", (3, 128, 128, 128, 1), 512),
    Shape("a flow", (2, 50, 50, 50, 3), 200),
    Shape("a simulator", (10, 64, 64, 1), 128),
    Shape("four outputs", (20, 100, 100, 4), 128),
    Shape("an energy", (60, 256, 256, 1), 256),
]
FLOPS = 2e9  # Of an epoch without gradients.
EPOCHS, RATE = 4, 1e-3


def jax_outputs(layers, x):
    import jax.numpy as jnp

    for number, (weights, bias) in enumerate(layers):
        x = (jnp.tanh(x) if number else x) @ weights + bias
    return x


def in_reverse(layers, x):
    """Return a batch's outputs and Jacobians, by one backward pass for each output."""
    import jax
    import jax.numpy as jnp

    outputs, pull_back = jax.vjp(partial(jax_outputs, layers), x)
    seeds = (jnp.broadcast_to(seed, outputs.shape) for seed in jnp.eye(outputs.shape[1]))
    return outputs, jnp.stack([pull_back(seed)[0] for seed in seeds], 1)


def by_rows(layers, x):
    """The same, by forward mode if the inputs are fewer, with all the passes in one batch."""
    import jax

    mode = jax.jacfwd if x.shape[1] <= len(layers[-1][1]) else jax.jacrev
    slopes, outputs = jax.vmap(mode(lambda row: (jax_outputs(layers, row),) * 2, has_aux=True))(x)
    return outputs, slopes


def jax_fit(start, data, batch, differentiate):
    """A whole epoch is one compiled scan."""
    import jax

    def loss(layers, x, y, gradients):
        outputs, slopes = differentiate(layers, x)
        return (((outputs - y) ** 2).sum() + ((slopes - gradients) ** 2).sum()) / (2 * len(x))

    def epoch(state, arrays, batches):
        def step(state, rows):
            gradients = jax.grad(loss)(state[0], *(array[rows] for array in arrays))
            return jax_adam(state, gradients, RATE), None

        return jax.lax.scan(step, state, batches)[0]

    compiled, arrays = jax.jit(epoch, donate_argnums=0), jax.device_put(data)

    def train():
        rng, state = np.random.default_rng(0), jax_start(start.layers)
        for _ in range(EPOCHS):
            order = rng.permutation(len(data[0])).astype(np.int32)
            state = compiled(state, arrays, order.reshape(-1, batch))
        jax.block_until_ready(state)

    return train


def step_seconds(shape):
    """Time the whole of `MLP.fit`, on the values and slopes of another network."""
    n_steps = min(max(round(FLOPS / shape.step_flops / shape.sizes[-1]), 8), 2000)
    X = shape.data(n_steps * shape.batch)[0]
    start, teacher = (dk.MLP(shape.sizes, "tanh", random_state=seed) for seed in (0, 1))
    data = X, y, G = X, teacher(X), teacher.jacobian(X)
    options = {"epochs": EPOCHS, "batch_size": shape.batch, "learning_rate": RATE, "n_jobs": 1}
    contenders = {"densekit": lambda: copy.deepcopy(start).fit(X, y, gradients=G, **options)}
    contenders |= {way: jax_fit(start, data, shape.batch, way) for way in (in_reverse, by_rows)}
    ours, *theirs = best_seconds(contenders, 3).values()
    return ours / (EPOCHS * n_steps), min(theirs) / (EPOCHS * n_steps)


def hessian_seconds(shape):
    import jax

    net, X = dk.MLP(shape.sizes, "tanh", random_state=0), shape.data(shape.batch)[0]
    layers = jax_start(net.layers)[0]
    contenders = {"densekit": partial(net.hessian, X, 1)}
    for inner in (jax.jacrev, jax.jacfwd):
        compiled = jax.jit(jax.vmap(jax.jacfwd(inner(jax_outputs, 1), 1), (None, 0)))
        contenders[inner] = lambda compiled=compiled: np.asarray(compiled(layers, X))
    ours, *theirs = seconds_per_call(contenders, 3, 3).values()
    return ours, min(theirs)


def vjp_seconds(shape):
    """Return the times of `partial_fit` and `vjp` on one ReLU network. Its weights hardly move."""
    net, (X, G) = dk.MLP(shape.sizes, random_state=0), shape.data(shape.batch)
    contenders = {
        "partial_fit": partial(net.partial_fit, X, G, learning_rate=1e-9, n_jobs=1),
        "vjp": partial(net.vjp, X, G, 1),
    }
    return seconds_per_call(contenders, min(int(FLOPS / shape.step_flops) + 2, 500), 5).values()


def table(titles, shapes, measure):
    """Print two times for each shape, and return the second over the first."""
    print(f"\n{titles[0]:32}{titles[1]:>12}{titles[2]:>12}")
    ratios = []
    for shape in shapes:
        first, second = measure(shape)
        ratios.append(second / first)
        print(f"{shape.name:32}{first * 1e6:12.1f}{second * 1e6:12.1f}{ratios[-1]:8.2f}x")
    return ratios


def main():
    use_cores(1)
    print(f"{processor_name()}, one thread; µs")
    for title, measure in ("A step with gradients", step_seconds), ("Hessians", hessian_seconds):
        ratios = table([title, "densekit", "JAX"], SMOOTH_SHAPES, measure)
        print(f"{title}: geometric mean {gmean(ratios):.2f}x, least {min(ratios):.2f}x")
    ratios = table(["A batch", "partial_fit", "vjp"], SHAPES, vjp_seconds)
    print(f"vjp over partial_fit: geometric mean {gmean(ratios):.2f}x, at most {max(ratios):.2f}x")
