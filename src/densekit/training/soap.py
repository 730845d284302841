"""What SOAP does outside the engine: which layers it rotates, and when and how their bases change."""

from dataclasses import replace

import numpy as np
from scipy import linalg

from densekit.engine.cpu.training.rotating import COVARIANCE_PERIOD
from densekit.engine.learner import Group, Learner, Setup
from densekit.formulas.optimizers import Adam, Soap
from densekit.spec.architecture import Architecture
from densekit.spec.arrays import Parameters
from densekit.spec.operations import operations_of
from densekit.training.blas import blas_threads

_WIDEST = 512
_LONGEST_INTERVAL = 256
_K = 1
_MEMORY = 0.3
_MODE = "eigh"


def grouped(setup: Setup, soap: Soap, architecture: Architecture) -> Setup:
    """Give each layer that SOAP can help a group. All other parameters follow Adam's rule."""
    groups = []
    for number, (product, _) in enumerate(operations_of(architecture).layers):
        names = (product.weights, product.bias) if product.bias else (product.weights,)
        sizes = product.n_inputs + bool(product.bias), product.n_outputs
        axes = tuple(axis for axis, size in enumerate(sizes) if 1 < size <= _WIDEST + 1)
        is_sparse = setup.sparse and number == 0
        if axes and setup.factors_of(product.weights).rate and not is_sparse:
            groups.append(Group(names, replace(soap, axes=axes)))
    adam = Adam(soap.beta_1, soap.beta_2, soap.epsilon)
    return replace(setup, optimizer=adam, groups=tuple(groups))


def next_refresh(step: int) -> int:
    """Return the first step later than this one after which the bases change."""
    interval = min(max((1 << step.bit_length() >> 1) // _K, COVARIANCE_PERIOD), _LONGEST_INTERVAL)
    return (step // interval + 1) * interval


def refresh(learner: Learner) -> None:
    """Turn each basis to the eigenvectors of its covariance."""
    with blas_threads(1), np.errstate(all="ignore"):
        learner.write_groups({name: _turned(old) for name, old in learner.read_groups().items()})


def _turned(state: Parameters) -> Parameters:
    new, mean, square = {}, state["mean"], state["square"]
    for axis in "01":
        if "basis" + axis in state:
            covariance = state["covariance" + axis]
            covariance = np.where(np.isfinite(covariance), covariance, 0)
            if _MODE == "eigh":
                values, turn = linalg.eigh(covariance.astype(float), driver="evd", check_finite=False)
                new["covariance" + axis] = np.diag(_MEMORY * values)
            elif _MODE == "eigh32":
                values, turn = linalg.eigh(covariance, driver="evd", check_finite=False)
                new["covariance" + axis] = np.diag(_MEMORY * values)
            else:
                turn = linalg.qr(covariance[:, np.argsort(-covariance.diagonal())], check_finite=False)[0]
                new["covariance" + axis] = _MEMORY * turn.T @ covariance @ turn
            turn = turn.astype(mean.dtype)
            new["basis" + axis] = state["basis" + axis] @ turn
            mean, square = turn.T @ mean, (turn * turn).T @ square
        mean, square = mean.T, square.T
    return new | {"mean": mean, "square": square}
