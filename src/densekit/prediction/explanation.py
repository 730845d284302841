"""What `explain` returns: Shapley values, with the names and cells that they belong to."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from densekit.prediction.importance import Importances, ImportanceTally
from densekit.prediction.predictor import column_names
from densekit.prediction.shapley import Explainer
from densekit.spec.arrays import Array
from densekit.spec.record import Classes, Quantities, Record
from densekit.spec.schema import Column, Kind
from densekit.tables import Columns, read_columns

MISSING, UNSEEN = "(empty)", "(rare or new)"


@dataclass(frozen=True, eq=False)
class Explanation:
    """Each column's Shapley value for each row.

    `base_values + values.sum(axis=1)` is the prediction: in the target's units, or a probability.
    With several outputs, the arrays have a last axis that follows `output_names`.
    """

    values: Array  # (rows, columns[, outputs])
    base_values: Array  # (rows[, outputs]), the same in every row.
    feature_names: list[str]
    output_names: list[str]
    _record: Record = field(repr=False)
    _chunks: Sequence[Columns] = field(repr=False)

    @classmethod
    def of(cls, explainer: Explainer, inputs: Iterable[Columns | Array]) -> "Explanation":
        record = explainer.predictor.record
        assert record.schema is not None
        chunks = [read_columns(X, record.schema) for X in inputs]
        values = np.concatenate([explainer(columns) for columns in chunks])
        bases, target = np.tile(explainer.base_values, (len(values), 1)), record.target
        if target.flat if isinstance(target, Quantities) else values.shape[2] == 1:
            values, bases = values[..., 0], bases[..., 0]
        names = [column.name for column in record.schema.columns]
        return cls(values, bases, names, _names(record), record, chunks)

    @property
    def by_output(self) -> Array:
        """The values as (rows, columns, outputs), even if there is one output."""
        return self.values.reshape(*self.values.shape[:2], len(self.output_names))

    @property
    def importances(self) -> Importances:
        """Each column's share of these rows' absolute values."""
        return ImportanceTally(self._record).add(self.by_output).result()

    @property
    def output_titles(self) -> list[str]:
        """The outputs in words, for an axis or a heading."""
        return _titles(self._record)

    @property
    def is_probability(self) -> bool:
        return isinstance(self._record.target, Classes)

    @property
    def data(self) -> Array:
        """The cells as the model read them, (rows, columns). Unread columns hold None."""
        cells = np.empty(self.values.shape[:2], object)
        for place in range(len(self.feature_names)):
            cells[:, place] = self.cells(place)
        return cells

    def is_drawable(self, place: int) -> bool:
        """Whether a column's cells can lie along an axis, as text and ignored ones cannot."""
        kind = self._chunks[0].schema.columns[place].kind
        return kind in (Kind.NUMBER, Kind.DATE, Kind.CATEGORY)

    def cells(self, place: int) -> Array:
        """Return one column as float64, as datetime64, or as objects for any other kind."""
        return np.concatenate(
            [_cells(own.schema.columns[place], own.values[place], len(own)) for own in self._chunks]
        )


def _names(record: Record) -> list[str]:
    """Return the names that `densekit predict` gives to the outputs that are explained."""
    target = record.target
    if not isinstance(target, Classes):
        return column_names(record, "prediction")
    names = column_names(record, "probability")
    return [names[target.positive]] if len(names) == 2 else names


def _titles(record: Record) -> list[str]:
    target = record.target
    if isinstance(target, Classes):
        start = f"probability that {target.name} is" if target.name else "probability of"
        titles = [f'{start} "{label}"' for label in target.texts]
        return [titles[target.positive]] if len(titles) == 2 else titles
    assert target is not None
    if len(target.quantiles) > 1:
        name = f" of {target.names[0]}" if target.names else ""
        return [f"{100 * level:g}% quantile{name}" for level in target.quantiles]
    if target.names:
        return [f"predicted {name}" for name in target.names]
    return [name.replace("_", " ") for name in column_names(record, "prediction")]


def _cells(column: Column, values: Array | None, n_rows: int) -> Array:
    if values is not None and column.kind is Kind.NUMBER:
        return values
    if values is not None and column.kind is Kind.DATE:
        return np.floor(values).astype("M8[s]")
    if values is not None and column.kind is Kind.CATEGORY:
        return np.asarray(np.array([MISSING, UNSEEN, *column.levels], object)[values])
    if values is not None and column.kind is Kind.TEXT:
        return np.where(values["text"] == "", MISSING, values["text"])
    return np.full(n_rows, None)
