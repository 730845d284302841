"""The array types that every package passes around, and the unit of the times in them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Shapes = dict[str, tuple[int, ...]]
Parameters = dict[str, Array]

FLOATS: tuple[np.dtype[Any], ...] = (np.dtype(np.float32), np.dtype(np.float64))
DAY = 86_400  # Dates and durations are held in seconds.
YEAR = 365.2425 * DAY


def is_sparse(X: object) -> bool:
    """Whether X is one of SciPy's sparse matrices or arrays, without importing SciPy."""
    return hasattr(type(X), "tocsr")
