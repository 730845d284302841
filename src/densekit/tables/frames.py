"""Any data frame, array, list of rows or single record, as a polars frame."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from densekit.tables.cells import (
    Cells,
    column_names,
    is_arrow_array,
    is_arrow_backed,
    is_from,
    unpack,
)
from densekit.tables.forks import require_polars
from densekit.tables.parse.text import as_text
from densekit.tables.series import as_series as as_series
from densekit.tables.table import Table


@dataclass(frozen=True, eq=False)
class Numbered(Table):
    """A frame whose columns have pandas' default labels 0, 1, 2..., which count as no names."""


def as_frame(X: Any) -> Table:
    """Columns without names are called x0, x1, and so on."""
    if isinstance(X, Table):
        return X
    require_polars()
    labels, columns, _ = unpack(X)
    names, named = column_names(labels, len(columns))
    if isinstance(X, pl.DataFrame) and names == labels and not _has_extensions(X):
        return Table(X)
    frame = pl.DataFrame([_column(*pair) for pair in zip(columns, names, strict=True)])
    return as_table(frame, labels, named)


def as_table(frame: pl.DataFrame, labels: Sequence[Any] | None, named: bool) -> Table:
    return Numbered(frame, False) if labels and not named else Table(frame, named)


def _has_extensions(frame: pl.DataFrame) -> bool:
    return any(isinstance(dtype, pl.BaseExtension) for dtype in frame.dtypes)


def _column(cells: Cells, name: str) -> pl.Series:
    """A declared category is a category, even if its values look like numbers."""
    if is_from("pandas", cells, "Categorical") and _are_times(cells.categories):
        cells = cells.rename_categories(str)  # As they print, which is what an export is given.
    series = as_series(cells, name)
    if _is_declared_category(cells) and not (series.dtype.is_nested() or series.dtype == pl.Object):
        return as_text(series).cast(pl.Categorical)
    return series


def _are_times(index: Any) -> bool:
    return index.dtype.kind == "m" or is_from("pandas", index, "PeriodIndex")


def _is_declared_category(cells: Cells) -> bool:
    if is_arrow_backed(cells):
        cells = cells.__arrow_array__()
    if is_arrow_array(cells):
        return is_from("pyarrow", cells.type, "DictionaryType")
    return is_from("pandas", cells, "Categorical")
