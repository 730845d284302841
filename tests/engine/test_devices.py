from dataclasses import dataclass

import numpy as np
import pytest
import reference

from densekit.engine.cpu.inference.runner import Runner
from densekit.engine.cuda.jobs import JobBuilder
from densekit.engine.learner import Setup
from densekit.formulas.losses import LOSSES
from densekit.formulas.optimizers import Adam
from densekit.spec.record import Member


@dataclass(frozen=True)
class Squares:
    start: int = 0
    count: int = 2
    width: int = 2

    def shapes(self):
        return {}


def test_no_device_runs_a_block_that_it_does_not_know():
    architecture = reference.architecture_of([2, 1], front=(Squares(),), n_inputs=2)
    dtype = np.dtype("float32")
    with pytest.raises(NotImplementedError, match="Squares"):
        Runner([Member(reference.random_network(architecture, dtype))], dtype)(np.ones((1, 2)))
    with pytest.raises(NotImplementedError, match="Squares"):
        JobBuilder(architecture, Setup(LOSSES["huber"], Adam(), 8), dtype).columns()
