"""The same training job in each library: ReLU, Adam, shuffled batches.

Each function prepares the job and returns another, which trains from the same starting weights
every time and gives back a predictor. Compilation happens in its first call.
"""

import copy
import warnings
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np

import densekit as dk
from benchmarks.shapes import Shape
from densekit.training.trainer import SCHEDULES


class Job(NamedTuple):
    shape: Shape
    X: np.ndarray
    y: np.ndarray  # Class numbers for cross-entropy, or floats for squared error.
    epochs: int
    threads: int = 1
    rate: float = 1e-3
    schedule: str = "constant"
    activation: str = "relu"  # The peers have no other.

    @property
    def classifies(self):
        return self.y.dtype.kind in "iu"

    def rates(self, per_epoch):
        """Return each step's learning rate, an epoch to a row."""
        done = (np.arange(self.epochs * per_epoch) + 0.5) / (self.epochs * per_epoch)
        schedule = SCHEDULES[self.schedule] or np.ones_like
        return (self.rate * schedule(done)).reshape(self.epochs, per_epoch)


def with_densekit(job, bfloat16=False):
    start = dk.MLP(job.shape.sizes, job.activation, random_state=0)
    options = {"batch_size": job.shape.batch, "learning_rate": job.rate, "schedule": job.schedule}
    options |= {"epochs": job.epochs, "n_jobs": job.threads, "random_state": 0}
    options |= {"precision": "bfloat16"} if bfloat16 else {}
    return lambda: copy.deepcopy(start).fit(job.X, job.y, **options)


def with_drop_in(job, bfloat16=False):
    return with_estimator(dk, job, n_jobs=job.threads, precision="bfloat16" if bfloat16 else None)


def with_sklearn(job):
    from sklearn import neural_network
    from threadpoolctl import threadpool_limits

    threadpool_limits(job.threads)
    return with_estimator(neural_network, job)


def with_estimator(package, job, **options):
    """scikit-learn's Adam has no schedules, so the rate is constant."""
    from sklearn.exceptions import ConvergenceWarning

    warnings.simplefilter("ignore", ConvergenceWarning)
    model = (package.MLPClassifier if job.classifies else package.MLPRegressor)(
        hidden_layer_sizes=job.shape.sizes[1:-1],
        alpha=0,
        batch_size=job.shape.batch,
        learning_rate_init=job.rate,
        max_iter=job.epochs,
        n_iter_no_change=job.epochs,
        random_state=0,
        **options,
    )
    y = job.y[:, 0] if job.y.shape[1:] == (1,) else job.y
    return lambda: getattr(model.fit(job.X, y), "predict_proba", model.predict)


def with_torch(job, bfloat16=False):
    import torch

    torch.set_num_threads(job.threads)
    torch.set_flush_denormal(True)
    torch.manual_seed(0)
    start = torch.nn.Sequential()
    for sizes in pairwise(job.shape.sizes):
        start.extend([torch.nn.Linear(*sizes), torch.nn.ReLU()])
    loss = torch.nn.CrossEntropyLoss() if job.classifies else torch.nn.MSELoss()
    inputs, targets = torch.from_numpy(job.X), torch.from_numpy(job.y)

    def train():
        model = copy.deepcopy(start[:-1])
        optimizer = torch.optim.Adam(model.parameters(), fused=True)
        for rates in job.rates(-(-len(inputs) // job.shape.batch)).tolist():
            batches = torch.randperm(len(inputs)).split(job.shape.batch)
            for rows, rate in zip(batches, rates, strict=True):
                optimizer.param_groups[0]["lr"] = rate
                optimizer.zero_grad()
                with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
                    outputs = model(inputs.index_select(0, rows))
                loss(outputs.float(), targets.index_select(0, rows)).backward()
                optimizer.step()
        return lambda rows: model(torch.from_numpy(rows)).detach().numpy()

    return train


def jax_forward(layers, x, kind="float32"):
    """`kind` is the type of the products' factors."""
    import jax

    for number, (weights, bias) in enumerate(layers):
        x = (jax.nn.relu(x) if number else x).astype(kind)
        x = jax.numpy.dot(x, weights.astype(kind), preferred_element_type="float32") + bias
    return x


def jax_start(layers):
    """Return Adam's state: the weights and biases, their two moments, and the step's number."""
    import jax
    import jax.numpy as jnp

    arrays = [(layer.weights, layer.bias) for layer in layers]
    makers = jnp.array, jnp.zeros_like, jnp.zeros_like
    return *(jax.tree.map(make, arrays) for make in makers), jnp.float32(1)


def jax_adam(state, gradients, rate):
    import jax
    import jax.numpy as jnp

    layers, means, squares, count = state
    means = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, means, gradients)
    squares = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, squares, gradients)
    rate *= jnp.sqrt(1 - 0.999**count) / (1 - 0.9**count)
    layers = jax.tree.map(
        lambda w, m, v: w - rate * m / (jnp.sqrt(v) + 1e-8), layers, means, squares
    )
    return layers, means, squares, count + 1


def with_jax(job, bfloat16=False):
    """A whole epoch is one compiled scan."""
    import jax
    import jax.numpy as jnp

    forward = partial(jax_forward, kind=jnp.bfloat16 if bfloat16 else jnp.float32)

    def loss(layers, x, y):
        outputs = forward(layers, x)
        if job.classifies:
            return -jnp.take_along_axis(jax.nn.log_softmax(outputs), y[:, None], 1).mean()
        return 0.5 * ((outputs - y) ** 2).sum(axis=1).mean()

    def epoch(state, inputs, targets, batches, rates):
        def step(state, given):
            rows, rate = given
            gradients = jax.grad(loss)(state[0], inputs[rows], targets[rows])
            return jax_adam(state, gradients, rate), None

        return jax.lax.scan(step, state, (batches, rates))[0]

    start = dk.MLP(job.shape.sizes, random_state=0).layers
    compiled = jax.jit(epoch, donate_argnums=0)
    inputs, targets, batch = jnp.asarray(job.X), jnp.asarray(job.y), job.shape.batch

    def train():
        rng, state = np.random.default_rng(0), jax_start(start)
        for rates in job.rates(len(inputs) // batch).astype(np.float32):
            order = rng.permutation(len(inputs)).astype(np.int32)[: len(rates) * batch]
            state = compiled(state, inputs, targets, order.reshape(-1, batch), rates)
        jax.block_until_ready(state)
        return lambda rows: np.asarray(forward(state[0], rows))

    return train


PEERS = {"sklearn": with_sklearn, "torch": with_torch, "jax": with_jax}
PeerNames = Sequence[Literal[*PEERS]]
