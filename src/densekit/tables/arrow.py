"""Arrow's rarer types, and the ones that pandas adds to Parquet, as ordinary ones."""

import json
import re
from typing import Any

import numpy as np
import polars as pl

from densekit.spec.arrays import Array

_MONTHS = ["JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC"]
_WEEKDAYS = ["SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"]
# Before pandas 2.2 some frequencies had other names.
_NUMPY_UNITS = {"min": "m", "T": "m", "H": "h", "S": "s", "L": "ms", "U": "us", "N": "ns"}
_BRACKETS = {"left": "[)", "right": "(]", "both": "[]", "neither": "()"}
_NOT_A_TIME = np.iinfo(np.int64).min


def plain_arrow(array: Any) -> Any:
    """A pyarrow array without encodings and extensions, and with times in microseconds."""
    import pyarrow as pa  # type: ignore[import-untyped]
    import pyarrow.compute as pc  # type: ignore[import-untyped]

    kind = array.type
    if pa.types.is_run_end_encoded(kind):
        return plain_arrow(pc.run_end_decode(array))
    if pa.types.is_dictionary(kind):
        return plain_arrow(array.cast(kind.value_type))
    if isinstance(kind, pa.BaseExtensionType):
        whole = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
        if kind.extension_name == "pandas.period":
            ordinals = whole.storage.fill_null(_NOT_A_TIME).to_numpy()
            return pa.array(period_starts(ordinals, kind.__arrow_ext_serialize__()))
        if kind.extension_name == "pandas.interval":
            texts = interval_texts(whole.storage.to_pylist(), kind.__arrow_ext_serialize__())
            return pa.array(texts, pa.string())
        if kind.extension_name == "arrow.uuid":
            return pa.array([value and str(value) for value in whole.to_pylist()], pa.string())
        return plain_arrow(whole.storage)
    if pa.types.is_timestamp(kind) and kind.unit == "ns":
        return array.cast(pa.timestamp("us", kind.tz), safe=False)
    if pa.types.is_duration(kind) and kind.unit == "ns":
        return array.cast(pa.duration("us"), safe=False)
    if pa.types.is_time64(kind):
        return array.cast(pa.time64("us"), safe=False)
    if pa.types.is_date64(kind):
        return array.cast(pa.date32(), safe=False)
    return array


def suits_polars(kind: Any) -> bool:
    """Whether polars is known to take this pyarrow type. It panics at some others."""
    import pyarrow as pa

    if pa.types.is_decimal128(kind):
        return bool(0 <= kind.scale <= kind.precision)
    if pa.types.is_timestamp(kind):
        return kind.tz is None
    texts = pa.string(), pa.large_string(), pa.string_view()
    return kind in texts or (pa.types.is_primitive(kind) and not pa.types.is_interval(kind))


def without_extension(cells: pl.Series) -> pl.Series:
    """A polars column of an extension type, as one of an ordinary type."""
    dtype = cells.dtype
    if not isinstance(dtype, pl.BaseExtension):
        return cells
    storage, metadata = cells.ext.storage(), dtype.ext_metadata() or "{}"
    if dtype.ext_name() == "pandas.period":
        ordinals = [_NOT_A_TIME if number is None else number for number in storage.to_list()]
        return pl.Series(cells.name, period_starts(np.array(ordinals, np.int64), metadata))
    if dtype.ext_name() == "pandas.interval":
        return pl.Series(cells.name, interval_texts(storage.to_list(), metadata), pl.String)
    return storage


def period_starts(ordinals: Array, metadata: str | bytes) -> Array:
    """When pandas' periods start. It numbers them from the one that holds 1 January 1970."""
    unit, _, anchor = re.sub("^[0-9]+", "", json.loads(metadata)["freq"]).partition("-")
    if unit in ("Y", "A", "Q"):
        months = ordinals * (3 if unit == "Q" else 12) + _MONTHS.index(anchor or "DEC") - 11
        starts = months.astype("M8[M]")
    elif unit == "W":
        starts = (7 * ordinals + _WEEKDAYS.index(anchor or "SUN") - 10).astype("M8[D]")
    elif unit == "B":
        weeks, weekdays = np.divmod(ordinals + 3, 5)
        starts = (7 * weeks + weekdays - 3).astype("M8[D]")
    else:
        starts = ordinals.astype(f"M8[{_NUMPY_UNITS.get(unit, unit)}]")
    missing = np.datetime64("NaT", "us")
    return np.where(ordinals == _NOT_A_TIME, missing, starts).astype("M8[us]")


def interval_texts(ends: list[Any], metadata: str | bytes) -> list[str | None]:
    """Intervals as pandas prints them."""
    brackets = _BRACKETS[json.loads(metadata)["closed"]]
    return [
        None
        if pair is None or pair["left"] is None
        else f"{brackets[0]}{pair['left']}, {pair['right']}{brackets[1]}"
        for pair in ends
    ]
