"""A forward pass and an Adam update from a Python loop, beside PyTorch and a jitted JAX step.

Each step takes a new NumPy batch, as one from a simulator would be. All run on one core.
"""

from collections.abc import Sequence

import numpy as np

import densekit as dk
from benchmarks.processes import use_cores
from benchmarks.speed.peers import jax_adam, jax_forward, jax_start
from benchmarks.timing import best_seconds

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

    jax.config.update("jax_cpu_enable_async_dispatch", False)

    def step(state, X, y):
        outputs, pull_back = jax.vjp(lambda layers: jax_forward(layers, X), state[0])
        [gradients] = pull_back((outputs - y) / len(X))
        return jax_adam(state, gradients, RATE), outputs

    compiled, state = jax.jit(step, donate_argnums=0), jax_start(start)

    def run():
        nonlocal state
        for X, y in batches:
            state, outputs = compiled(state, X, y)
            np.asarray(outputs)
        return np.asarray(jax_forward(state[0], X))

    return run


def main(*, sizes: Sequence[int] = (6, 64, 64, 2), rows: int = 64):
    use_cores(1)
    inputs = np.random.default_rng(0).standard_normal((STEPS, rows, sizes[0]), "f4")
    teacher = dk.MLP([sizes[0], 16, sizes[-1]], "tanh", random_state=1)
    batches = [(X, teacher(X)) for X in inputs]
    start = dk.MLP(sizes, random_state=0).layers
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
