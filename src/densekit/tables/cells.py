"""Any table taken apart into its columns, and any column into Python values.

Nothing here runs a polars query. So one record is taken apart in
microseconds, and all of it works in a forked process.
"""

import datetime as dt
import json
import numbers
import re
import sys
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from densekit.errors import InputError
from densekit.messages import listed, quoted
from densekit.spec.arrays import Array, is_sparse
from densekit.tables.forks import polars_works, require_polars
from densekit.tables.parse.text import factorise
from densekit.tables.table import check_width, usable_name

# One column as its library holds it: a list, or an array of NumPy, pandas, polars or pyarrow.
Cells = Any

_SCALARS = frozenset([str, float, int, bool, type(None)])
_MONTHS = ["JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC"]
_WEEKDAYS = ["SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"]
# Before pandas 2.2 some frequencies had other names.
_NUMPY_UNITS = {"min": "m", "T": "m", "H": "h", "S": "s", "L": "ms", "U": "us", "N": "ns"}
_INTERVALS = {"left": "[{}, {})", "right": "({}, {}]", "both": "[{}, {}]", "neither": "({}, {})"}
_NOT_A_TIME = np.iinfo(np.int64).min


class Unpacked(NamedTuple):
    labels: Sequence[Any] | None  # None for an array or a list of rows.
    columns: Sequence[Cells]
    n_rows: int


def unpack(X: Any) -> Unpacked:
    """A mapping of single values is one row."""
    if isinstance(X, dict | Mapping) and not is_sparse(X):  # One sparse format is a dict.
        return _from_mapping(X)
    if is_from("pandas", X, "DataFrame"):
        # The public way makes a Series of each column, which takes thirty times as long.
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
    if is_sparse(X):
        raise InputError("Sparse matrices are not supported for tables. Pass X.toarray().")
    matrix = as_array(X)
    if matrix.ndim != 2:
        raise InputError(
            f"Expected a table or a 2D array, got {type(X).__name__} of shape {matrix.shape}. "
            "Give every row the same length. Reshape your data with X.reshape(-1, 1) if it is "
            "one column or X.reshape(1, -1) if it is one row. Read a file with read_table."
        )
    check_width(matrix.shape[1])
    return Unpacked(None, list(matrix.T), len(matrix))


def is_one_row(X: Any) -> bool:
    """Whether X is plainly a single row: a record, a list of one row, or a table of one row."""
    if type(X) is dict:
        return bool(X) and _is_record(X.values())
    if type(X) is list:
        return len(X) == 1
    n_rows, *_ = getattr(X, "shape", None) or [0]
    return type(n_rows) is int and n_rows == 1  # A lazy table's may be a task to compute.


def _from_mapping(X: Mapping[Any, Any]) -> Unpacked:
    if _is_record(X.values()):
        return Unpacked(list(X), [[value] for value in X.values()], 1 if X else 0)
    columns = [as_cells(cells, str(label)) for label, cells in X.items()]
    if len(set(map(len, columns))) > 1:
        raise InputError("The columns differ in length. Give each one value per row.")
    return Unpacked(list(X), columns, len(columns[0]))


def _is_record(values: Collection[Any]) -> bool:
    """A record may hold a few lists, as of tags or a vector.

    Columns with a stray single value are not one.
    """
    if _SCALARS.issuperset(map(type, values)):
        return True
    single = sum(isinstance(v, str | bytes | Mapping) or not hasattr(v, "__len__") for v in values)
    return 2 * single >= len(values)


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
    return is_from("pandas.api.extensions", cells, "ExtensionArray")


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


def plain_arrow(array: Any) -> Any:
    """A pyarrow array without encodings and extensions, and with timestamps in microseconds."""
    import pyarrow as pa  # type: ignore[import-untyped]
    import pyarrow.compute as pc  # type: ignore[import-untyped]

    kind = array.type
    if pa.types.is_run_end_encoded(kind):
        return plain_arrow(pc.run_end_decode(array))
    if pa.types.is_dictionary(kind):
        # Arrow cannot decode the string views that polars' categories have.
        values = pa.large_string() if kind.value_type == pa.string_view() else kind.value_type
        return plain_arrow(array.cast(pa.dictionary(kind.index_type, values)).cast(values))
    if isinstance(kind, pa.BaseExtensionType):
        whole = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
        if kind.extension_name.startswith("pandas."):
            return without_extension(pl.Series(whole)).to_arrow()
        if kind.extension_name == "arrow.uuid":
            return pa.array([value and str(value) for value in whole.to_pylist()], pa.string())
        return plain_arrow(whole.storage)
    if pa.types.is_timestamp(kind) and kind.unit == "ns":
        return array.cast(pa.timestamp("us", kind.tz), safe=False)
    return array


def without_extension(cells: pl.Series) -> pl.Series:
    """A polars column of an extension type, as one of an ordinary type."""
    dtype = cells.dtype
    if not isinstance(dtype, pl.BaseExtension):
        return cells
    storage, metadata = cells.ext.storage(), dtype.ext_metadata() or "{}"
    if dtype.ext_name() == "pandas.period":
        ordinals = [_NOT_A_TIME if number is None else number for number in storage.to_list()]
        return pl.Series(cells.name, _period_starts(np.array(ordinals, np.int64), metadata))
    if dtype.ext_name() == "pandas.interval":
        form = _INTERVALS[json.loads(metadata)["closed"]]
        ends = (pair or {"left": None} for pair in storage.to_list())
        texts = [None if pair["left"] is None else form.format(*pair.values()) for pair in ends]
        return pl.Series(cells.name, texts, pl.String)
    return storage


def _period_starts(ordinals: Array, metadata: str) -> Array:
    """When pandas' periods start. It numbers them from the one that holds 1 January 1970."""
    unit, _, anchor = re.sub("^[0-9]+", "", json.loads(metadata)["freq"]).partition("-")
    if unit in ("Y", "A", "Q"):
        months = ordinals * (3 if unit == "Q" else 12) + _MONTHS.index(anchor or "DEC") - 11
        starts = months.astype("M8[M]")
    elif unit == "W":
        starts = (7 * ordinals + _WEEKDAYS.index(anchor or "SUN") - 10).astype("M8[D]")
    else:
        starts = ordinals.astype(f"M8[{_NUMPY_UNITS.get(unit, unit)}]")
    missing = np.datetime64("NaT", "us")
    return np.where(ordinals == _NOT_A_TIME, missing, starts).astype("M8[us]")
