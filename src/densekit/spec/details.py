"""What each kind of model keeps beside its networks: scores, curves, options and training state.

Fields of type `Any` hold JSON values, with arrays and formulas allowed at any depth.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from densekit.spec.architecture import Network
from densekit.spec.arrays import Array, Parameters, Shapes
from densekit.spec.features import Curve, PerLevel
from densekit.spec.schema import Schema

N_MADE_ROWS = 256  # That a model's marginals make for explanations.


@dataclass(frozen=True, eq=False)
class TrainerState:
    """A network's parameters and its optimiser's moments after `step` steps."""

    parameters: Parameters
    moments: tuple[Parameters, ...] = ()
    step: int = 0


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

    def check(self, shapes: Shapes) -> None:
        """Raise an error unless these details suit a network with such parameters."""
        scaling, inputs = self.input_scaling, shapes["layer0.weights"][:1]
        if scaling and not (
            scaling.centre.shape == scaling.scale.shape == inputs and (scaling.scale > 0).all()
        ):
            raise ValueError("its scaling does not fit its inputs")
        for moment in self.optimizer.moments if self.optimizer else ():
            if {name: values.shape for name, values in moment.items()} != shapes:
                raise ValueError("its optimiser does not fit its network")


@dataclass(frozen=True, eq=False)
class OptimizerState:
    """Where "adam" or "sgd" stands between two calls."""

    solver: str
    initial_rate: float
    learning_rate: float
    seed: int | None = None  # For dropout.
    step: int = 0
    moments: tuple[Parameters, ...] = ()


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
    """A model's score on held-out rows, beside that of a constant guess."""

    metric: str
    score: float
    constant: float
    method: str  # For the user, after "measured".
    rows: int


@dataclass(frozen=True, eq=False)
class ErrorProfile:
    """One target's held-out errors, in its own units or on its asinh scale.

    The usual error is numpy.interp(prediction, predictions, errors). `quantiles` are those of the
    conformity scores, at even levels from 0 to 1.
    """

    predictions: Array
    errors: Array
    quantiles: Array


@dataclass(frozen=True, eq=False)
class Term:
    """A curve of the time, multiplied by a value for each level of a key if there is one."""

    curve: Curve
    loading: Curve | PerLevel | None = None

    @property
    def factors(self) -> tuple[Curve | PerLevel, ...]:
        return (self.curve,) if self.loading is None else (self.curve, self.loading)


@dataclass(frozen=True, eq=False)
class Trend:
    """For each target: terms that add up to a forecast's trend, and those of its uncertainty.

    The squares of `spreads` add up to its variance. If it `multiplies`, both are of its logarithm.
    """

    terms: tuple[tuple[Term, ...], ...]
    spreads: tuple[tuple[Term, ...], ...]
    multiplies: bool = False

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


@dataclass(frozen=True, eq=False)
class Marginal:
    """One column in training: equally likely numbers or category codes, and the share of NaN."""

    column: int
    values: Array
    missing: float = 0.0
    ranks: Array | None = None  # Each made-up row's, gaps last. Without them it is independent.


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


@dataclass(frozen=True, eq=False)
class SurrogateDetails:
    """A surrogate's inputs, what it found, and the posterior behind its error bars."""

    inputs: Schema  # One number for each input of the network.
    n_runs: int
    importances: Array  # (inputs,)
    noise: Array  # (outputs,)
    posterior: Any
    validations: tuple[Validation, ...] = ()  # One for each output, if the command fitted it.
    notices: tuple[str, ...] = ()
    options: Mapping[str, Any] = field(default_factory=dict)  # The estimator's parameters.


Details = NetworkDetails | DropInDetails | TabularDetails | SurrogateDetails
