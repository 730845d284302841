"""What `explain` returns: Shapley values with their names and cells, and columns' importances."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from densekit.prediction.marginals import made_rows
from densekit.prediction.predictor import Predictor, column_names
from densekit.prediction.shapley import Explainer, background_size, used_columns
from densekit.spec.arrays import Array
from densekit.spec.details import N_MADE_ROWS
from densekit.spec.record import Classes, Quantities, Record
from densekit.spec.schema import Kind
from densekit.tables import Columns, read_columns

MISSING, UNSEEN = "(empty)", "(rare or new)"
# Explained for importances. Wide tables get fewer rows.
_MODEL_CELLS, _LEAST_MODEL_ROWS = 2**16, 32
_LEAST_BACKGROUND, _BACKGROUND_DIVISOR = 8, 4  # A mean over rows needs less background than a row.
_NORMAL_95 = 1.96

_importances: "WeakKeyDictionary[Predictor, Importances]" = WeakKeyDictionary()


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
        names = [column.name for column in record.columns]
        stem = "probability" if isinstance(target, Classes) else "prediction"
        outputs = _explained(record, column_names(record, stem))
        return cls(values, bases, names, outputs, record, chunks)

    @property
    def by_output(self) -> Array:
        """The values as (rows, columns, outputs), even if there is one output."""
        return self.values.reshape(*self.values.shape[:2], len(self.output_names))

    @property
    def importances(self) -> "Importances":
        """Each column's share of these rows' absolute values."""
        return ImportanceTally(self._record).add(self.by_output).result()

    @property
    def output_titles(self) -> list[str]:
        """The outputs in words, for an axis or a heading."""
        target = self._record.target
        if isinstance(target, Classes):
            start = f"probability that {target.name} is" if target.name else "probability of"
            return _explained(self._record, [f'{start} "{label}"' for label in target.texts])
        assert target is not None
        if len(target.quantiles) > 1:
            name = f" of {target.names[0]}" if target.names else ""
            return [f"{100 * level:g}% quantile{name}" for level in target.quantiles]
        named = [f"predicted {name}" for name in target.names or ()]
        return named or [name.replace("_", " ") for name in self.output_names]

    @property
    def is_probability(self) -> bool:
        return isinstance(self._record.target, Classes)

    @property
    def data(self) -> Array:
        """The cells as the model read them, (rows, columns). Unread columns hold None."""
        return np.column_stack([self.cells(p).astype(object) for p in range(self.values.shape[1])])

    def columns(self) -> dict[str, Array]:
        """Return a table with a line for each row and output, as `densekit explain` writes it."""
        outputs, bases = self.output_names, self.base_values.ravel()
        effects = self.by_output.swapaxes(1, 2).reshape(len(bases), len(self.feature_names))
        columns = {"output": np.tile(outputs, len(self.values))} if outputs[1:] else {}
        columns["prediction" if outputs[1:] else outputs[0]] = bases + effects.sum(axis=1)
        names = (f"effect_{name}" for name in self.feature_names)
        return columns | {"base_value": bases} | dict(zip(names, effects.T, strict=True))

    def is_drawable(self, place: int) -> bool:
        """Whether a column's cells can lie along an axis, as text and ignored ones cannot."""
        kind = self._record.columns[place].kind
        return kind in (Kind.NUMBER, Kind.DATE, Kind.CATEGORY)

    def cells(self, place: int) -> Array:
        """Return one column as float64, as datetime64, or as objects for any other kind."""
        column, n_rows = self._record.columns[place], len(self.values)
        if column.kind in (Kind.IGNORED, Kind.SPARSE, Kind.VECTOR):
            return np.full(n_rows, None)
        cells = np.concatenate([np.asarray(own.values[place]) for own in self._chunks])
        if column.kind is Kind.CATEGORY:
            return np.asarray(np.array([MISSING, UNSEEN, *column.levels], object)[cells])
        if column.kind is Kind.TEXT:
            return np.where(cells["text"] == "", MISSING, cells["text"])
        return np.floor(cells).astype("M8[s]") if column.kind is Kind.DATE else cells


class Importances(NamedTuple):
    """Columns' shares of the absolute Shapley values, and the margins of their 95% intervals."""

    names: list[str]
    shares: Array
    margins: Array

    def ranked(self, count: int | None = None) -> "Importances":
        """Return the first `count` of the columns, from the most important down."""
        order = np.argsort(-self.shares, kind="stable")[:count]
        return Importances([self.names[i] for i in order], self.shares[order], self.margins[order])


class ImportanceTally:
    """Running importances. The margins allow for the choice of rows, by the delta method."""

    def __init__(self, record: Record) -> None:
        self._names, target = [column.name for column in record.columns], record.target
        # Each target counts by its own range, whatever its unit.
        self._units = target.scale if isinstance(target, Quantities) else 1.0
        self._sums, self._squares, self._products = np.zeros((3, len(self._names)))

    def add(self, values: Array) -> "ImportanceTally":
        """`values` is (rows, columns, outputs)."""
        sizes = np.abs(values / self._units).sum(axis=2)
        self._sums += sizes.sum(axis=0)
        self._squares += np.square(sizes).sum(axis=0)
        self._products += sizes.sum(axis=1) @ sizes
        return self

    def result(self) -> Importances:
        total = self._sums.sum() or 1
        shares = self._sums / total
        # The sum over the rows of (size − share · the row's total)².
        residual = self._squares - 2 * shares * self._products + shares**2 * self._products.sum()
        return Importances(self._names, shares, _NORMAL_95 * np.sqrt(residual.clip(0)) / total)


def model_importances(predictor: Predictor) -> Importances:
    """Return the importances on the model's made-up rows. They are computed once."""
    if predictor not in _importances:
        record = predictor.record
        size = max(background_size(record) // _BACKGROUND_DIVISOR, _LEAST_BACKGROUND)
        n_rows = np.clip(_MODEL_CELLS // len(used_columns(record)), _LEAST_MODEL_ROWS, N_MADE_ROWS)
        rows = made_rows(record, np.arange(n_rows) * N_MADE_ROWS // n_rows)
        values = Explainer(predictor, size)(*rows)
        _importances[predictor] = ImportanceTally(record).add(values).result()
    return _importances[predictor]


def _explained(record: Record, names: list[str]) -> list[str]:
    """Of two classes, only the positive one is explained."""
    target = record.target
    return [names[target.positive]] if isinstance(target, Classes) and target.is_binary else names
