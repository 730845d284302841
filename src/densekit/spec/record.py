"""The fitted record: all that saving, exporting and predicting read.

inputs → features (tables only) → each member's network → its link → weighted sum → target.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from densekit.errors import InputError
from densekit.formulas.losses import IDENTITY_LINK, Link
from densekit.spec.architecture import Network
from densekit.spec.arrays import Array
from densekit.spec.details import Details, TabularDetails
from densekit.spec.features import Cross, Feature, PerLevel, Projected, columns_read
from densekit.spec.schema import Column, Kind, Schema


@dataclass(frozen=True, eq=False)
class Member:
    network: Network
    link: Link = IDENTITY_LINK
    weight: float = 1.0


@dataclass(frozen=True, eq=False)
class Classes:
    """The outputs are probabilities: one per label, or with two labels maybe just the second's.

    If `multilabel`, each output is the probability of its own label, and the prediction is 0 or 1.
    """

    labels: Array  # In the type that they were given in, and in scikit-learn's sorted order.
    multilabel: bool = False
    name: str = ""
    # Of two labels, that at `positive` is predicted if its probability is above `threshold`.
    positive: int = 1
    threshold: float = 0.5
    thresholds: tuple[float, ...] = ()  # If `multilabel`, each label may have its own instead.

    @property
    def is_binary(self) -> bool:
        return len(self.labels) == 2 and not self.multilabel

    @property
    def label_thresholds(self) -> Array:
        return np.array(self.thresholds or [self.threshold] * len(self.labels))

    @property
    def texts(self) -> list[str]:
        """The labels as they are printed, and named in columns and exports."""
        labels = self.labels
        if labels.dtype.kind in "mM" and labels.dtype != "M8[D]":
            labels = labels.astype(f"{labels.dtype.kind}8[us]")  # Nanoseconds would become ints.
        return [str(label) for label in labels.tolist()]


@dataclass(frozen=True, eq=False)
class Quantities:
    """The prediction is centre + scale · outputs, in float64."""

    centre: Array
    scale: Array
    flat: bool = False  # One output, returned with shape (rows,).
    names: tuple[str, ...] = ()  # Of the targets.
    quantiles: tuple[float, ...] = ()  # One level for all the targets, or several for one target.
    power: float = 1.0  # Of the Tweedie deviance, if the model is scored by one.


@dataclass(frozen=True, eq=False)
class Record:
    kind: str  # The public class that `load` returns, such as "MLP".
    members: tuple[Member, ...]
    target: Classes | Quantities | None = None  # None: the outputs as they are.
    schema: Schema | None = None
    features: tuple[Feature, ...] = ()
    details: Details | None = None  # What else the class needs to come back whole.

    def __post_init__(self) -> None:
        networks = [member.network for member in self.members]
        ends = {(n.architecture.n_inputs, n.architecture.n_outputs, n.dtype) for n in networks}
        if len(ends) != 1 or any(member.link.formula.n_inputs != 1 for member in self.members):
            raise InputError("A model needs networks that agree on inputs, outputs and dtype.")
        if not self._target_fits():
            raise InputError(f"The target does not fit the model's {self.n_outputs} outputs.")
        if len(self.features) != (self.n_inputs if self.schema else 0):
            raise InputError(f"The features do not fit the model's {self.n_inputs} inputs.")
        for feature in self.features:
            for place in columns_read(feature):
                if not self.feature_fits(feature, place):
                    raise InputError(f"A feature does not fit column {place}.")

    @property
    def n_inputs(self) -> int:
        return self.members[0].network.architecture.n_inputs

    @property
    def n_outputs(self) -> int:
        return self.members[0].network.architecture.n_outputs

    @property
    def columns(self) -> tuple[Column, ...]:
        """The schema's columns. A model of arrays has none."""
        return self.schema.columns if self.schema else ()

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.members[0].network.dtype

    @property
    def n_parameters(self) -> int:
        return sum(member.network.architecture.n_parameters for member in self.members)

    @property
    def tabular(self) -> TabularDetails:
        """The details of a model that must be a tabular one."""
        if not isinstance(self.details, TabularDetails):
            raise InputError(f"This needs a tabular model, and not a {self.kind}.")
        return self.details

    def _target_fits(self) -> bool:
        target, shape = self.target, (self.n_outputs,)
        if isinstance(target, Classes):
            binary = shape == (1,) and target.labels.shape == (2,) and not target.multilabel
            if len(target.thresholds) not in (0, len(target.labels)):
                return False
            decides = target.positive in (0, 1) and 0 <= target.threshold <= 1
            return decides and (binary or target.labels.shape == shape)
        if isinstance(target, Quantities):
            n_levels = len(target.quantiles) or 1
            named = len(target.names) * n_levels in (0, self.n_outputs)
            flat_is_single = not target.flat or shape == (1,)
            return named and flat_is_single and target.centre.shape == target.scale.shape == shape
        return True

    def feature_fits(self, feature: Feature, place: int) -> bool:
        if not 0 <= place < len(self.columns):
            return False
        column = self.columns[place]
        if isinstance(feature, Projected):
            return column.is_bag and (column.kind is Kind.TEXT) == (
                feature.projection.columns is None
            )
        if isinstance(feature, PerLevel):
            return column.has_codes and feature.values.shape == (column.n_codes,)
        return column.has_codes if isinstance(feature, Cross) else column.is_measure
