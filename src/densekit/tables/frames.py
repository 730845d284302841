"""Any data frame, array or list of rows, as a polars frame."""

import datetime as dt
import numbers
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import polars as pl

from densekit.errors import InputError
from densekit.messages import listed
from densekit.spec.arrays import Array
from densekit.tables.parse.text import as_text
from densekit.tables.table import Table, check_width, usable_name

_TEMPORAL = (dt.datetime, dt.date, dt.time, dt.timedelta)


def as_frame(X: Any) -> Table:
    """Columns without names are called x0, x1, and so on."""
    if isinstance(X, Table):
        return X
    if isinstance(X, pl.DataFrame | pl.LazyFrame):
        frame = X.collect() if isinstance(X, pl.LazyFrame) else X
        check_width(frame.width)
        if all(usable_name(name) is name for name in frame.columns):
            return Table(frame)
        return _from_columns(frame.columns, frame.get_columns())
    if _is_pandas(X, "DataFrame"):
        return _from_columns(list(X.columns), (_declared(column) for _, column in X.items()))
    if isinstance(X, list | tuple) and X and all(isinstance(row, Mapping) for row in X):
        X = {name: [row.get(name) for row in X] for name in {k: 0 for row in X for k in row}}
    if isinstance(X, Mapping) and not hasattr(X, "toarray"):  # One sparse format is a dict.
        return _from_columns(list(X), X.values())
    if isinstance(X, np.ndarray) and X.dtype.names:
        return _from_columns(X.dtype.names, (X[name] for name in X.dtype.names))
    if not isinstance(X, np.ndarray | list | tuple) and (other := _from_library(X)) is not None:
        return other
    matrix = as_matrix(X)
    return _from_columns(range(matrix.shape[1]), matrix.T)


def as_matrix(X: Any) -> Array:
    if hasattr(X, "toarray"):
        raise InputError("Sparse matrices are not supported for tables. Pass X.toarray().")
    matrix = as_array(X)
    if matrix.ndim != 2:
        raise InputError(
            f"Expected a table or a 2D array, got {type(X).__name__} of shape {matrix.shape}. "
            "Give every row the same length. Reshape your data with X.reshape(-1, 1) if it is "
            "one column or X.reshape(1, -1) if it is one row. Read a file with read_table."
        )
    check_width(matrix.shape[1])
    return matrix


def as_array(values: Any) -> Array:
    if isinstance(values, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(values), np.array(None), values.data)
    # Left to itself, NumPy would turn a list of numbers and strings into strings.
    return np.asarray(values, dtype=object if isinstance(values, list | tuple) else None)


def as_series(values: Any, name: str = "") -> pl.Series:
    """One column from any library, with null for None, NaT and their like."""
    if isinstance(values, pl.Series):
        return values.alias(name)
    if _is_pandas(values, "Series"):
        return _from_pandas(values, name)
    array = as_array(values)
    if array.ndim != 1:
        raise InputError(f'Column "{name}" has shape {array.shape}. Give it one value per row.')
    if array.dtype.kind == "c":
        raise InputError(f'Complex data not supported: split column "{name}" into two real ones.')
    if array.dtype.kind in "mM":
        return pl.Series(name, array.astype(f"{array.dtype.kind}8[us]"))
    if array.dtype.kind in "biuf":
        wanted = np.float64 if array.dtype.kind == "f" else array.dtype.newbyteorder("=")
        return pl.Series(name, array.astype(wanted, copy=False))
    return _from_objects(array.tolist(), name)


def _is_pandas(value: Any, kind: str) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, getattr(pandas, kind))


def _from_library(X: Any) -> Table | None:
    import narwhals as nw

    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        frame = frame.collect()
    if not isinstance(frame, nw.DataFrame):
        return None
    pandas_like = frame.implementation.is_pandas_like()
    return as_frame(frame.to_pandas() if pandas_like else frame.to_polars())


def _from_columns(labels: Sequence[Any], columns: Any) -> Table:
    check_width(len(labels))
    named = any(isinstance(label, str | tuple) for label in labels)
    names = [
        usable_name(str(label)) if named else f"x{number}" for number, label in enumerate(labels)
    ]
    if len(set(names)) < len(names):
        repeated = [name for name, count in Counter(names).items() if count > 1]
        raise InputError(f"More than one column is called {listed(repeated)}. Rename or drop one.")
    series = [as_series(column, name) for name, column in zip(names, columns, strict=True)]
    if len({len(column) for column in series}) > 1:
        raise InputError("The columns differ in length. Give each one value per row.")
    return Table(pl.DataFrame(series), named)


def _from_pandas(column: Any, name: str) -> pl.Series:
    """Through NumPy, because polars' own conversion needs pyarrow."""
    dtype = column.dtype
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return as_series(column.to_numpy(), name)
    if dtype.name == "category":
        codes = pl.Series(column.cat.codes.to_numpy()).replace(-1, None)
        return _from_pandas(dtype.categories.to_series(), name).gather(codes)
    if getattr(dtype, "tz", None) is not None:
        return as_series(column.dt.tz_convert(None).to_numpy(), name)
    if len(column) > 1000 and dtype.name in ("str", "string"):  # No object is made for each cell.
        return _from_pandas(column.astype("category"), name)
    return _from_objects(column.array.to_numpy(dtype=object, na_value=None).tolist(), name)


def _declared(column: Any) -> Any:
    """A pandas category is a category, even if its values look like numbers."""
    if not isinstance(column.dtype, sys.modules["pandas"].CategoricalDtype):
        return column
    return as_text(_from_pandas(column, "")).cast(pl.Categorical)


def _from_objects(values: list[Any], name: str) -> pl.Series:
    types = set(map(type, values)) - {type(None)}
    if types <= {str}:
        return pl.Series(name, values, dtype=pl.String)
    if not types <= {int, float}:
        values = [_plain(value) for value in values]
        types = set(map(type, values)) - {type(None)}
    if types == {bool}:
        return pl.Series(name, values, dtype=pl.Boolean)
    if types == {int} and all(abs(value) < 2**63 for value in values if value is not None):
        return pl.Series(name, values, dtype=pl.Int64)
    if float in types and types <= {bool, int, float}:
        return pl.Series(name, np.array(values, dtype=np.float64))
    if len(types) == 1 and types <= set(_TEMPORAL):
        return pl.Series(name, values)
    return pl.Series(name, [None if v is None else str(v) for v in values], dtype=pl.String)


def _plain(value: Any) -> Any:
    """The built-in equivalent of a scalar from NumPy or pandas."""
    if isinstance(value, np.datetime64 | np.timedelta64):
        value = value.astype(f"{value.dtype.kind}8[us]")
    if isinstance(value, np.generic):
        value = value.item()
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, dt.datetime) and value.tzinfo is not None:
        return value.astimezone(dt.UTC).replace(tzinfo=None)
    if isinstance(value, numbers.Real | Decimal) and not isinstance(value, int):
        return float(value) if value == value else None
    return value
