"""A network on a device: a `Trainer` takes a recipe's steps, and an `Objective` sums gradients."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from densekit.engine.cpu.training.learner import CpuLearner
from densekit.engine.cpu.training.shuffling import shuffled
from densekit.engine.learner import STEP, Factors, Learner, Pending, Setup, batches
from densekit.engine.samples import Samples
from densekit.errors import InputError
from densekit.formulas.losses import Loss
from densekit.formulas.optimizers import Accumulate, Adam, Optimizer, Soap
from densekit.spec.architecture import Network
from densekit.spec.arrays import Array, Parameters
from densekit.spec.details import TrainerState
from densekit.training import soap
from densekit.training.driver import Work

Schedule = Callable[[Array], Array]

_WARM_UP = 0.05
OBJECTIVE_ROWS = 384  # An `Objective` sums over batches of this size.


def cosine(done: Array) -> Array:
    """A short warm-up, then half a cosine down to zero."""
    falling = 0.5 + 0.5 * np.cos(np.pi * (done - _WARM_UP) / (1 - _WARM_UP))
    return np.where(done < _WARM_UP, done / _WARM_UP, falling)


def linear(done: Array) -> Array:
    """A short warm-up, then a straight line down to zero."""
    return np.where(done < _WARM_UP, done / _WARM_UP, (1 - done) / (1 - _WARM_UP))


SCHEDULES: dict[str, Schedule | None] = {"constant": None, "cosine": cosine, "linear": linear}


Rows = tuple[Samples, Array]  # Samples, and the int64 positions of the rows to use, in order.


@dataclass(frozen=True)
class Recipe:
    """How to take a step. A batch's objective is its mean loss + ½ alpha Σ w² / its weight."""

    loss: Loss
    batch_size: int
    optimizer: Optimizer = field(default_factory=Adam)
    learning_rate: float = 1e-3
    alpha: float = 0.0
    weight_decay: float = 0.0
    dropout: float = 0.0
    schedule: Schedule | None = None  # For the learning rate.
    regularisation_schedule: Schedule | None = None  # For weight decay and dropout.
    factors: Mapping[str, Factors] = field(default_factory=dict)
    # As scikit-learn does, divide by the batch's own weight rather than by that of an average
    # batch. This is biased in small batches: with one row, weights have no effect.
    weigh_per_batch: bool = False
    bfloat16: bool = False
    clip_norm: float | None = None
    bounds: Sequence[Parameters] = ()  # The least and the greatest values, for `BoundedAdam`.


class Shuffled(NamedTuple):
    """Rows in a random order that is yet to be drawn, since a device may draw it quicker."""

    rows: Array
    rng: np.random.Generator


def _create_learner(network: Network, setup: Setup, device: str, n_jobs: int | None) -> Learner:
    if device == "cpu":
        return CpuLearner(network, setup, n_jobs)
    if device != "cuda":
        raise InputError(
            f"device={device!r} is not known. Use 'cpu', or 'cuda' for an NVIDIA GPU, which "
            "the variable CUDA_VISIBLE_DEVICES chooses if there are several."
        )
    if setup.clip_norm:
        raise InputError("clip_norm cannot be used with device='cuda'. Leave one of them out.")
    from densekit.engine.cuda import gpu, learner  # Most fits never need these.

    return learner.CudaLearner(network, setup, gpu.current_gpu())


class Trainer:
    """A network and its optimiser on a device. Schedules span `n_steps`.

    The caller may change `learning_rate`, `n_steps` and `seed` between calls.
    """

    def __init__(
        self,
        network: Network,
        recipe: Recipe,
        *,
        n_steps: int = 1,
        seed: int = 0,
        sparse: bool = False,
        device: str = "cpu",
        n_jobs: int | None = 1,
    ) -> None:
        self.recipe = recipe
        self.n_steps = n_steps
        self.seed = seed
        self.step = 0
        self.learning_rate = recipe.learning_rate
        self.mean_weight: float | None = None  # Of a row, if the rows in hand may not be typical.
        setup = Setup(
            loss=recipe.loss,
            optimizer=recipe.optimizer,
            batch_size=recipe.batch_size,
            dropout=recipe.dropout > 0,
            sparse=sparse,
            factors=recipe.factors,
            bfloat16=recipe.bfloat16,
            clip_norm=recipe.clip_norm,
        )
        if isinstance(recipe.optimizer, Soap):
            if device == "cuda":
                raise InputError("solver='soap' does not run on device='cuda'. Use 'adam' there.")
            setup = soap.grouped(setup, recipe.optimizer, network.architecture)
        self._rotates = bool(setup.groups)
        self._loaded_groups: Mapping[str, Parameters] = {}  # A layer that is frozen keeps its own.
        self.learner = _create_learner(network, setup, device, n_jobs)
        for slot, values in enumerate(recipe.bounds, 1 + Adam.n_states):
            self.learner.write(values, slot)
        self._options = {"sparse": sparse, "device": device, "n_jobs": n_jobs}

    def suits(self, network: Network, recipe: Recipe, n_rows: float, **options: Any) -> bool:
        """Whether it would take the same steps on `n_rows` as a new trainer of these arguments."""
        learner, size = self.learner, self.recipe.batch_size
        return (
            min(size, n_rows) == recipe.batch_size
            and self.recipe == replace(recipe, batch_size=size)
            and (learner.architecture, learner.dtype) == (network.architecture, network.dtype)
            and options == self._options
        )

    def state(self) -> TrainerState:
        """Copy out all that another trainer needs to go on from here."""
        learner, slots = self.learner, range(1, 1 + self.recipe.optimizer.n_states)
        groups = {**self._loaded_groups, **learner.read_groups()}
        return TrainerState(learner.read(), tuple(map(learner.read, slots)), self.step, groups)

    def load(self, state: TrainerState) -> None:
        """Go on from a state: the reverse of `state`."""
        for slot, values in enumerate((state.parameters, *state.moments)):
            self.learner.write(values, slot)
        self.learner.write_groups(state.groups)
        self.step, self._loaded_groups = state.step, state.groups

    def train(self, samples: Samples, order: Array | Shuffled) -> Work[Pending]:
        """Take one step per batch of `order`.

        The last steps may still be running on the device afterwards. The result waits for them,
        and gives the mean objective per row.
        """
        key = 0
        if isinstance(order, Shuffled):
            key = 0 if self.recipe.weigh_per_batch else self.learner.shuffle_key(*order)
            order = order.rows if key else shuffled(*order)
        mean_weight = self.mean_weight or samples.total_weight(order) / len(order)
        total = 0.0
        running: Pending = float  # Zero, until there is a call to wait for.
        for start, stop in self._calls(len(order)):
            rows = order[start:stop]
            steps = self._next_steps(samples, rows, mean_weight)
            if key:
                rows, steps["start"], steps["shuffle"] = order, steps["start"] + start, key
            result = self.learner.train(samples, rows, steps)
            self.advance(len(steps))
            yield
            # Waiting for the call before the latest keeps a device busy while the next is prepared.
            total, running = total + running(), result
            if not np.isfinite(total):
                break
        return lambda: (total + running()) / len(order)

    def _calls(self, n_rows: int) -> Iterator[tuple[int, int]]:
        """Yield the span of each call's rows. Under SOAP, a call ends where the bases change."""
        start = 0
        while start < n_rows:
            n_steps = self.learner.steps_per_call
            if self._rotates:
                n_steps = min(n_steps, soap.next_refresh(self.step) - self.step)
            yield start, (start := start + n_steps * self.recipe.batch_size)

    def advance(self, n_steps: int) -> None:
        """Count the steps that the learner has just taken, and do what is due after them."""
        self.step += n_steps
        if self._rotates and soap.next_refresh(self.step - 1) == self.step:
            soap.refresh(self.learner)

    def mean_loss(self, samples: Samples, rows: Array) -> Work[float]:
        size = 3 * self.learner.steps_per_call * self.recipe.batch_size
        total = 0.0
        for start in range(0, len(rows), size):
            result = self.learner.total_loss(samples, rows[start : start + size])
            yield
            total += result()
        return total / (samples.total_weight(rows) or 1)

    def _next_steps(self, samples: Samples, rows: Array, mean_weight: float) -> Array:
        recipe = self.recipe
        steps = batches(len(rows), recipe.batch_size)
        weight = steps["rows"] * mean_weight
        if recipe.weigh_per_batch and samples.weights is not None:
            weight = np.add.reduceat(samples.weights[rows], steps["start"], dtype=float)
        scale = np.divide(1, weight, out=np.zeros(len(steps)), where=weight != 0)
        steps["loss_scale"], steps["l2"] = scale, recipe.alpha * scale
        steps["share"] = steps["rows"]
        return self._scheduled(steps)

    def coming_steps(self, count: int) -> Array:
        """Return the next steps, for a caller who fills in their rows, loss scale and penalty."""
        steps = np.zeros(count, STEP)
        steps["share"] = 1
        return self._scheduled(steps)

    def _scheduled(self, steps: Array) -> Array:
        """Fill in all that depends on a step's number."""
        recipe, numbers = self.recipe, np.arange(self.step + 1, self.step + 1 + len(steps))
        strength = self._factor(recipe.regularisation_schedule, numbers)
        steps["number"] = numbers
        steps["rate"] = self.learning_rate * self._factor(recipe.schedule, numbers)
        steps["decay"] = recipe.weight_decay * strength
        if recipe.dropout:
            steps["dropout"] = recipe.dropout * strength
            steps["seed"] = (self.seed % 2**32 + numbers) * 0x2545F491 % 2**32
        for column, values in enumerate(recipe.optimizer.coefficients(numbers)):
            steps["coefficients"][:, column] = values
        return steps

    def _factor(self, schedule: Schedule | None, numbers: Array) -> Array | float:
        # The middle of each step, so that neither the first nor the last has a rate of zero.
        return schedule(np.minimum((numbers - 0.5) / self.n_steps, 1)) if schedule else 1.0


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
        batch_size = min(len(samples), OBJECTIVE_ROWS)
        setup = Setup(loss, Accumulate(), batch_size, sparse=samples.is_sparse)
        self._learner = _create_learner(network, setup, device, n_jobs)
        self._zeros = {name: np.zeros_like(values) for name, values in network.parameters.items()}
        self._samples, self._calls = samples, []
        rows = np.arange(len(samples), dtype=np.int64)
        scale = 1 / samples.total_weight(rows)
        size = batch_size * self._learner.steps_per_call
        for start in range(0, len(rows), size):
            part = rows[start : start + size]
            steps = batches(len(part), batch_size)
            steps["loss_scale"], steps["share"] = scale, 1
            self._calls.append((part, steps))
        self._calls[0][1]["l2"][0] = alpha * scale

    def __call__(self, parameters: Mapping[str, Array]) -> tuple[float, Parameters]:
        learner = self._learner
        learner.write(parameters)
        learner.write(self._zeros, slot=1)
        value = sum(learner.train(self._samples, rows, steps)() for rows, steps in self._calls)
        return value, learner.read(slot=1)
