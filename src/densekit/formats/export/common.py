"""What the ONNX and the C export have in common: inputs, results and the layout of tables."""

from collections.abc import Mapping, Sequence, Sized
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from densekit.formats.export.int8 import IntegerNetwork
from densekit.spec.arrays import Array
from densekit.spec.features import Projected, columns_read
from densekit.spec.record import Classes, Quantities, Record

# For the position of each category in the schema, the code of each text that it recognises.
Spellings = Mapping[int, dict[str, int]]


class Loss(NamedTuple):
    """How far a conversion's results are from the model's, on some rows."""

    labels: float | None  # The share of the rows whose label changes, if there are labels.
    change: float  # The root mean square change over the spread, of the output that suffers most.
    largest: float  # The largest change, in the outputs' own units.


class Conversion(NamedTuple):
    """What is exported in place of a model. It takes and returns float32."""

    record: Record
    integers: IntegerNetwork | None  # If set, this stands for the record's one network.
    loss: Loss
    summary: str  # The loss in words.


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


def gives_probabilities(record: Record) -> bool:
    member = record.members[0]
    is_logistic = member.network.architecture.layers[-1].activation.name == "logistic"
    return isinstance(record.target, Classes) or member.link.normalised or is_logistic


def result_dtype(record: Record, conversion: Conversion | None) -> np.dtype[Any]:
    """The type of the results, and of a table's numbers.

    Unless it is converted, a scaled target needs float64: near 1e9, float32 steps are 64 apart.
    """
    if conversion:
        return np.dtype(np.float32)
    scaled = isinstance(record.target, Quantities) and final_map(record) is not None
    return np.dtype(np.float64) if scaled or record.schema else record.dtype


def ramp_starts(increments: Array) -> Array:
    """Return each ramp's value at the start of each of its pieces."""
    totals = np.cumsum(increments, axis=0, dtype=np.float64) - increments
    return np.asarray(totals, increments.dtype)
