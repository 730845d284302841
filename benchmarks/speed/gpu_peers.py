"""The GPU benchmark's job in each library: an ensemble of ReLU networks, Adam, shuffled batches.

Each function prepares the job and returns another that starts from NumPy's arrays, trains `epochs`
passes, and gives back the last pass's mean loss. Every network has its own order of rows.
Compiling and capturing happen before or in the first call, which is not timed. All use TF32.
"""

import os
from itertools import pairwise

import numpy as np

import densekit as dk
from densekit.engine.samples import Samples
from densekit.formulas.losses import LOSSES
from densekit.training.driver import run
from densekit.training.loop import Fit, epochs
from densekit.training.trainer import Recipe, Trainer

RATE = 1e-3
STEPS_AT_ONCE = 16  # In one of PyTorch's graphs.


def densekit_job(shape, X, y, n_epochs, n_networks):
    nets = [dk.MLP(shape.sizes, random_state=seed) for seed in range(n_networks)]
    if n_networks == 1:
        options = {"batch_size": shape.batch, "learning_rate": RATE, "schedule": "constant"}
        return lambda: nets[0].fit(X, y, epochs=n_epochs, device="cuda", **options).loss_curve_[-1]
    recipe = Recipe(LOSSES["squared_error"], shape.batch, learning_rate=RATE)

    def train():
        """This is how the tabular estimators train their ensembles."""
        samples, rows = Samples.of(X, y, None, X.dtype), np.arange(len(X))
        fits = [
            Fit(
                lambda net=net: Trainer(net._network(), recipe, device="cuda"),
                epochs(samples, rows, n_epochs, np.random.default_rng(seed)),
            )
            for seed, net in enumerate(nets)
        ]
        run([fit.work() for fit in fits], together=True)
        return np.mean([fit.losses[-1] for fit in fits])

    return train


def _initial(shape, n_networks):
    """Return weights and biases in turn. An ensemble's have a leading axis."""
    rng, leading = np.random.default_rng(0), (n_networks,) * (n_networks > 1)
    arrays = []
    for a, b in pairwise(shape.sizes):
        arrays.append(rng.standard_normal((*leading, a, b), np.float32) * (2 / a) ** 0.5)
        arrays.append(np.zeros((*leading, 1, b), np.float32))
    return arrays


def _loss(parameters, x, target, relu):
    """Return the sum of the networks' mean losses."""
    for number, (weights, bias) in enumerate(zip(parameters[::2], parameters[1::2], strict=True)):
        x = (relu(x) if number else x) @ weights + bias
    return 0.5 * ((x - target) ** 2).sum() / x.shape[-2]


def _adam(weight, gradient, mean, square, count):
    mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient * gradient
    rate = RATE * (1 - 0.999**count) ** 0.5 / (1 - 0.9**count)
    return weight - rate * mean / (square**0.5 + 1e-8), mean, square


def torch_job(shape, X, y, n_epochs, n_networks, fused=False):
    """The whole step is compiled, or only the loss if Adam is PyTorch's `fused` one."""
    import torch

    torch.set_float32_matmul_precision("high")
    torch.compiler.reset()
    parameters = [torch.tensor(values, device="cuda") for values in _initial(shape, n_networks)]
    inputs, targets = torch.tensor(X, device="cuda"), torch.tensor(y, device="cuda")
    count, total = torch.zeros((), device="cuda"), torch.zeros((), device="cuda")

    def loss(parameters, rows):
        return _loss(parameters, inputs[rows], targets[rows], torch.relu)

    if fused:
        parameters = [parameter.requires_grad_() for parameter in parameters]
        optimizer = torch.optim.Adam(parameters, RATE, fused=True, capturable=True)
        compiled = torch.compile(loss, dynamic=False)

        def step(rows):
            optimizer.zero_grad()
            value = compiled(parameters, rows)
            value.backward()
            optimizer.step()
            total.add_(value.detach())

    else:
        states = [(torch.zeros_like(each), torch.zeros_like(each)) for each in parameters]

        @torch.compile(dynamic=False, fullgraph=True)
        def step(rows):
            gradients, value = torch.func.grad_and_value(loss)(parameters, rows)
            count.add_(1)
            total.add_(value)
            for weight, gradient, state in zip(parameters, gradients, states, strict=True):
                results = _adam(weight, gradient, *state, count)
                for old, new in zip((weight, *state), results, strict=True):
                    old.copy_(new)

    leading = parameters[0].shape[:-2]
    batches = torch.zeros((STEPS_AT_ONCE, *leading, shape.batch), dtype=torch.int64, device="cuda")
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for rows in batches[:3]:
            step(rows)
    with torch.cuda.graph(graph, stream=stream):
        for rows in batches:
            step(rows)

    def train():
        inputs.copy_(torch.from_numpy(X))
        targets.copy_(torch.from_numpy(y))
        for _ in range(n_epochs):
            total.zero_()
            order = torch.rand((*leading, len(X)), device="cuda").argsort()
            for rows in order.view(*leading, -1, shape.batch).movedim(-2, 0).split(STEPS_AT_ONCE):
                batches.copy_(rows)
                graph.replay()
        for parameter in parameters:
            parameter.detach().cpu()
        return total.item() * shape.batch / len(X) / n_networks

    train.keeps = step  # The graph holds only the addresses of the optimiser's state.
    return train


def jax_job(shape, X, y, n_epochs, n_networks, unroll=4):
    """A whole epoch, with its shuffle, is one compiled scan."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax
    import jax.numpy as jnp

    parameters = [jnp.asarray(values) for values in _initial(shape, n_networks)]
    leading = parameters[0].shape[:-2]

    def epoch(state, key, inputs, targets):
        def step(state, rows):
            slots, count = state
            weights = [slot[0] for slot in slots]
            value, gradients = jax.value_and_grad(_loss)(
                weights, inputs[rows], targets[rows], jax.nn.relu
            )
            pairs = zip(slots, gradients, strict=True)
            return ([_adam(w, g, m, v, count) for (w, m, v), g in pairs], count + 1), value

        key, now = jax.random.split(key)
        order = jnp.argsort(jax.random.bits(now, (*leading, len(X))))
        batches = jnp.moveaxis(order.reshape(*leading, -1, shape.batch), -2, 0)
        state, values = jax.lax.scan(step, state, batches, unroll=unroll)
        return state, key, values.mean()

    compiled, key = jax.jit(epoch, donate_argnums=0), jax.random.key(0)
    state = [(w, jnp.zeros_like(w), jnp.zeros_like(w)) for w in parameters], jnp.float32(1)

    def train():
        nonlocal state, key
        inputs, targets = jnp.asarray(X), jnp.asarray(y)
        for _ in range(n_epochs):
            state, key, value = compiled(state, key, inputs, targets)
        jax.device_get([slot[0] for slot in state[0]])
        return float(value) / n_networks

    return train
