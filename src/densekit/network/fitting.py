"""`MLP.fit`: standardises the rows, runs a solver, and folds the scaling back into the weights."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from densekit.engine.learner import Factors
from densekit.engine.samples import Samples, SparseRows
from densekit.engine.threads import check_n_jobs
from densekit.errors import InputError
from densekit.formulas.losses import Loss
from densekit.messages import warn
from densekit.network.data import split
from densekit.network.monitor import Monitor, Observer
from densekit.network.options import ITERATIONS, RATES, RunOptions, StepOptions, ValidationOptions
from densekit.network.scaling import Standardisation
from densekit.network.start import Start, prepared, sample_of
from densekit.spec.architecture import Network
from densekit.spec.arrays import Array
from densekit.spec.details import Scaling
from densekit.training.divergence import beats_constant, check_against_constant, is_full_fit
from densekit.training.driver import Ending
from densekit.training.loop import Fit, TrainResult, epochs
from densekit.training.schedules import SCHEDULES
from densekit.training.stopping import EarlyStopping
from densekit.training.trainer import Recipe, Rows, Trainer
from densekit.validation import amount, choice, count, generator

_LEAST_EPOCHS, _LEAST_STEPS = 20, 2000  # What `epochs=None` stands for.


@dataclass(frozen=True)
class NetworkFit:
    """One call of `MLP.fit`."""

    step: StepOptions
    run: RunOptions
    validation: ValidationOptions
    observer: Observer | None

    def __call__(
        self, start: Start, loss: Loss, samples: Samples
    ) -> tuple[TrainResult, Scaling | None]:
        """Return the result in the user's units, and the inputs' scaling for later fits."""
        check_n_jobs(self.step.n_jobs)
        in_batches = choice(self.step.solver, "solver", [*RATES, *ITERATIONS]) in RATES
        architecture, rng = start.network.architecture, generator(self.run.random_state)
        frozen = self.step.frozen_parameters(architecture)
        rows, held_out = split(start.network, loss, samples, self.validation, rng)
        start, scaling = prepared(start, loss, samples, rows, self.step)
        network, scaled = scaling.unfolded(start.network), scaling.samples(samples)
        if held_out:
            others, positions = held_out
            held_out = scaled if others is samples else scaling.samples(others), positions

        n_epochs, n_batches = self._length(len(rows), in_batches)
        monitor = self._monitor(scaling, (scaled, rows), held_out, n_epochs)
        if in_batches:
            result = self._in_batches(network, scaled, rows, monitor, rng)
        else:
            training = scaled if len(rows) == len(scaled) else scaled.take(rows)
            result = self._all_at_once(network, training, monitor)
        if result.ending is Ending.INTERRUPTED:
            warn("Training was interrupted; the best weights so far are kept.")
        elif not monitor.stopped_by_observer:
            full = result.ending is Ending.FINISHED and is_full_fit(n_epochs, n_batches)
            self._judge(result, scaling.loss, (scaled, rows), full, bool(start.input_scaling))

        kept = {name: start.network.parameters[name] for name in frozen}  # Folding would round.
        trained = Network(architecture, {**scaling.folded(result.network).parameters, **kept})
        losses = monitor.training_losses or [each * scaling.loss_unit for each in result.losses]
        return TrainResult(trained, losses, result.ending, monitor.losses), start.input_scaling

    def _judge(
        self, result: TrainResult, loss: Loss, training: Rows, full: bool, standardised: bool
    ) -> None:
        samples, rows = training
        if not full:  # Running the network on all the rows would take much of a short fit's time.
            if result.losses and beats_constant(result.losses[-1], loss, training):
                return
            rows = sample_of(samples, rows)
        rate = self.step.rate if self.step.solver in RATES else 0.0
        check_against_constant(
            result.network, loss, (samples, rows), rate, full=full, standardised=standardised
        )

    def _monitor(
        self, scaling: Standardisation, training: Rows, held_out: Rows | None, n_epochs: int
    ) -> Monitor:
        options = self.validation
        patience = count(options.patience, "patience") if options.early_stopping else math.inf
        rule = EarlyStopping(held_out, patience) if held_out else None
        sample = training[0], sample_of(*training)
        return Monitor(scaling, sample, rule, n_epochs, self.run.verbose, self.observer)

    def _length(self, n_rows: int, in_batches: bool) -> tuple[int, int]:
        """Return the number of epochs, and of steps in each."""
        if not in_batches:
            return self.run.epochs or ITERATIONS[self.step.solver], 1
        n_batches = math.ceil(n_rows / count(self.run.batch_size, "batch_size"))
        return self.run.epochs or max(_LEAST_EPOCHS, math.ceil(_LEAST_STEPS / n_batches)), n_batches

    def _in_batches(
        self,
        network: Network,
        samples: Samples,
        rows: Array,
        monitor: Monitor,
        rng: np.random.Generator,
    ) -> TrainResult:
        n_epochs, n_batches = self._length(len(rows), in_batches=True)
        start = partial(
            Trainer,
            network,
            self._recipe(network, len(rows), monitor.scaling),
            n_steps=n_epochs * n_batches,
            seed=int(rng.integers(2**32)),
            sparse=isinstance(samples.inputs, SparseRows),
            device=self.step.device,
            n_jobs=self.step.n_jobs,
        )
        rounds = epochs(samples, rows, n_epochs, rng if self.run.shuffle else None)
        fit = Fit(start, rounds, monitor if monitor.is_needed else None)
        return fit.run(network, self.run.time_limit)

    def _recipe(self, network: Network, n_rows: int, scaling: Standardisation) -> Recipe:
        architecture, batch_size = network.architecture, min(int(self.run.batch_size), n_rows)
        recipe = self.step.recipe(architecture, scaling.loss, batch_size)
        unit_inputs = Scaling(scaling.inputs.centre, np.ones(architecture.n_inputs))
        penalties = replace(scaling, inputs=unit_inputs).penalties(architecture)
        factors = {name: Factors(l2=float(each.max())) for name, each in penalties.items()}
        return replace(
            recipe,
            factors={**factors, **recipe.factors},
            schedule=SCHEDULES[choice(self.run.schedule, "schedule", SCHEDULES)],
            bfloat16=self.run.precision == "bfloat16",
        )

    def _all_at_once(self, network: Network, samples: Samples, monitor: Monitor) -> TrainResult:
        from densekit.training import lbfgs, levenberg  # They load SciPy.

        step, architecture = self.step, network.architecture
        frozen = step.frozen_parameters(architecture)
        unusable = {"dropout": step.dropout, "weight_decay": step.weight_decay}
        if step.solver == "lm":
            unusable |= {"device": step.device != "cpu", "frozen": bool(frozen)}
        for name, is_used in unusable.items():
            if is_used:
                raise InputError(
                    f"solver={step.solver!r} cannot use {name}. Leave it out, or use 'adam'."
                )
        movable = _per_parameter(network, dict.fromkeys(frozen, 0.0), 1.0)
        penalties = _per_parameter(network, monitor.scaling.penalties(architecture), 0.0)
        loss = monitor.scaling.loss
        shared: dict[str, Any] = {
            "alpha": amount(step.alpha, "alpha") and step.alpha * penalties * movable,
            "max_iter": monitor.n_epochs,
            "time_limit": self.run.time_limit,
            "n_jobs": step.n_jobs,
            "on_step": monitor.on_step,
        }
        if step.solver == "lm":
            result = levenberg.minimise(network, loss, samples, **shared)
        else:
            limits: dict[str, Any] = {"tol": 0, "least_gain": 0, "max_fun": 20 * monitor.n_epochs}
            result = lbfgs.minimise(
                network, loss, samples, device=step.device, movable=movable, **shared, **limits
            )
        best = monitor.best.parameters()
        return TrainResult(
            Network(architecture, best) if best else result.network, [], result.ending
        )


def _per_parameter(network: Network, values: dict[str, Any], otherwise: float) -> Array:
    """Return one number for each parameter, in the order in which the solvers flatten them."""
    shapes = network.architecture.shapes.items()
    return np.concatenate(
        [np.broadcast_to(values.get(name, otherwise), shape).ravel() for name, shape in shapes]
    )
