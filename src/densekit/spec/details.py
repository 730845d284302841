"""What each kind of model keeps beside its networks: scores, curves, options and training state.

Fields of type `Any` hold JSON values, with arrays and formulas allowed at any depth. A `check`
method raises a ValueError unless its object suits the record, as that of a damaged file may not.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from densekit.formulas.optimizers import Adam, Sgd, Soap
from densekit.spec.architecture import Network
from densekit.spec.arrays import Array, Parameters
from densekit.spec.features import Cross, Curve, PerLevel, columns_read
from densekit.spec.schema import Schema

if TYPE_CHECKING:
    from densekit.spec.record import Record

N_MADE_ROWS = 256  # That a model's marginals make for explanations.


def _require(what: str, *conditions: Any) -> None:
    if not all(conditions):
        raise ValueError(f"its {what} do not fit the rest of it")


def _check_moments(moments: tuple[Parameters, ...], solver: str) -> None:
    needed = {"adam": Adam(), "soap": Soap(), "sgd": Sgd()}[solver].n_states
    if len(moments) not in (0, needed):
        raise ValueError(f"its optimiser needs {needed} moments, not {len(moments)}")


@dataclass(frozen=True, eq=False)
class TrainerState:
    """A network's parameters and its optimiser's moments after `step` steps."""

    parameters: Parameters
    moments: tuple[Parameters, ...] = ()
    step: int = 0
    groups: Mapping[str, Parameters] = field(default_factory=dict)  # SOAP's state, by layer.

    def check(self, record: "Record") -> None:
        _check_moments(self.moments, "adam")  # Only streamed fits save one, and they use Adam.


@dataclass(frozen=True, eq=False)
class Scaling:
    """Maps each column x to (x − centre) / scale."""

    centre: Array
    scale: Array


@dataclass(frozen=True, eq=False)
class MeasuredAccuracy:
    """The domain of an approximation, and each output's largest error there on fresh points."""

    low: Array
    high: Array
    errors: Array
    relative_errors: Array  # Empty unless the tolerance was relative.
    n_checked: int


@dataclass(frozen=True)
class NetworkDetails:
    """An `MLP`'s losses in each epoch of its last fit, and what further training needs."""

    loss_curve: tuple[float, ...] = ()
    validation_loss_curve: tuple[float, ...] = ()
    accuracy: MeasuredAccuracy | None = None  # If `approximate` made these very weights.
    input_scaling: Scaling | None = None  # For training only: the weights include it.
    optimizer: "OptimizerState | None" = None  # That of `partial_fit`.
    as_drawn: bool = False  # The weights are still random, so a fit adapts them to its data.
    frequency: float | None = None  # Of the first layer's drawn sines, if the user chose it.
    seed: int | None = None  # For the next fit that is given none.

    def check(self, record: "Record") -> None:
        architecture = record.members[0].network.architecture
        _require("frequency's value", self.frequency is None or 0 < self.frequency < np.inf)
        _require("seed's value", self.seed is None or self.seed >= 0)
        if scaling := self.input_scaling:
            fits = scaling.centre.shape == scaling.scale.shape == (record.n_inputs,)
            _require("scaling's arrays", fits and (scaling.scale > 0).all())
        for moment in self.optimizer.moments if self.optimizer else ():
            shapes = {name: values.shape for name, values in moment.items()}
            _require("optimiser's moments", shapes == architecture.shapes)
        for name, state in self.optimizer.groups.items() if self.optimizer else ():
            n_inputs, n_outputs = architecture.shapes[name]
            n_inputs += name.replace("weights", "bias") in architecture.shapes
            sides = {"0": (n_inputs, n_inputs), "1": (n_outputs, n_outputs)}
            for role, values in state.items():
                _require(
                    "optimiser's bases", values.shape == sides.get(role[-1], (n_inputs, n_outputs))
                )


@dataclass(frozen=True, eq=False)
class OptimizerState:
    """Where "adam", "soap" or "sgd" stands between two calls."""

    solver: str
    initial_rate: float
    learning_rate: float
    seed: int | None = None  # For dropout.
    step: int = 0
    moments: tuple[Parameters, ...] = ()
    groups: Mapping[str, Parameters] = field(default_factory=dict)  # SOAP's state, by layer.

    def check(self, record: "Record") -> None:
        _check_moments(self.moments, self.solver)


@dataclass(frozen=True, eq=False)
class DropInDetails:
    """A drop-in's parameters and fitted attributes, under scikit-learn's names."""

    parameters: Mapping[str, Any]
    attributes: Mapping[str, Any]
    optimizer: OptimizerState | None = None


@dataclass(frozen=True, eq=False)
class PipelineStep:
    """A scikit-learn scaler's class, parameters and fitted attributes; or "passthrough"."""

    name: str
    kind: str
    parameters: Mapping[str, Any]
    attributes: Mapping[str, Any]
    output: str | None = None  # What `set_output` was given.


@dataclass(frozen=True, eq=False, kw_only=True)
class PipelineDetails(DropInDetails):
    """A drop-in's details, with the scalers before it. The record's own network includes those.

    `attributes` names the columns that the pipeline takes, and `model_columns` those that its
    drop-in does, which has none if the scalers give it arrays.
    """

    scalers: tuple[PipelineStep, ...]
    name: str  # The drop-in's step,
    kind: str  # its class,
    weights: Parameters  # and its weights without the scalers.
    model_columns: Array | None = None


@dataclass(frozen=True)
class Validation:
    """A model's score on held-out rows, beside that of a constant guess.

    A forecast of regular series also has that of the seasonal naive forecast. `by_horizon` splits
    both by the steps ahead: each entry has the fewest steps, the most, its score and the naive one.
    """

    metric: str
    score: float
    constant: float
    method: str  # For the user, after "measured".
    rows: int
    naive: float | None = None
    by_horizon: tuple[tuple[int, int, float, float], ...] = ()

    def by_steps(self) -> list[tuple[str, float, float]]:
        """Return `by_horizon` with its ranges in words."""
        return [(f"{a} to {b}" if a < b else f"{a}", x, y) for a, b, x, y in self.by_horizon]


@dataclass(frozen=True)
class SeriesSummary:
    """What a forecast took its series to be. Times are in the unit of the column at `time`."""

    time: int
    keys: tuple[int, ...]
    count: int
    step: float
    periods: tuple[float, ...]  # Of the seasons.

    def check(self, record: "Record") -> None:
        are_columns = all(0 <= place < len(record.columns) for place in (self.time, *self.keys))
        _require("series", are_columns, min(self.step, self.count, *self.periods) > 0)


@dataclass(frozen=True, eq=False)
class ErrorProfile:
    """One target's held-out errors, in its own units or on its asinh scale.

    The usual error is numpy.interp(prediction, predictions, errors). `quantiles` are those of the
    conformity scores, at even levels from 0 to 1.
    """

    predictions: Array
    errors: Array
    quantiles: Array

    def check(self, record: "Record") -> None:
        are_vectors = all(values.ndim == 1 and len(values) for values in vars(self).values())
        _require("intervals", are_vectors, self.predictions.shape == self.errors.shape)


@dataclass(frozen=True, eq=False)
class Term:
    """A curve of the time, multiplied by a value for each series if there are several."""

    curve: Curve
    loading: Curve | PerLevel | Cross | None = None

    @property
    def factors(self) -> tuple[Curve | PerLevel | Cross, ...]:
        return (self.curve,) if self.loading is None else (self.curve, self.loading)


@dataclass(frozen=True, eq=False)
class Trend:
    """For each target: terms that add up to a forecast's trend, and those of its uncertainty.

    The squares of `spreads` add up to its variance. If it `multiplies`, both are of its logarithm,
    and `floors` are further standard errors in the targets' own units, which hold near zero.
    """

    terms: tuple[tuple[Term, ...], ...]
    spreads: tuple[tuple[Term, ...], ...]
    multiplies: bool = False
    floors: tuple[tuple[Term, ...], ...] = ()

    @property
    def n_features(self) -> int:
        """How many of the model's inputs, the last ones, carry the trend."""
        return sum(len(term.factors) for own in self.terms for term in own)


@dataclass(frozen=True, eq=False)
class Remainder:
    """What a trend left for the networks to learn: centre + scale · their own outputs."""

    trend: Trend
    centre: Array
    scale: Array

    def check(self, record: "Record") -> None:
        trend, n_targets = self.trend, record.n_outputs
        sums = trend.terms + trend.spreads + trend.floors
        factors = [factor for own in sums for term in own for factor in term.factors]
        _require(
            "intervals",
            self.centre.shape == self.scale.shape == (n_targets,) and self.scale.all(),
            len(trend.terms) == len(trend.spreads) == n_targets and all(sums),
            *(record.feature_fits(f, place) for f in factors for place in columns_read(f)),
        )


@dataclass(frozen=True, eq=False)
class Intervals:
    """All that `prediction.intervals` needs.

    The mean of `networks` gives three quantiles of each target's error, in usual errors, from the
    model's inputs followed by its (outputs − centres) / spreads, where the outputs are those of the
    compressed predictions. A model of version 1 has none, and its intervals are symmetric and
    unbounded.
    """

    profiles: tuple[ErrorProfile, ...]
    networks: tuple[Network, ...] = ()
    centres: Array | None = None
    spreads: Array | None = None
    # (columns, targets): how far predictions move when a column that had no gaps arrives empty.
    gap_errors: Array | None = None
    remainder: Remainder | None = None  # Of a forecast. The fields above then describe this.
    stretch: float = 1.0  # A factor for every width, which rolling origins showed to be needed.
    # Each target's, for `prediction.intervals.compressed`. None leaves every target as it is.
    linear_widths: Array | None = None
    from_zero: bool = False  # Whether a compressed target's errors count from 0.
    # For each target, how far its errors were moved away from a target of 0, in usual errors.
    zero_margins: Array | None = None
    # The targets' upper bounds, which their centre + scale may miss by a rounding error.
    upper_bounds: Array | None = None
    n_rows: int = 0  # That they were learnt from, if a forecast's score is from others.

    def check(self, record: "Record") -> None:
        n_targets, gaps, remainder = record.n_outputs, self.gap_errors, self.remainder
        n_inputs = record.n_inputs + n_targets - (remainder.trend.n_features if remainder else 0)
        optional = self.linear_widths, self.zero_margins, self.upper_bounds
        needed = (self.centres, self.spreads) if self.networks else ()
        shapes = [network.architecture for network in self.networks]
        _require(
            "intervals",
            len(self.profiles) == n_targets and self.stretch > 0 and self.n_rows >= 0,
            gaps is None or gaps.shape == (len(record.columns), n_targets),
            *(each is None or each.shape == (n_targets,) for each in optional),
            *(each is not None and each.shape == (n_targets,) for each in needed),
            *((own.n_inputs, own.n_outputs) == (n_inputs, 3 * n_targets) for own in shapes),
            np.all(np.asarray(self.spreads)) if self.networks else remainder is None,
        )


@dataclass(frozen=True, eq=False)
class Marginal:
    """One column in training: equally likely numbers or category codes, and the share of NaN."""

    column: int
    values: Array
    missing: float = 0.0
    ranks: Array | None = None  # Each made-up row's, gaps last. Without them it is independent.

    def check(self, record: "Record") -> None:
        values, ranks = self.values, self.ranks
        is_numbers = values.ndim == 1 and len(values) and values.dtype.kind in "if"
        is_order = ranks is None or np.array_equal(np.sort(ranks), range(N_MADE_ROWS))
        _require("marginals", is_numbers, is_order, 0 <= self.missing <= 1)


@dataclass(frozen=True)
class MemberSummary:
    """One configuration's part in an ensemble, and its mean losses in each round."""

    name: str
    share: float
    networks: int
    score: float
    training_losses: tuple[float, ...]
    held_out_losses: tuple[float, ...]


@dataclass(frozen=True, eq=False)
class TrainingState:
    """A streamed search after `n_rounds` rounds, which are the share `done` of its schedule."""

    states: tuple[TrainerState, ...]
    best: tuple[Parameters, ...]  # Each network as it was when its held-out loss was least.
    losses: Array  # (validations, training or held-out, networks)
    n_rounds: int = 0
    done: float = 0.0


@dataclass(frozen=True, eq=False)
class ResumePoint:
    """What a checkpoint holds besides a model. `fingerprint` stands for its rows and options."""

    state: TrainingState
    fingerprint: str
    seed: int


@dataclass(frozen=True, eq=False)
class TabularDetails:
    """A tabular model's account of its fit."""

    validation: Validation
    intervals: Intervals | None = None
    members: tuple[MemberSummary, ...] = ()
    notices: tuple[str, ...] = ()
    options: Mapping[str, Any] = field(default_factory=dict)  # The estimator's parameters.
    resume: ResumePoint | None = None
    marginals: tuple[Marginal, ...] = ()  # A model of version 1 has none.
    projected_marginals: tuple[Marginal, ...] = ()  # Here, `column` is the place of an input.
    mean_outputs: Array | None = None  # Over the training rows: the base value of explanations.
    series: SeriesSummary | None = None
    weight_column: str | None = None  # Of training's sample weights, or "" if they had no name.
    directions: tuple[int, ...] = ()  # If it is monotone: 1, −1 or 0 for each column.

    def check(self, record: "Record") -> None:
        _require("marginals", *(own.column < record.n_inputs for own in self.projected_marginals))
        if (mean := self.mean_outputs) is not None:
            _require("marginals", mean.shape == (record.n_outputs,), np.isfinite(mean).all())
        for marginal in self.marginals:
            _require("marginals", marginal.column < len(record.columns))
            column, values = record.columns[marginal.column], marginal.values
            are_codes = column.has_codes and 0 <= values.min() <= values.max() < column.n_codes
            _require("marginals", are_codes or column.is_measure)


@dataclass(frozen=True, eq=False)
class PrincipalComponents:
    """A field's outputs are centre + components · loadings, give or take `rest`."""

    centre: Array
    loadings: Array  # (components, outputs)
    rest: Array  # The standard deviation of what the components leave out of each output.

    def check(self, record: "Record") -> None:
        shapes = {self.centre.shape, self.loadings.shape[1:], self.rest.shape}
        _require("principal components", shapes == {(record.n_outputs,)})


@dataclass(frozen=True, eq=False)
class SurrogateDetails:
    """A surrogate's inputs, what it found, and the posterior behind its error bars."""

    inputs: Schema  # A number is one input of the network, and a category one for each level.
    n_runs: int
    importances: Array  # (inputs,)
    noise: Array  # (outputs,)
    posterior: Any
    validations: tuple[Validation, ...] = ()  # One for each output, if the command fitted it.
    notices: tuple[str, ...] = ()
    options: Mapping[str, Any] = field(default_factory=dict)  # The estimator's parameters.
    components: PrincipalComponents | None = None  # With them, the posterior is theirs.


Details = NetworkDetails | DropInDetails | TabularDetails | SurrogateDetails
