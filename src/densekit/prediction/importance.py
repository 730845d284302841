"""Column importance: each column's share of the mean absolute Shapley value."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from densekit.prediction.marginals import marginal_rows
from densekit.prediction.predictor import Predictor
from densekit.prediction.shapley import Explainer, background_size, used_columns
from densekit.spec.arrays import Array
from densekit.spec.record import Quantities, Record

_MODEL_CELLS, _MODEL_ROWS = 2**16, (32, 256)  # Very wide tables get fewer rows.
_LEAST_BACKGROUND, _BACKGROUND_DIVISOR = 8, 4  # A mean over rows needs less background than a row.
_NORMAL_95 = 1.96


class Importances(NamedTuple):
    """Columns' shares, which add up to 1, and the margins of their 95% confidence intervals."""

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
        assert record.schema is not None
        self._names = [column.name for column in record.schema.columns]
        target = record.target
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


_known: WeakKeyDictionary[Predictor, Importances] = WeakKeyDictionary()


def model_importances(predictor: Predictor) -> Importances:
    """Return the importances on rows drawn from the marginals. They are computed once."""
    if predictor not in _known:
        record = predictor.record
        size = max(background_size(record) // _BACKGROUND_DIVISOR, _LEAST_BACKGROUND)
        n_rows = int(np.clip(_MODEL_CELLS // len(used_columns(record)), *_MODEL_ROWS))
        values = Explainer(predictor, size)(*marginal_rows(record, n_rows, seed=1))
        _known[predictor] = ImportanceTally(record).add(values).result()
    return _known[predictor]
