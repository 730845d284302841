"""The same training job in each library: ReLU, Adam, shuffled batches.

Each function prepares the job and returns another that trains `epochs` passes and gives back a
predictor. Compilation happens in the first call, which the benchmarks do not time.
"""

import os
import warnings
from itertools import pairwise

import numpy as np

import densekit as dk

RATE = 1e-3


def use_cores(count):
    """Confine the process, before any library starts its threads. JAX has no other control."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:count])
    os.environ["OMP_NUM_THREADS"] = str(count)
    if count == 1:
        os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false"


def _is_classes(y):
    return y.dtype.kind in "iu"


def densekit_job(shape, X, y, epochs, threads):
    net = dk.MLP(shape.sizes, random_state=0)
    options = {"batch_size": shape.batch, "learning_rate": RATE, "schedule": "constant"}
    return lambda: net.fit(X, y, epochs=epochs, n_jobs=threads, random_state=0, **options)


def sklearn_job(shape, X, y, epochs, threads):
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.neural_network import MLPClassifier, MLPRegressor
    from threadpoolctl import threadpool_limits

    warnings.simplefilter("ignore", ConvergenceWarning)
    threadpool_limits(threads)
    kind = MLPClassifier if _is_classes(y) else MLPRegressor
    model = kind(
        hidden_layer_sizes=shape.sizes[1:-1], alpha=0, batch_size=shape.batch, max_iter=epochs
    )
    model.set_params(warm_start=True, n_iter_no_change=10**9)
    y = y[:, 0] if y.shape[1:] == (1,) else y
    return lambda: getattr(model.fit(X, y), "predict_proba", model.predict)


def torch_job(shape, X, y, epochs, threads, bfloat16=False):
    import torch

    torch.set_num_threads(threads)
    layers = [
        part for pair in pairwise(shape.sizes) for part in (torch.nn.Linear(*pair), torch.nn.ReLU())
    ]
    model = torch.nn.Sequential(*layers[:-1])
    optimizer = torch.optim.Adam(model.parameters(), RATE, fused=True)
    loss = torch.nn.CrossEntropyLoss() if _is_classes(y) else torch.nn.MSELoss()
    inputs, targets = torch.from_numpy(X), torch.from_numpy(y)

    def train():
        for _ in range(epochs):
            for rows in torch.randperm(len(X)).split(shape.batch):
                optimizer.zero_grad()
                with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
                    outputs = model(inputs.index_select(0, rows))
                loss(outputs.float(), targets.index_select(0, rows)).backward()
                optimizer.step()
        return lambda rows: model(torch.from_numpy(rows)).detach().numpy()

    return train


def jax_job(shape, X, y, epochs, threads, bfloat16=False):
    """A whole epoch is one compiled scan."""
    import jax
    import jax.numpy as jnp

    rng = np.random.default_rng(0)
    kind = jnp.bfloat16 if bfloat16 else jnp.float32

    def forward(layers, x):
        for number, (weights, bias) in enumerate(layers):
            x = jax.nn.relu(x) if number else x
            x = (
                jnp.dot(x.astype(kind), weights.astype(kind), preferred_element_type=jnp.float32)
                + bias
            )
        return x

    def loss(layers, x, target):
        if _is_classes(y):
            return -jnp.take_along_axis(
                jax.nn.log_softmax(forward(layers, x)), target[:, None], 1
            ).mean()
        return 0.5 * ((forward(layers, x) - target) ** 2).sum(axis=1).mean()

    def epoch(state, inputs, targets, batches):
        def step(state, rows):
            layers, means, squares, count = state
            gradients = jax.grad(loss)(layers, inputs[rows], targets[rows])
            means = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, means, gradients)
            squares = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, squares, gradients)
            rate = RATE * jnp.sqrt(1 - 0.999**count) / (1 - 0.9**count)
            layers = jax.tree.map(
                lambda w, m, v: w - rate * m / (jnp.sqrt(v) + 1e-8), layers, means, squares
            )
            return (layers, means, squares, count + 1), None

        return jax.lax.scan(step, state, batches)[0]

    layers = [
        (jnp.asarray(rng.standard_normal((a, b), np.float32) * (2 / a) ** 0.5), jnp.zeros(b))
        for a, b in pairwise(shape.sizes)
    ]
    state = layers, *(jax.tree.map(jnp.zeros_like, layers) for _ in range(2)), jnp.float32(1)
    compiled, inputs, targets = jax.jit(epoch, donate_argnums=0), jnp.asarray(X), jnp.asarray(y)

    def train():
        nonlocal state
        for _ in range(epochs):
            order = rng.permutation(len(X)).astype(np.int32)[: len(X) - len(X) % shape.batch]
            state = compiled(state, inputs, targets, order.reshape(-1, shape.batch))
        jax.block_until_ready(state)
        return lambda rows: np.asarray(forward(state[0], rows))

    return train


PEERS = {"sklearn": sklearn_job, "torch": torch_job, "jax": jax_job}
