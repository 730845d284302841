"""Checks on the arguments that users pass to layers and networks."""

import math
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


def working_type(*dtypes: np.dtype[Any]) -> np.dtype[Any]:
    """Follow NumPy's promotion: float32 only if it holds every one of the types exactly."""
    return FLOATS[0] if np.result_type(np.float32, *dtypes) == np.float32 else FLOATS[1]
