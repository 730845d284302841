"""The rows that judge each epoch: held out as scikit-learn does it, or given by the user."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np
from scipy.sparse import csr_array
from sklearn.base import is_classifier
from sklearn.model_selection import train_test_split

from densekit.dropin.problem import Problem
from densekit.dropin.weights import LINKS
from densekit.engine.cpu.runner import Runner
from densekit.engine.samples import Inputs, Samples, SparseRows
from densekit.errors import InputError
from densekit.spec.architecture import Network
from densekit.spec.arrays import Array, Parameters
from densekit.spec.record import Member

if TYPE_CHECKING:
    from densekit.dropin.base import Perceptron


def hold_out(model: Perceptron, problem: Problem) -> tuple[Array, Samples]:
    """Return the positions of the rows to train on, and a copy of the other rows."""
    samples = problem.samples
    binary = is_classifier(model) and problem.network.architecture.n_outputs == 1
    kept, held = train_test_split(
        np.arange(len(samples), dtype=np.int64),
        test_size=model.validation_fraction,
        stratify=samples.targets.astype(bool) if binary else None,
        random_state=problem.stream.state,
    )
    weights = None if samples.weights is None else samples.weights[held]
    inputs = _take(samples.inputs, held)
    return kept, Samples.of(inputs, samples.targets[held], weights, problem.network.dtype)


def _take(inputs: Inputs, rows: Array) -> Inputs:
    whole = csr_array(inputs[:3], inputs.shape) if isinstance(inputs, SparseRows) else inputs
    taken: Inputs = whole[rows]
    return taken


class Validation:
    """Scores parameters as the estimator's `score` would: by accuracy or R²."""

    def __init__(self, model: Perceptron, samples: Samples, network: Network) -> None:
        self.rows = samples, np.arange(len(samples), dtype=np.int64)
        if len(samples) < 2 or not samples.total_weight(self.rows[1]):
            raise InputError(
                "The validation set is too small: it needs two rows and some weight. Raise "
                "validation_fraction, or give more rows."
            )
        self._model = model
        self._arrays = {name: np.empty_like(values) for name, values in network.parameters.items()}
        member = Member(Network(network.architecture, self._arrays), LINKS[model.out_activation_])
        self._runner = Runner([member], network.dtype)

    def score(self, parameters: Parameters) -> float:
        samples = self.rows[0]
        for name, values in self._arrays.items():
            values[...] = parameters[name]
        outputs = self._runner(samples.inputs, self._model.n_jobs)
        if not np.isfinite(outputs).all():
            return math.nan
        return self._model._score_outputs(outputs, samples.targets, samples.weights)
