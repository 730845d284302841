"""Any data frame, array, list of rows or record as a polars frame, and a column as a Series."""

import datetime as dt
import re
from typing import Any

import numpy as np
import polars as pl
from polars.exceptions import PolarsError

from densekit.errors import DensekitError, InputError
from densekit.messages import quoted
from densekit.spec.arrays import Array
from densekit.tables.cells import (
    Cells,
    as_cells,
    column_names,
    is_arrow_array,
    is_arrow_backed,
    is_from,
    is_pandas_array,
    plain,
    plain_arrow,
    unpack,
    without_extension,
)
from densekit.tables.forks import require_polars
from densekit.tables.parse.dates import local_seconds
from densekit.tables.parse.text import as_text, sample_evenly
from densekit.tables.parse.zones import parse_zone, zone_of
from densekit.tables.table import Table

# What NumPy, pandas, pyarrow and polars raise for values that they cannot convert.
CONVERSION_ERRORS = (ValueError, TypeError, OverflowError, NotImplementedError, PolarsError)
_CONTAINERS = (list, dict, set, np.ndarray)


def as_frame(X: Any) -> Table:
    """Columns without names are called x0, x1, and so on."""
    if isinstance(X, Table):
        return X
    require_polars()
    labels, columns, _ = unpack(X)
    names, named = column_names(labels, len(columns))
    is_ready = isinstance(X, pl.DataFrame) and names == labels
    if is_ready and not any(isinstance(dtype, pl.BaseExtension) for dtype in X.dtypes):
        return Table(X)
    frame = pl.DataFrame([_column(*pair) for pair in zip(columns, names, strict=True)])
    return Table(frame, named, numbered=bool(labels) and not named)


def _column(cells: Cells, name: str) -> pl.Series:
    """A declared category is a category, even if its values look like numbers."""
    if is_category := is_from("pandas", cells, "Categorical"):
        if cells.categories.dtype.kind == "m" or is_from("pandas", cells.categories, "PeriodIndex"):
            cells = cells.rename_categories(str)  # As they print, which is what an export is given.
    elif is_arrow_array(array := cells.__arrow_array__() if is_arrow_backed(cells) else cells):
        is_category = is_from("pyarrow", array.type, "DictionaryType")
    series = as_series(cells, name)
    if is_category and not (series.dtype.is_nested() or series.dtype == pl.Object):
        return as_text(series).cast(pl.Categorical)
    return series


def as_series(values: Any, name: str = "") -> pl.Series:
    """The column with null for None, NaT and their like. A period becomes its start."""
    require_polars()
    cells = values if type(values) is list else as_cells(values, name)
    try:
        return _convert(cells).alias(name)
    except DensekitError:
        raise
    except CONVERSION_ERRORS as error:
        raise InputError(f"Column {quoted(name)}: {unreadable(cells, error)}") from error


def unreadable(cells: Cells, error: Exception) -> str:
    kind = getattr(cells, "dtype", None) or getattr(cells, "type", "object")
    cause = str(error).partition("\n")[0].rstrip(".")
    return (
        f"its values of type {kind} cannot be read ({cause}). "
        "Convert them to numbers, dates or text, or drop the column."
    )


def _convert(cells: Cells) -> pl.Series:
    if isinstance(cells, pl.Series):
        return without_extension(cells)
    if is_arrow_array(cells):
        return _from_arrow(cells)
    if is_pandas_array(cells):
        return _from_pandas(cells)
    return _from_objects(cells) if isinstance(cells, list) else _from_numpy(cells)


def _from_numpy(array: Array) -> pl.Series:
    kind = array.dtype.kind
    if kind in "mM":
        return pl.Series(array.astype(f"{kind}8[us]"))
    if kind == "f":
        wide = np.float32 if array.itemsize <= 4 else np.float64
        return pl.Series(array.astype(wide, copy=False))
    if kind in "biu":
        return pl.Series(array.astype(array.dtype.newbyteorder("="), copy=False))
    return _from_objects(array.tolist())


def _from_pandas(array: Any) -> pl.Series:
    """Through NumPy where pandas uses it, because polars' own conversion needs pyarrow."""
    dtype = array.dtype
    if is_arrow_backed(array):
        return _from_arrow(array.__arrow_array__())
    if is_from("pandas", dtype, "CategoricalDtype"):
        codes = pl.Series(array.codes).replace(-1, None)
        return _convert(as_cells(dtype.categories, "")).gather(codes)
    if is_from("pandas", dtype, "PeriodDtype"):
        return _from_numpy(np.asarray(array.to_timestamp()))
    if is_from("pandas", dtype, "DatetimeTZDtype"):
        return _in_zone(_from_numpy(np.asarray(array.tz_convert(None))), dtype.tz)
    if hasattr(dtype, "numpy_dtype") and dtype.kind in "biuf":  # Numbers with a mask.
        numbers = array.to_numpy(dtype.numpy_dtype, na_value=dtype.numpy_dtype.type(0))
        return _from_numpy(numbers).set(pl.Series(array.isna()), None)
    return _from_numpy(np.asarray(array))


def _from_arrow(array: Any) -> pl.Series:
    import pyarrow as pa  # type: ignore[import-untyped]

    array = plain_arrow(array)
    kind = array.type
    if pa.types.is_timestamp(kind) and kind.tz:
        utc = pl.Series(array.cast(pa.timestamp("us")))
        return _in_zone(utc, parse_zone(kind.tz) or pa.scalar(0, kind).as_py().tzinfo)
    lists = pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list
    inner = kind.value_type if any(is_kind(kind) for is_kind in lists) else pa.null()
    if pa.types.is_floating(inner) or pa.types.is_integer(inner):
        return pl.Series(array.cast(pa.large_list(pa.float64()), safe=False))
    if pa.types.is_nested(kind):  # Never read, so there is no need to convert it.
        return pl.Series(dtype=pl.List(pl.Null)).clear(len(array))
    if pa.types.is_interval(kind):
        raise TypeError("a month has no fixed length")
    is_text = kind in (pa.string(), pa.large_string(), pa.string_view())
    is_decimal = pa.types.is_decimal128(kind) and 0 <= kind.scale <= kind.precision
    if pa.types.is_primitive(kind) or is_text or is_decimal:
        return pl.Series(array)
    return _from_objects(array.to_pylist())  # polars panics at some of the other types.


def _in_zone(utc: pl.Series, zone: dt.tzinfo) -> pl.Series:
    """polars takes only the names of zones, and no offsets."""
    name = getattr(zone, "key", None) or getattr(zone, "zone", None)
    if not name:
        moments = [moment.replace(tzinfo=dt.UTC).astimezone(zone) for moment in sample_evenly(utc)]
        name = zone_of([(local_seconds(moment), zone) for moment in moments]) or "UTC"
    return utc.cast(pl.Datetime("us", name))


def _from_objects(values: list[Any]) -> pl.Series:
    types = set(map(type, values)) - {type(None)}
    if not types <= {str}:
        values = [None if isinstance(v, float) and v != v else v for v in map(plain, values)]
        types = set(map(type, values)) - {type(None)}
    if types <= {str}:
        return pl.Series(values, dtype=pl.String)
    present = [value for value in values if value is not None]
    if types == {bool}:
        return pl.Series(values, dtype=pl.Boolean)
    if types <= {bool, int} and all(abs(value) < 2**63 for value in present):
        return pl.Series([None if v is None else int(v) for v in values], dtype=pl.Int64)
    if float in types and types <= {bool, int, float}:
        return pl.Series(np.array(values, dtype=np.float64))
    if complex in types:
        raise TypeError("Complex data not supported")
    if all(issubclass(kind, _CONTAINERS) for kind in types):
        return pl.Series(values, dtype=pl.Object)
    is_typed = types in ({dt.date}, {dt.time}) or any(
        all(issubclass(kind, base) for kind in types) for base in (dt.datetime, dt.timedelta)
    )
    if is_typed and not any(getattr(value, "tzinfo", None) for value in present):
        return pl.Series(values)
    return pl.Series([None if v is None else _among_text(v) for v in values], dtype=pl.String)


def _among_text(value: Any) -> str:
    """A float gets a fourth decimal, so that 1.234 cannot be taken for 1234."""
    if isinstance(value, dt.time):
        value = value.replace(tzinfo=None)
    text = str(value)
    return f"{text}0" if isinstance(value, float) and re.search(r"\.[0-9]{3}$", text) else text
