"""A column of equally long vectors of numbers, such as text embeddings.

It is read as (rows, length + 1) float32: each element less its mean in training, and last a 1 for
a vector that is missing. A missing element counts as its mean.
"""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl

from densekit.spec.arrays import Array
from densekit.spec.limits import MAX_COLUMNS
from densekit.spec.schema import Column, Kind, Note
from densekit.tables.cells import Cells, plain
from densekit.tables.frames import as_series
from densekit.tables.schema.readers import BadCellError, Reader, ReadState

_NEARLY_ALL = 0.95  # If so many have one length, the others are mistakes, which reading names.
_LARGEST = 1e30  # Sums of such elements still fit float32.


def _elements(value: Any) -> Array:
    """Return a cell's numbers. A gap has none."""
    if not hasattr(value, "__len__") and (plain(value) is None or value != value):
        return np.empty(0)
    try:
        if (found := np.asarray(value)).ndim == 1 and found.dtype.kind in "biufO":
            return found.astype(float)
    except (TypeError, ValueError):
        pass
    raise BadCellError(expected="a list of numbers")


def describe_vectors(cells: pl.Series) -> Column:
    """Return an ignored column unless nearly all the cells are vectors of one length, or gaps."""
    ignored, counts = Column(cells.name, Kind.IGNORED, Note.NESTED), Counter[int]()
    totals: dict[int, Array] = {}  # By length: each element's sum and count.
    try:
        for own in filter(len, map(_elements, cells)):
            known, counts[len(own)] = abs(own) < _LARGEST, counts[len(own)] + 1
            totals.setdefault(len(own), np.zeros((2, len(own))))
            totals[len(own)] += np.where(known, own, 0), known
    except BadCellError:
        return ignored
    [(length, count)] = counts.most_common(1) or [(0, 0)]
    if count <= _NEARLY_ALL * counts.total() or length > MAX_COLUMNS:
        return ignored
    sums, sizes = totals[length]
    return Column(cells.name, Kind.VECTOR, means=tuple((sums / sizes.clip(1)).tolist()))


class VectorReader(Reader):
    def __init__(self, column: Column) -> None:
        super().__init__(column)
        self._means = np.array(column.means)

    def cell(self, value: Any, state: ReadState) -> Any:
        own, length = _elements(value), len(self._means)
        if len(own) not in (0, length):
            raise BadCellError(f"it has {len(own):,} numbers, not {length:,}. Correct or empty it.")
        if (abs(own) >= _LARGEST).any():
            raise BadCellError("one of its numbers is infinite or huge. Correct it.")
        return own - self._means if len(own) else np.nan

    def each(self, values: Iterable[Any], state: ReadState) -> Array:
        cells = values if isinstance(values, list | pl.Series) else list(values)
        out = np.zeros((len(cells), len(self._means) + 1), np.float32)
        for row, value in zip(out[:, :-1], cells, strict=True):
            row[:] = self.cell(value, state)
        gaps = np.isnan(out)
        out[gaps], out[:, -1] = 0, gaps[:, :-1].all(axis=1)
        return out

    def by_distinct_values(self, cells: Cells, state: ReadState) -> Array:
        """Vectors seldom repeat, and lists of Python's own floats would fill the memory."""
        return self.each(cells if isinstance(cells, list | np.ndarray) else as_series(cells), state)
