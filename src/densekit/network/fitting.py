"""`MLP.fit`: standardises the rows, runs a solver, and folds the scaling back into the weights."""

import math
import sys
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from densekit.engine.learner import Factors
from densekit.engine.samples import Samples, SparseRows, require_finite
from densekit.engine.threads import check_n_jobs
from densekit.errors import InputError
from densekit.formulas.losses import Loss
from densekit.messages import progress, warn
from densekit.network.arguments import (
    ADAM_SETTINGS,
    ITERATIONS,
    RATES,
    StepOptions,
    checked_samples,
)
from densekit.network.gradients import observations, sobolev_loss
from densekit.network.monitor import Monitor, Observer
from densekit.network.scaling import Standardisation, input_scaling, output_start
from densekit.spec.architecture import Network
from densekit.spec.arrays import Array
from densekit.spec.details import Scaling
from densekit.training.divergence import check_against_constant, has_learnt, is_full_fit
from densekit.training.driver import Ending
from densekit.training.initialisers import spread_over_data
from densekit.training.loop import Fit, TrainResult, epochs
from densekit.training.trainer import SCHEDULES, Rows, Trainer
from densekit.validation import Seed, amount, choice, count, generator, has_validation_rows, numbers

_LEAST_EPOCHS, _LEAST_STEPS = 20, 2000  # What `epochs=None` stands for.
_LEAST_ROWS, _MOST_ROWS, _MOST_VALUES = 256, 2048, 2**16  # Of the sample that sizes are judged by.
_ORDINARY_SCALES = 1 / 8, 8  # Under an L2 penalty, inputs with such a spread keep their units.


class Start(NamedTuple):
    """Where a fit begins: a network in the user's units."""

    network: Network
    is_drawn: bool  # The weights are random, so the data may replace them with better ones.
    frequency: float | None  # Of drawn sines, if the user chose it.
    input_scaling: Scaling | None  # Set by a fit that standardised.


def _sample_of(samples: Samples, rows: Array) -> Array:
    """Return some of the rows that carry weight. They are always the same ones."""
    if samples.weights is not None:
        rows = rows[samples.weights[rows] > 0]
    inputs = samples.inputs
    n_values = len(inputs.values) if isinstance(inputs, SparseRows) else inputs.size
    size = int(np.clip(_MOST_VALUES * len(samples) / (n_values + 1), _LEAST_ROWS, _MOST_ROWS))
    if len(rows) <= size:
        return rows
    return np.sort(np.random.default_rng(0).choice(rows, size, replace=False, shuffle=False))


class Trained(NamedTuple):
    """Where a fit ends, in the user's units."""

    network: Network
    losses: list[float]
    validation_losses: list[float]
    input_scaling: Scaling | None  # For later fits.


class NetworkFit(NamedTuple):
    """One call of `MLP.fit`, with its arguments under the same names."""

    step: StepOptions
    observer: Observer | None
    epochs: int | None
    batch_size: int
    schedule: str
    early_stopping: bool
    validation_fraction: float
    X_val: Any
    y_val: Any
    patience: int
    shuffle: bool
    time_limit: float | None
    verbose: bool
    random_state: Seed
    precision: str | None
    standardize: bool | None

    def train(self, start: Start, loss: Loss, samples: Samples) -> Trained:
        check_n_jobs(self.step.n_jobs)
        if self.time_limit is not None:
            amount(self.time_limit, "time_limit", zero=False)
        if not isinstance(self.standardize, bool | np.bool_ | None):
            raise InputError(f"standardize={self.standardize!r} is not valid. Use True or False.")
        patience = count(self.patience, "patience") if self.early_stopping else math.inf
        in_batches = choice(self.step.solver, "solver", [*RATES, *ITERATIONS]) in RATES
        architecture, rng = start.network.architecture, generator(self.random_state)
        frozen = self.step.frozen_parameters(architecture)
        rows, held_out = self._split(start.network, loss, samples, rng)
        start, scaling = self._adapted(start, loss, samples, rows)
        network, scaled = scaling.unfolded(start.network), scaling.samples(samples)
        if held_out:
            others, positions = held_out
            others = scaled if others is samples else scaling.samples(others)
            held_out = replace(others, gradients=None), positions  # Judged by values, like X_val.

        n_epochs, n_batches = self._length(len(rows), in_batches)
        sample = scaled, _sample_of(scaled, rows)
        if samples.gradients is not None:
            scaling = replace(scaling, loss=sobolev_loss(scaling.loss, scaled.take(sample[1])))
        with progress(log=sys.stdout) as show:
            shown = show if self.verbose else None
            monitor = Monitor(scaling, sample, held_out, patience, n_epochs, shown, self.observer)
            if held_out and not start.is_drawn:
                monitor.offer_start(network)
            if in_batches:
                result = self._in_batches(network, (scaled, rows), n_batches, monitor, rng)
            else:
                training = scaled if len(rows) == len(scaled) else scaled.take(rows)
                result = self._all_at_once(network, training, monitor)
        full = result.ending is Ending.FINISHED and is_full_fit(n_epochs, n_batches)
        is_cut_short = result.ending is not Ending.FINISHED and not result.losses
        if result.ending is Ending.INTERRUPTED:
            warn("Training was interrupted; the best weights so far are kept.")
        elif not monitor.stopped_by_observer:
            check_against_constant(
                result.network,
                scaling.loss,
                sample if is_cut_short else (scaled, rows),  # All would overrun the time limit.
                result.losses,
                self.step.rate if in_batches else 0.0,
                full=full,
                remedy=None if start.input_scaling else "pass standardize=True",
            )
            if not start.is_drawn:
                monitor.check_against_start(network, result.network, (scaled, rows))

        kept = {name: start.network.parameters[name] for name in frozen}  # Folding would round.
        trained = Network(architecture, {**scaling.folded(result.network).parameters, **kept})
        losses = monitor.losses or [each * scaling.loss_unit for each in result.losses]
        return Trained(trained, losses, monitor.validation_losses, start.input_scaling)

    def _split(
        self, network: Network, loss: Loss, samples: Samples, rng: np.random.Generator
    ) -> tuple[Array, Rows | None]:
        """Return the rows to train on, and those to validate on."""
        rows = np.arange(len(samples), dtype=np.int64)
        if has_validation_rows(self.X_val, self.y_val):
            y_val = numbers(self.y_val, "y_val")
            given = checked_samples(network, loss, self.X_val, y_val, None, "_val")
            require_finite(given.inputs, "X_val", network.dtype)
            return rows, (given, np.arange(len(given), dtype=np.int64))
        if not self.early_stopping:
            return rows, None
        fraction = amount(self.validation_fraction, "validation_fraction", 1, zero=False)
        weighted = rows if samples.weights is None else np.flatnonzero(samples.weights)
        counted = rng.permutation(weighted)
        n_held = math.ceil(fraction * len(counted))
        if n_held == len(counted):
            raise InputError(
                f"{len(counted)} row(s) are too few to hold some out. Turn early_stopping off."
            )
        return np.sort(counted[n_held:]), (samples, np.sort(counted[:n_held]))

    def _adapted(
        self, start: Start, loss: Loss, samples: Samples, rows: Array
    ) -> tuple[Start, Standardisation]:
        """Return the start, adapted to these rows if it may be, and the scaling to train in."""
        network, inputs, options = start.network, start.input_scaling, self.step
        architecture, from_data = network.architecture, start.is_drawn and not options.frozen
        wanted = from_data or inputs is not None if self.standardize is None else self.standardize
        unscaled = Standardisation.none(architecture, loss)
        if not (wanted or from_data):
            return start._replace(input_scaling=None), unscaled
        sample, sparse = samples.take(_sample_of(samples, rows)), samples.is_sparse
        if inputs is None or from_data or self.standardize:
            largest = 0 if sparse else np.abs(np.asarray(sample.inputs)).max()
            if not largest <= np.finfo(network.dtype).max:
                require_finite(samples.inputs, "X", network.dtype)  # It names the row.
            inputs = input_scaling(sample.inputs, architecture.layers[0].bias, network.dtype)
        scaling = Standardisation.of(architecture, loss, inputs, sample)
        if from_data:
            scaled = scaling.samples(sample)
            bias = output_start(architecture, scaling.loss, scaled.targets)
            settings = options.solver != "sgd", start.frequency
            spread = spread_over_data(network, scaled.inputs, len(rows), bias, *settings)
            network = scaling.folded(spread)
        elif not (start.input_scaling or options.frozen or has_learnt(network, loss, sample)):
            # Weights that know nothing of these rows are a mere start, which suits a spread of 1.
            network = scaling.folded(network)
        start = start._replace(network=network, input_scaling=inputs if wanted else None)
        if not wanted:
            return start, unscaled
        centre, scale = np.zeros_like(inputs.centre) if sparse else inputs.centre, inputs.scale
        if options.solver in RATES and options.alpha:
            # A step has one penalty for a whole layer, which cannot undo each column's scale.
            least, most = _ORDINARY_SCALES
            scale = np.where((least <= scale) & (scale <= most), 1.0, scale)
        return start, replace(scaling, inputs=Scaling(centre, scale))

    def _length(self, n_rows: int, in_batches: bool) -> tuple[int, int]:
        """Return the number of epochs, and of steps in each."""
        n_batches = math.ceil(n_rows / count(self.batch_size, "batch_size")) if in_batches else 1
        if self.epochs is not None:
            return count(self.epochs, "epochs"), n_batches
        usual = max(_LEAST_EPOCHS, math.ceil(_LEAST_STEPS / n_batches))
        return ITERATIONS.get(self.step.solver, usual), n_batches

    def _in_batches(
        self,
        network: Network,
        training: Rows,
        n_batches: int,
        monitor: Monitor,
        rng: np.random.Generator,
    ) -> TrainResult:
        (samples, rows), architecture, scaling = training, network.architecture, monitor.scaling
        recipe = self.step.recipe(architecture, scaling.loss, min(int(self.batch_size), len(rows)))
        unit_inputs = Scaling(scaling.inputs.centre, np.ones(architecture.n_inputs))
        penalties = replace(scaling, inputs=unit_inputs).penalties(architecture)
        factors = {name: Factors(l2=float(each.max())) for name, each in penalties.items()}
        recipe = replace(
            recipe,
            factors={**factors, **recipe.factors},
            schedule=SCHEDULES[choice(self.schedule, "schedule", SCHEDULES)],
            bfloat16=self.precision == "bfloat16",
        )
        start = partial(
            Trainer,
            network,
            recipe,
            n_steps=monitor.n_epochs * n_batches,
            seed=int(rng.integers(2**32)),
            sparse=samples.is_sparse,
            device=self.step.device,
            n_jobs=self.step.n_jobs,
        )
        rounds = epochs(samples, rows, monitor.n_epochs, rng if self.shuffle else None)
        fit = Fit(start, rounds, monitor if monitor.is_needed else None)
        return fit.run(network, self.time_limit)

    def _all_at_once(self, network: Network, samples: Samples, monitor: Monitor) -> TrainResult:
        from densekit.training import lbfgs, levenberg  # They load SciPy.

        step, architecture = self.step, network.architecture
        frozen = step.frozen_parameters(architecture)
        step.refuse(
            *ADAM_SETTINGS, "clip_norm", dropout=step.dropout, weight_decay=step.weight_decay
        )
        if step.solver == "lm":
            step.refuse(device=step.device != "cpu", frozen=frozen)
        movable = _per_parameter(network, dict.fromkeys(frozen, 0.0), 1.0)
        penalties = _per_parameter(network, monitor.scaling.penalties(architecture), 0.0)
        loss = monitor.scaling.loss
        shared: dict[str, Any] = {
            "alpha": amount(step.alpha, "alpha") and step.alpha * penalties * movable,
            "max_iter": monitor.n_epochs,
            "time_limit": self.time_limit,
            "n_jobs": step.n_jobs,
            "on_step": monitor.on_step,
        }
        if step.solver == "lm":
            rows = observations(samples, loss)  # The solver's mean is over these.
            gain = rows.total_weight(np.arange(len(rows)))
            gain /= samples.total_weight(np.arange(len(samples)))
            shared["on_step"] = lambda latest, mean: monitor.on_step(latest, gain * mean)
            result = levenberg.minimise(network, loss, rows, **shared)
        else:
            limits: dict[str, Any] = {"tol": 0, "least_gain": 0, "max_fun": 20 * monitor.n_epochs}
            result = lbfgs.minimise(
                network, loss, samples, device=step.device, movable=movable, **shared, **limits
            )
        best = monitor.best.parameters() or result.network.parameters
        return TrainResult(Network(architecture, best), [], result.ending)


def _per_parameter(network: Network, values: dict[str, Any], otherwise: float) -> Array:
    """Return one number for each parameter, in the order in which the solvers flatten them."""
    shapes = network.architecture.shapes.items()
    return np.concatenate(
        [np.broadcast_to(values.get(name, otherwise), shape).ravel() for name, shape in shapes]
    )
