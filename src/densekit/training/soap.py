"""SOAP outside the engine: which layers it rotates, and when and how their bases change."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from densekit.engine.learner import Group, Learner, Setup
from densekit.formulas.optimizers import Adam, Soap
from densekit.spec.architecture import Architecture
from densekit.spec.arrays import Array, Parameters
from densekit.spec.operations import operations_of
from densekit.training.blas import blas_threads

_LONGEST_AXIS = 257  # 256 units and a bias. Rotating more costs more time than it saves.
# The steps between two changes of the bases. They grow with the number of steps that were taken.
_LEAST_INTERVAL, _MOST_INTERVAL = 32, 256
MEMORY = 0.1  # The share of a covariance that outlasts a change of its basis.


def grouped(setup: Setup, soap: Soap, architecture: Architecture) -> Setup:
    """Give each layer that SOAP can help a group. All other parameters follow Adam's rule."""
    groups = []
    for number, (product, _) in enumerate(operations_of(architecture).layers):
        names = (product.weights, product.bias) if product.bias else (product.weights,)
        sizes = product.n_inputs + bool(product.bias), product.n_outputs
        axes = tuple(axis for axis, size in enumerate(sizes) if 1 < size <= _LONGEST_AXIS)
        is_sparse = setup.sparse and number == 0
        if axes and setup.factors_of(product.weights).rate and not is_sparse:
            groups.append(Group(names, replace(soap, axes=axes)))
    adam = Adam(soap.beta_1, soap.beta_2, soap.epsilon)
    return replace(setup, optimizer=adam, groups=tuple(groups))


def next_refresh(step: int) -> int:
    """Return the first step after this one that ends with a change of the bases.

    They are 32, 64, 96, 128, 192, 256, 384, 512, 768 and so on, whatever the threads or the clock.
    """
    interval = min(max(2 ** step.bit_length() // 4, _LEAST_INTERVAL), _MOST_INTERVAL)
    return (step // interval + 1) * interval


def refresh(learner: Learner) -> None:
    """Turn each basis towards the eigenvectors of its covariance."""
    from scipy import linalg  # Slow to load, and it must be there for the limit to reach its BLAS.

    qr = partial(linalg.qr, check_finite=False)
    with blas_threads(1), np.errstate(all="ignore"):
        states = {name: _turned(old, qr) for name, old in learner.read_groups().items()}
    learner.write_groups(states)


def _turned(state: Parameters, qr: Callable[[Array], tuple[Array, Array]]) -> Parameters:
    """Take one step of the QR algorithm, and carry the moments over to the new bases.

    The covariances drift slowly, so that trains as well as their exact eigenvectors do.
    """
    new, mean, square = {}, state["mean"], state["square"]
    for axis in "01":
        if (covariance := state.get("covariance" + axis)) is not None:
            # After an overflow the basis must stay orthogonal. The loss will tell of divergence.
            covariance = np.where(np.isfinite(covariance), covariance, 0)
            order = np.argsort(-covariance.diagonal(), kind="stable")
            turn = qr(covariance[:, order])[0]
            new["basis" + axis] = state["basis" + axis] @ turn
            new["covariance" + axis] = MEMORY * turn.T @ covariance @ turn
            mean, square = turn.T @ mean, (turn * turn).T @ square
        mean, square = mean.T, square.T  # The other axis comes first, and then all is as it was.
    return new | {"mean": mean, "square": square}
