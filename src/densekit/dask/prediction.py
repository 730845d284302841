"""Lazy predictions for a Dask data frame."""

import copy
from typing import Any

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa  # type: ignore[import-untyped]

from densekit.errors import InputError
from densekit.prediction.predictor import column_names
from densekit.spec.arrays import Array
from densekit.spec.record import Classes, Record
from densekit.validation import choice

_METHODS = ("predict", "predict_proba", "predict_interval")


def predict(model: Any, frame: Any, method: str = "predict", **arguments: Any) -> Any:
    """Return a lazy Series or data frame with the frame's index and partitions.

    `method` is the model's "predict", "predict_proba" or "predict_interval", and `arguments`, such
    as `coverage`, go to it. The model is one task of the graph, so each worker gets it once.
    """
    require_frame(frame)
    if not hasattr(model, choice(method, "method", _METHODS)) or not hasattr(model, "_to_record"):
        raise InputError(f"Give a fitted densekit estimator that has {method}, then the frame.")
    names, dtype = _columns(model._to_record(), method)
    none = np.empty(0, object)
    # A copy, so that fitting the model again does not change what is computed later.
    shared = dask.delayed(copy.deepcopy(model), traverse=False)

    def predicted(partition: Any, own: Any) -> Any:
        values = getattr(own, method)(partition, **arguments) if len(partition) else none
        return _labelled(values, partition.index, names, dtype)

    meta = _labelled(none, frame._meta.index, names, dtype)
    return frame.map_partitions(predicted, shared, meta=meta)


def require_frame(frame: Any) -> None:
    if not isinstance(frame, dd.DataFrame):
        raise InputError(f"frame is a {type(frame).__name__}. Give a Dask data frame.")


def _columns(record: Record, method: str) -> tuple[list[str], Any]:
    """Return the names that the command gives these results, and their type."""
    target = record.target
    if method == "predict_proba":
        return column_names(record, "probability"), np.float64
    if method == "predict_interval":
        pairs = zip(column_names(record, "lower"), column_names(record, "upper"), strict=True)
        return [name for pair in pairs for name in pair], np.float64
    names = column_names(record, "prediction")
    if not isinstance(target, Classes):
        return names, np.float64
    if target.multilabel:
        return names, np.int64
    # Dask and Parquet need the labels' own type, which an empty array of objects would not show.
    labels = pd.Series(target.labels).infer_objects()
    if pd.api.types.is_string_dtype(labels):
        return names, pd.StringDtype()
    if pd.api.types.infer_dtype(labels) in ("date", "time", "decimal", "bytes", "interval"):
        return names, pd.ArrowDtype(pa.array(labels).type)
    return names, labels.dtype


def _labelled(values: Array, index: Any, names: list[str], dtype: Any) -> Any:
    table = pd.DataFrame(values.reshape(len(index), len(names)), index, names).astype(dtype)
    return table[names[0]] if len(names) == 1 else table
