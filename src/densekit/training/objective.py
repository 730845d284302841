"""The loss over all rows and its gradient, for solvers that work on whole batches and for `vjp`."""

from collections.abc import Mapping

import numpy as np

from densekit.engine.devices import create_learner
from densekit.engine.learner import Setup, batches
from densekit.engine.samples import Samples, SparseRows
from densekit.formulas.losses import Loss
from densekit.formulas.optimizers import Accumulate
from densekit.spec.architecture import Network
from densekit.spec.arrays import Array, Parameters

BATCH_SIZE = 384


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
        self.batch_size = min(len(samples), BATCH_SIZE)
        sparse = isinstance(samples.inputs, SparseRows)
        setup = Setup(loss, Accumulate(), self.batch_size, sparse=sparse)
        self._learner, self._alpha = create_learner(network, setup, device, n_jobs), alpha
        self._zeros = {name: np.zeros_like(values) for name, values in network.parameters.items()}
        self.use(samples)

    def use(self, samples: Samples, *, summed: bool = False) -> None:
        """Go over to other rows. If `summed`, do not divide by their weight."""
        self._samples, self._calls = samples, []
        rows = np.arange(len(samples), dtype=np.int64)
        scale = 1 if summed else 1 / samples.total_weight(rows)
        size = self.batch_size * self._learner.steps_per_call
        for start in range(0, len(rows), size):
            part = rows[start : start + size]
            steps = batches(len(part), self.batch_size)
            steps["loss_scale"], steps["share"] = scale, 1
            self._calls.append((part, steps))
        self._calls[0][1]["l2"][0] = self._alpha * scale

    def __call__(self, parameters: Mapping[str, Array]) -> tuple[float, Parameters]:
        learner = self._learner
        learner.write(parameters)
        learner.write(self._zeros, slot=1)
        value = sum(learner.train(self._samples, rows, steps)() for rows, steps in self._calls)
        return value, learner.read(slot=1)
