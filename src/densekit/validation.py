"""Checks on the arguments that users pass, which every kind of model shares."""

import math
from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from densekit.errors import InputError
from densekit.spec.arrays import FLOATS, Array

Seed = int | np.random.Generator | np.random.RandomState | None
# The type that each precision stores and sums in.
PRECISIONS = {"float32": FLOATS[0], "float64": FLOATS[1], "bfloat16": FLOATS[0]}


def count(value: Any, name: str) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or value < 1:
        raise InputError(f"{name}={value!r} is not valid. Use a whole number, 1 or more.")
    return int(value)


def amount(value: Any, name: str, below: float = math.inf, *, zero: bool = True) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) < below or not (zero or value):
        low = "0 or more" if zero else "above 0"
        high = f" and below {below:g}" if below < math.inf else ""
        raise InputError(f"{name}={value!r} is not valid. Use a number {low}{high}.")
    return float(value)


def choice(value: Any, name: str, choices: Any) -> str:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name}={value!r} is not known. Use one of {', '.join(choices)}.")
    return value


def float_type(dtype: Any) -> np.dtype[Any]:
    for known in FLOATS:
        if dtype in (known.name, known.type) or (isinstance(dtype, np.dtype) and dtype == known):
            return known
    raise InputError(f"dtype={dtype!r} is not supported. Use 'float32' or 'float64'.")


def generator(random_state: Seed) -> np.random.Generator:
    try:
        return np.random.default_rng(random_state)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"random_state={random_state!r} is not valid. Use a whole number, 0 or more, or None."
        ) from error


def numbers(values: Any, name: str) -> Array:
    """Return an array of real numbers, keeping their type where it is a numeric one."""
    try:
        array = (
            np.ma.filled(values.astype(float), np.nan)
            if np.ma.is_masked(values)
            else np.asarray(values)
        )
        if array.dtype == object:
            array = array.astype(float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a rectangular array of numbers: {error}.") from error
    if array.dtype.kind not in "biuf":
        raise InputError(
            f"{name} holds {array.dtype} values. Encode them as real numbers, "
            "or use TabularClassifier or TabularRegressor, which do."
        )
    return array


def in_order(values: Any, names: Sequence[Any]) -> Any:
    """Put a frame's columns in the order of these names, if it has just those."""
    own, wanted = (list(map(str, each)) for each in (getattr(values, "columns", ()), names))
    if not own or sorted(own) != sorted(wanted):
        return values
    return np.asarray(values)[:, [own.index(name) for name in wanted]]


def check_sample_weight(weights: Any, n_rows: int, *, allow_negative: bool = False) -> Array:
    """Return one finite float64 weight for each row. A single number stands for every row."""
    array = numbers(weights, "sample_weight").astype(np.float64, copy=False)
    if array.shape not in ((), (n_rows,)):
        raise InputError(f"sample_weight has shape {array.shape}. Give one per row: {n_rows}.")
    array = array if array.ndim else np.full(n_rows, array)
    usable = np.isfinite(array) & (allow_negative | (array >= 0))
    if not usable.all():
        row, least = int(usable.argmin()), "" if allow_negative else ", 0 or more"
        raise InputError(f"sample_weight, row {row} is {array[row]}. Use a finite number{least}.")
    return array


def check_some_weight(weights: Array | None) -> None:
    if weights is not None and not weights.sum():
        raise InputError("The weights sum to zero. Give some rows a sample_weight above zero.")


def has_validation_rows(X_val: Any, y_val: Any) -> bool:
    if (X_val is None) != (y_val is None):
        raise InputError("Pass both X_val and y_val, or neither.")
    return X_val is not None


def class_weights(class_weight: Any, labels: Array, totals: Array) -> Array:
    """Return one weight for each label. `totals` holds the sum of each one's sample weights."""
    if isinstance(class_weight, str) and class_weight == "balanced":
        share = totals.sum() / max(np.count_nonzero(totals), 1)
        balanced: Array = np.divide(share, totals, out=np.zeros(len(labels)), where=totals != 0)
        return balanced
    if not isinstance(class_weight, Mapping):
        raise InputError(
            f"class_weight={class_weight!r} is not valid. Use 'balanced', or a dictionary from "
            "label to weight."
        )
    known = list(labels) if labels.dtype.kind in "mM" else labels.tolist()
    # A fold may lack a class, but a spare key beside a class with no key is a misspelling.
    if (spare := class_weight.keys() - known) and known - class_weight.keys():
        raise InputError(f"class_weight names {spare}, but the classes are {known}.")
    given = numbers([class_weight.get(label, 1) for label in known], "class_weight").astype(float)
    if not (np.isfinite(given).all() and given.min() >= 0 and given.any()):
        raise InputError(f"class_weight={class_weight} needs weights of 0 or more, not all zero.")
    return given


def working_type(*dtypes: np.dtype[Any]) -> np.dtype[Any]:
    """Follow NumPy's promotion: float32 only if it holds every one of the types exactly."""
    return FLOATS[0] if np.result_type(np.float32, *dtypes) == np.float32 else FLOATS[1]
