"""What the ONNX and the C export have in common: inputs, results and the layout of tables."""

from collections.abc import Mapping, Sequence, Sized
from itertools import accumulate
from typing import Any

import numpy as np

from densekit.spec.arrays import Array
from densekit.spec.features import Projected, columns_read
from densekit.spec.record import Classes, Quantities, Record

# For the position of each category in the schema, the code of each text that it recognises.
Spellings = Mapping[int, dict[str, int]]


def feature_groups(record: Record) -> list[dict[int, Any]]:
    """Return groups of features, by position, that one piece of code can compute; not text's."""
    groups: dict[object, dict[int, Any]] = {}
    for position, feature in enumerate(record.features):
        key = type(feature), getattr(feature, "formula", None), len(columns_read(feature))
        if not isinstance(feature, Projected):
            groups.setdefault(key, {})[position] = feature
    return list(groups.values())


def starts_of(parts: Sequence[Sized]) -> list[int]:
    """Return where each part starts when they are laid end to end."""
    return list(accumulate(map(len, parts[:-1]), initial=0))


def final_map(record: Record) -> tuple[Array, Array] | None:
    """Return the centre and scale that turn the members' sum into the results, if any are needed.

    One probability p becomes two results, 1 − p and p.
    """
    target = record.target
    if isinstance(target, Quantities) and (target.centre.any() or (target.scale != 1).any()):
        return target.centre, target.scale
    if isinstance(target, Classes) and len(target.labels) > record.n_outputs:
        return np.array([1.0, 0.0]), np.array([-1.0, 1.0])
    return None


def n_results(record: Record) -> int:
    return len(record.target.labels) if isinstance(record.target, Classes) else record.n_outputs


def result_dtype(record: Record) -> np.dtype[Any]:
    """A scaled target needs float64: near 1e9, float32 steps are 64 apart."""
    scaled = isinstance(record.target, Quantities) and final_map(record) is not None
    return np.dtype(np.float64) if scaled or record.schema else record.dtype


def ramp_starts(increments: Array) -> Array:
    """Return each ramp's value at the start of each of its pieces."""
    totals = np.cumsum(increments, axis=0, dtype=np.float64) - increments
    return np.asarray(totals, increments.dtype)
