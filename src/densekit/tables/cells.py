"""Any table taken apart into its columns, and any column into Python values.

Nothing here converts a column or runs a polars query. So one record is taken apart in
microseconds, and all of it works in a forked process.
"""

import datetime as dt
import numbers
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from densekit.errors import InputError
from densekit.messages import listed, quoted
from densekit.spec.arrays import Array
from densekit.tables.arrow import plain_arrow, without_extension
from densekit.tables.forks import polars_works, require_polars
from densekit.tables.parse.text import factorise
from densekit.tables.table import check_width, usable_name

# One column as its library holds it: a list, or an array of NumPy, pandas, polars or pyarrow.
Cells = Any

_SCALARS = frozenset([str, float, int, bool, type(None)])


class Unpacked(NamedTuple):
    labels: Sequence[Any] | None  # None for an array or a list of rows.
    columns: Sequence[Cells]
    n_rows: int


def unpack(X: Any) -> Unpacked:
    """A mapping of single values is one row."""
    if isinstance(X, dict | Mapping) and not hasattr(X, "toarray"):  # One sparse format is a dict.
        return _from_mapping(X)
    if is_from("pandas", X, "DataFrame"):
        # The public way makes a Series of each column, which takes ten times as long.
        arrays = getattr(X, "_iter_column_arrays", lambda: (cells.array for _, cells in X.items()))
        return Unpacked(X.columns.tolist(), list(arrays()), len(X))
    if isinstance(X, pl.LazyFrame):
        require_polars()
        X = X.collect()
    if isinstance(X, pl.DataFrame):
        return Unpacked(X.columns, X.get_columns(), X.height)
    if is_from("pyarrow", X, "Table") or is_from("pyarrow", X, "RecordBatch"):
        return Unpacked(X.column_names, X.columns, X.num_rows)
    if isinstance(X, list | tuple) and X and all(isinstance(row, Mapping) for row in X):
        labels = list(dict.fromkeys(label for row in X for label in row))
        return Unpacked(labels, [[row.get(label) for row in X] for label in labels], len(X))
    if isinstance(X, np.ndarray) and X.dtype.names:
        return _from_mapping({name: X[name] for name in X.dtype.names})
    if not isinstance(X, np.ndarray | list | tuple) and (frame := _from_library(X)) is not None:
        return unpack(frame)
    matrix = as_matrix(X)
    return Unpacked(None, list(matrix.T), len(matrix))


def is_one_row(X: Any) -> bool:
    """Whether X is plainly a single row: a record, a list of one row, or a table of one row."""
    if type(X) is dict:
        values = X.values()
        return bool(X) and (_SCALARS.issuperset(map(type, values)) or _is_record(list(values)))
    if type(X) is list:
        return len(X) == 1
    n_rows, *_ = getattr(X, "shape", None) or [0]
    return type(n_rows) is int and n_rows == 1  # A lazy table's may be a task to compute.


def _from_mapping(X: Mapping[Any, Any]) -> Unpacked:
    values = X.values()
    if _SCALARS.issuperset(map(type, values)) or _is_record(list(values)):
        return Unpacked(list(X), [[value] for value in values], 1 if X else 0)
    columns = [as_cells(cells, str(label)) for label, cells in X.items()]
    if len(set(map(len, columns))) > 1:
        raise InputError("The columns differ in length. Give each one value per row.")
    return Unpacked(list(X), columns, len(columns[0]))


def _is_record(values: list[Any]) -> bool:
    """A record may hold a few lists, as of tags. Columns with a stray single value are not one."""
    single = sum(isinstance(v, str | bytes | Mapping) or not hasattr(v, "__len__") for v in values)
    return 2 * single > len(values)


def _from_library(X: Any) -> Any:
    import narwhals as nw

    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        frame = frame.collect()
    if not isinstance(frame, nw.DataFrame):
        return None
    if frame.implementation.is_pyarrow():
        return frame.to_native()
    return frame.to_pandas() if frame.implementation.is_pandas_like() else frame.to_polars()


def column_names(labels: Sequence[Any] | None, width: int) -> tuple[list[str], bool]:
    """The columns' names, and whether they are their own. If not, they are x0, x1, and so on."""
    check_width(width)
    if labels is None or all(
        isinstance(label, numbers.Integral) and label == place for place, label in enumerate(labels)
    ):
        return [f"x{place}" for place in range(width)], False
    names = [usable_name(str(label)) for label in labels]
    if len(set(names)) < len(names):
        repeated = [name for name, count in Counter(names).items() if count > 1]
        raise InputError(f"More than one column is called {listed(repeated)}. Rename or drop one.")
    return names, True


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


def as_cells(values: Any, name: str) -> Cells:
    """One column, given on its own."""
    if is_from("pandas", values, "Series") or is_from("pandas", values, "Index"):
        return values.to_numpy() if isinstance(values.dtype, np.dtype) else values.array
    if isinstance(values, pl.Series) or is_pandas_array(values) or is_arrow_array(values):
        return values
    array = as_array(values)
    if array.ndim != 1:
        raise InputError(f"Column {quoted(name)} has shape {array.shape}. Give one value per row.")
    return array


def is_from(library: str, value: Any, kind: str) -> bool:
    """`isinstance`, without importing the library."""
    module = sys.modules.get(library)
    return module is not None and isinstance(value, getattr(module, kind, ()))


def is_pandas_array(cells: Cells) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(cells, pandas.api.extensions.ExtensionArray)


def is_arrow_array(cells: Cells) -> bool:
    return is_from("pyarrow", cells, "ChunkedArray") or is_from("pyarrow", cells, "Array")


def is_arrow_backed(cells: Cells) -> bool:
    return is_from("pandas.arrays", cells, "ArrowExtensionArray")


def scalars(cells: Cells) -> list[Any]:
    """A column's values one by one. `plain` makes built-in ones of those that are not."""
    values: list[Any]
    if type(cells) is list:
        values = cells
    elif isinstance(cells, np.ndarray):
        values = list(cells) if cells.dtype.kind in "mM" else cells.tolist()
    elif isinstance(cells, pl.Series):
        values = without_extension(cells).to_list()
    elif is_arrow_array(cells):
        values = plain_arrow(cells).to_pylist()
    elif is_arrow_backed(cells) and cells.dtype.name not in ("str", "string"):
        values = plain_arrow(cells.__arrow_array__()).to_pylist()
    else:
        values = [cells[0]] if len(cells) == 1 else cells.tolist()
    return values


def distinct(cells: Cells) -> tuple[list[Any], Array | None]:
    """A long column's distinct values, and each row's position among them: -1 for a null.

    Where that cannot be found quickly, all the values and None.
    """
    if isinstance(cells, pl.Series):
        cells = without_extension(cells)
        if polars_works() and not (cells.dtype.is_nested() or cells.dtype == pl.Object):
            return factorise(cells)
    elif isinstance(cells, np.ndarray) and cells.dtype.kind in "biufmM":
        unique, positions = np.unique(cells, return_inverse=True)
        return scalars(unique), positions
    elif is_from("pandas", cells, "Categorical"):
        return scalars(as_cells(cells.categories, "")), cells.codes
    elif is_pandas_array(cells) and cells.dtype.name in ("str", "string"):
        positions, unique = cells.factorize()
        return scalars(unique), positions
    values = scalars(cells)
    # Only text, since 1, 1.0 and True are equal but are not written alike.
    if not {str, float, type(None)}.issuperset(map(type, values)):
        return values, None
    places = {value: place for place, value in enumerate(dict.fromkeys(values))}
    return list(places), np.fromiter(map(places.__getitem__, values), np.intp, len(values))


def plain(value: Any) -> Any:
    """The built-in equivalent of a value from NumPy or pandas, with None for a missing one."""
    if type(value) in _SCALARS:
        return value
    if isinstance(value, np.datetime64 | np.timedelta64):
        value = value.astype(f"{value.dtype.kind}8[us]")
    if isinstance(value, np.generic):
        value = value.item()
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, dt.date | dt.timedelta | bool):
        return value
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, Decimal):
        if value.is_nan():
            return None
        return int(value) if abs(value) < 10**100 and value == int(value) else float(value)
    if isinstance(value, numbers.Real):
        return float(value)
    return value.start_time if is_from("pandas", value, "Period") else value
