"""What the training loop asks of a device: hold one network, and run steps on it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from densekit.engine.samples import Samples
from densekit.errors import InputError
from densekit.formulas.losses import Loss
from densekit.formulas.optimizers import N_COEFFICIENTS, Optimizer
from densekit.spec.architecture import Network
from densekit.spec.arrays import Array, Parameters
from densekit.spec.operations import SobolevLoss

# All that varies from step to step. The loop fills it in, so a device knows of no schedule.
STEP = np.dtype(
    [
        ("number", np.int64),  # It counts from 1.
        ("start", np.int64),  # The batch is order[start : start + rows].
        ("rows", np.int64),
        ("shuffle", np.int64),  # If not 0, a key from `shuffle_key` that first permutes `order`.
        ("seed", np.int64),  # Decides which units drop out.
        ("loss_scale", np.float64),  # The objective: loss_scale · Σ weight · loss + ½ l2 · Σ w².
        ("l2", np.float64),
        ("share", np.float64),  # The reported total is Σ share · objective.
        ("rate", np.float64),
        ("decay", np.float64),
        ("dropout", np.float64),
        ("coefficients", np.float64, (N_COEFFICIENTS,)),
    ]
)

Pending = Callable[[], float]


class Factors(NamedTuple):
    """One parameter's multiples of the step's rate, decay and L2 penalty."""

    rate: float = 1.0
    decay: float = 1.0
    l2: float = 1.0


class Group(NamedTuple):
    """Parameters with an optimiser of their own. All of a step's share its coefficients."""

    names: tuple[str, ...]  # The first names the group.
    optimizer: Optimizer


@dataclass(frozen=True)
class Setup:
    """What stays the same for all of a learner's steps."""

    loss: Loss
    optimizer: Optimizer  # For the parameters that are in no group.
    batch_size: int  # The most rows in a step.
    dropout: bool = False
    sparse: bool = False
    factors: Mapping[str, Factors] = field(default_factory=dict, hash=False)
    bfloat16: bool = False  # Products may round their operands to it.
    clip_norm: float | None = None  # A longer gradient of the objective is shortened to this.
    groups: tuple[Group, ...] = ()

    def optimizer_of(self, name: str) -> Optimizer:
        return next((each.optimizer for each in self.groups if name in each.names), self.optimizer)

    def factors_of(self, name: str) -> Factors:
        """Unless `factors` says otherwise, only a layer's weights decay or are penalised."""
        return self.factors.get(name, Factors() if name.endswith(".weights") else Factors(1, 0, 0))


class Learner(ABC):
    """A network's parameters and optimiser state, on a device.

    `train` and `total_loss` return a function that waits for the result. Until it is called, a
    device may hold the work back, so as to run many learners' steps together.
    """

    steps_per_call: int  # About 50 ms of work.

    def __init__(self, network: Network, setup: Setup) -> None:
        self.architecture = network.architecture
        self.dtype = network.dtype
        self.setup = setup

    @abstractmethod
    def train(self, samples: Samples, order: Array, steps: Array) -> Pending:
        """Run a table of STEPs over the rows in `order`. The result is their reported total."""

    @abstractmethod
    def total_loss(self, samples: Samples, rows: Array) -> Pending:
        """The result is Σ weight · loss over `rows`, with no dropout and no penalty."""

    @abstractmethod
    def read(self, slot: int = 0) -> Parameters:
        """Copy out the parameters (slot 0) or a part of the optimiser's state (1, 2, …)."""

    @abstractmethod
    def write(self, values: Mapping[str, Array], slot: int = 0) -> None:
        """The reverse of `read`."""

    def read_groups(self) -> dict[str, Parameters]:
        """Copy out, for each group, the optimiser's state that has no place in the slots."""
        return {}

    def write_groups(self, states: Mapping[str, Parameters]) -> None:  # noqa: B027 - most have none
        """The reverse of `read_groups`. A group that is left out keeps its state."""

    @abstractmethod
    def snapshot(self) -> Callable[[], Parameters]:
        """Copy the parameters cheaply, and return a function that reads the copy."""

    def step_in_place(
        self, parameters: Mapping[str, Array], samples: Samples, step: Array
    ) -> float:
        """Take one STEP on all the rows, from these arrays, and write the result to them.

        If the reported total or a new parameter is not finite, the arrays stay as they were and
        the result is not finite. It is meant for small steps, so the caller checks the samples.
        """
        self.write(parameters)
        total = self.train(samples, np.arange(len(samples), dtype=np.int64), step)()
        new = self.read()
        if not (np.isfinite(total) and all(np.isfinite(values).all() for values in new.values())):
            return math.nan
        for name, values in parameters.items():
            values[...] = new[name]
        return total

    def shuffle_key(self, rows: Array, rng: np.random.Generator) -> int:
        """Return a STEP's "shuffle" if the device would shuffle these rows itself, and else 0."""
        return 0

    def check(self, samples: Samples, rows: Array, steps: Array | None = None) -> None:
        """Refuse all that would take a kernel out of bounds."""
        network, setup = self.architecture, self.setup
        n_inputs, n_targets = samples.inputs.shape[1], samples.targets.shape[1]
        if n_inputs != network.n_inputs:
            raise InputError(f"X has {n_inputs} columns; the network takes {network.n_inputs}.")
        numbered = n_targets == 1 and setup.loss.link.normalised
        if n_targets != network.n_outputs and not numbered:
            raise InputError(f"y has {n_targets} columns; the network gives {network.n_outputs}.")
        if samples.is_sparse != setup.sparse:
            raise InputError("Make the training and validation rows both sparse or both dense.")
        valid = samples.targets.dtype == self.dtype and rows.dtype == np.int64
        # Seen as unsigned, a negative index is too large as well.
        valid = valid and rows.flags.c_contiguous and rows.view(np.uint64).max() < len(samples)
        if steps is not None and isinstance(setup.loss, SobolevLoss):
            shape = getattr(samples.gradients, "shape", None)
            valid = valid and shape == (len(samples), n_targets, n_inputs)
        if not valid:
            raise ValueError("The rows do not fit the samples and the learner.")
        if steps is not None:
            self.check_steps(steps, len(rows))

    def check_steps(self, steps: Array, n_rows: int) -> None:
        starts, sizes = steps["start"], steps["rows"]
        inside = (starts >= 0) & (starts + sizes <= n_rows)
        if not (inside & (sizes > 0) & (sizes <= self.setup.batch_size)).all():
            raise ValueError("The steps do not fit the rows and the learner.")


def batches(n_rows: int, batch_size: int) -> Array:
    """Return a table of steps that cover the rows in turn, with every other field zero."""
    starts = np.arange(0, n_rows, batch_size)
    steps = np.zeros(len(starts), STEP)
    steps["start"] = starts
    steps["rows"] = np.minimum(n_rows - starts, batch_size)
    return steps
