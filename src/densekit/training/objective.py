"""The loss over all rows and its gradient, for solvers that work on whole batches."""

from collections.abc import Mapping

import numpy as np

from densekit.engine.devices import create_learner
from densekit.engine.learner import Setup, batches
from densekit.engine.samples import Samples, SparseRows
from densekit.formulas.losses import Loss
from densekit.formulas.optimizers import Accumulate
from densekit.spec.architecture import Network
from densekit.spec.arrays import Array, Parameters

_BATCH_SIZE = 384


class Objective:
    """(Σ weight · loss + ½ alpha Σ w²) / Σ weight, as a function of the parameters."""

    def __init__(
        self,
        network: Network,
        loss: Loss,
        samples: Samples,
        *,
        alpha: float = 0.0,
        device: str = "cpu",
        n_jobs: int | None = 1,
    ) -> None:
        size = min(len(samples), _BATCH_SIZE)
        setup = Setup(loss, Accumulate(), size, sparse=isinstance(samples.inputs, SparseRows))
        self._learner = create_learner(network, setup, device, n_jobs)
        self._samples = samples
        rows = np.arange(len(samples), dtype=np.int64)
        scale = 1 / samples.total_weight(rows)
        self._calls = []
        for start in range(0, len(rows), size * self._learner.steps_per_call):
            part = rows[start : start + size * self._learner.steps_per_call]
            steps = batches(len(part), size)
            steps["loss_scale"], steps["share"] = scale, 1
            self._calls.append((part, steps))
        self._calls[0][1]["l2"][0] = alpha * scale
        self._zeros = {name: np.zeros_like(values) for name, values in network.parameters.items()}

    def __call__(self, parameters: Mapping[str, Array]) -> tuple[float, Parameters]:
        learner = self._learner
        learner.write(parameters)
        learner.write(self._zeros, slot=1)
        value = sum(learner.train(self._samples, rows, steps)() for rows, steps in self._calls)
        return value, learner.read(slot=1)
