"""A forward pass and an Adam update from a Python loop, beside PyTorch and a jitted JAX step.

Usage: python benchmarks/loop.py [--sizes 6 64 64 2] [--rows 64]
Each step takes a new NumPy batch, as one from a simulator would be. All run on one core.
"""

import argparse

import numpy as np
from peers import use_cores
from shapes import best_seconds

import densekit as dk

STEPS, RATE = 500, 1e-3


def with_gradient(start, batches):
    """The loss is computed in NumPy, from outputs that the loop has in hand."""
    net = dk.MLP.from_layers(dk.Dense.from_weights(a.weights, a.bias, a.activation) for a in start)

    def run():
        for X, y in batches:
            net.partial_fit(X, output_gradient=(net(X) - y) / len(X), learning_rate=RATE)
        return net(X)

    return run


def with_targets(start, batches):
    net = dk.MLP.from_layers(dk.Dense.from_weights(a.weights, a.bias, a.activation) for a in start)

    def run():
        for X, y in batches:
            net(X)
            net.partial_fit(X, y, learning_rate=RATE)
        return net(X)

    return run


def with_torch(start, batches):
    """One forward pass serves both the loop and the gradient."""
    import torch

    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    model = dk.MLP.from_layers(start).to_torch()
    optimizer = torch.optim.Adam(model.parameters(), RATE, fused=True)

    def run():
        for X, y in batches:
            optimizer.zero_grad()
            outputs = model(torch.from_numpy(X))
            outputs.backward(torch.from_numpy((outputs.detach().numpy() - y) / len(X)))
            optimizer.step()
        return model(torch.from_numpy(X)).detach().numpy()

    return run


def with_jax(start, batches):
    """The forward pass, the loss and the update are one compiled call."""
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_cpu_enable_async_dispatch", False)

    def forward(layers, x):
        for number, (weights, bias) in enumerate(layers):
            x = (jax.nn.relu(x) if number else x) @ weights + bias
        return x

    def step(state, X, y):
        layers, means, squares, count = state
        outputs, pull_back = jax.vjp(lambda layers: forward(layers, X), layers)
        [gradients] = pull_back((outputs - y) / len(X))
        means = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, means, gradients)
        squares = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, squares, gradients)
        rate = RATE * jnp.sqrt(1 - 0.999**count) / (1 - 0.9**count)
        layers = jax.tree.map(
            lambda w, m, v: w - rate * m / (jnp.sqrt(v) + 1e-8), layers, means, squares
        )
        return (layers, means, squares, count + 1), outputs

    compiled, layers = jax.jit(step, donate_argnums=0), [(a.weights, a.bias) for a in start]
    makers = jnp.array, jnp.zeros_like, jnp.zeros_like
    state = *(jax.tree.map(make, layers) for make in makers), jnp.float32(1)

    def run():
        nonlocal state
        for X, y in batches:
            state, outputs = compiled(state, X, y)
            np.asarray(outputs)
        return np.asarray(forward(state[0], X))

    return run


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[6, 64, 64, 2])
    parser.add_argument("--rows", type=int, default=64)
    options = parser.parse_args()
    use_cores(1)
    inputs = np.random.default_rng(0).standard_normal((STEPS, options.rows, options.sizes[0]), "f4")
    teacher = dk.MLP([options.sizes[0], 16, options.sizes[-1]], "tanh", random_state=1)
    batches = [(X, teacher(X)) for X in inputs]
    start = dk.MLP(options.sizes, random_state=0).layers
    makers = {
        "densekit, output_gradient": with_gradient,
        "densekit, targets": with_targets,
        "PyTorch": with_torch,
        "JAX": with_jax,
    }
    runs = {name: make(start, batches) for name, make in makers.items()}
    errors = {name: np.mean((run() - batches[-1][1]) ** 2) for name, run in runs.items()}
    seconds = best_seconds(runs)
    print(f"{'':28}{'µs a step':>10}{'× PyTorch':>11}{'× JAX':>8}  error after {STEPS} steps")
    for name, taken in seconds.items():
        print(
            f"{name:28}{taken / STEPS * 1e6:10.1f}{seconds['PyTorch'] / taken:11.1f}"
            f"{seconds['JAX'] / taken:8.1f}  {errors[name]:.2e}"
        )


if __name__ == "__main__":
    main()
