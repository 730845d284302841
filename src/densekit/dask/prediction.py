"""Lazy predictions for a Dask data frame."""

import copy
from typing import Any

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd

from densekit.errors import InputError
from densekit.spec.arrays import Array
from densekit.spec.record import Classes, Quantities, Record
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
    meta = _labelled(np.empty((0, len(names)), dtype), frame._meta.index, names)
    # A copy, so that fitting the model again does not change what is computed later.
    shared = dask.delayed(copy.deepcopy(model), traverse=False)
    return frame.map_partitions(_predict, shared, method, arguments, names, dtype, meta=meta)


def require_frame(frame: Any) -> None:
    if not isinstance(frame, dd.DataFrame):
        raise InputError(f"frame is a {type(frame).__name__}. Give a Dask data frame.")


def _columns(record: Record, method: str) -> tuple[list[str], np.dtype[Any]]:
    """Named as the command names them."""
    target, real = record.target, np.dtype(np.float64)
    if isinstance(target, Classes) and method == "predict_proba":
        return [f"probability_{label}" for label in target.labels.tolist()], real
    if isinstance(target, Classes) and not target.multilabel:
        return ["prediction"], target.labels.dtype
    own = target.names if isinstance(target, Quantities) else ()
    suffixes = [f"_{name}" for name in own or range(record.n_outputs)]
    stems = ("lower", "upper") if method == "predict_interval" else ("prediction",)
    return [stem + suffix * (len(suffixes) > 1) for suffix in suffixes for stem in stems], real


def _labelled(values: Array, index: Any, names: list[str]) -> Any:
    table = pd.DataFrame(values.reshape(len(index), len(names)), index, names)
    return table[names[0]] if len(names) == 1 else table


def _predict(
    partition: Any,
    model: Any,
    method: str,
    arguments: dict[str, Any],
    names: list[str],
    dtype: np.dtype[Any],
) -> Any:
    values = (
        getattr(model, method)(partition, **arguments) if len(partition) else np.empty(0, dtype)
    )
    return _labelled(values, partition.index, names)
