"""Converting a model to float32 or int8 for export, and measuring what that loses."""

from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from densekit.engine.samples import require_finite
from densekit.errors import InputError
from densekit.formats.export.common import Conversion, Loss, gives_probabilities
from densekit.formats.export.int8 import Grid, IntegerNetwork, quantised, usual_range
from densekit.formulas.arrays import compute
from densekit.messages import counted, warn
from densekit.prediction.calibration import calibration_rows
from densekit.prediction.predictor import Predictor, decide
from densekit.spec.architecture import Network
from densekit.spec.arrays import FLOATS, Array
from densekit.spec.details import Scaling
from densekit.spec.features import Curve, Feature, Pair, Scaled
from densekit.spec.record import Classes, Record
from densekit.validation import choice

_MOST_LABELS, _MOST_CHANGE = 0.05, 0.1  # Shares of the labels, and of the outputs' spread.
# A far value may be a glitch or the event that matters, so each of these is tried. See `quantised`.
_FENCES = (None, 4, 1)
# Clipping and refitting are worse for rows unlike the given ones. So they are tried only if the
# change is not small, and kept only if they divide it by this much.
_SMALL_CHANGE, _LEAST_GAIN = 0.02, 1.25
_LEAST_PROBABILITY_SPREAD = 0.01  # Changes far below this matter to no one.
_FLOAT32 = FLOATS[0]


@np.errstate(all="ignore")  # Tiny weights underflow, and whatever overflows shows in the loss.
def converted(record: Record, dtype: Any, calibration: Any, scaling: Scaling | None) -> Conversion:
    """Return the conversion with its measured loss, or refuse it if that is too large."""
    name = dtype.name if isinstance(dtype, np.dtype) else getattr(dtype, "__name__", dtype)
    if (dtype := choice(name, "dtype", ("float32", "int8"))) == "int8":
        _check_plain(record)
    chunks, origin = calibration_rows(record, dtype, calibration, scaling)
    predictor = Predictor(record)
    expected = _results(predictor, np.concatenate(list(map(predictor.outputs, chunks))))
    if dtype == "int8":
        narrow = record
        integers, found = _int8(predictor, chunks[0], expected)
    else:
        narrow, integers = _float32(record), None
        rounded = (_rounded_rows(record, chunk) for chunk in chunks)
        found = _results(predictor, np.concatenate(list(map(Predictor(narrow).outputs, rounded))))
    loss = _loss(record, expected, _rounded(found))
    summary = f"On {counted(len(expected), 'row')} {origin}, {dtype} {_described(record, loss)}."
    if (loss.labels or 0) > _MOST_LABELS or loss.change > _MOST_CHANGE:
        wider = "Use dtype float32" if integers else "Leave dtype out"
        raise InputError(
            f"{summary} The limits are {_MOST_LABELS:.0%} of the labels and {_MOST_CHANGE:.0%} of "
            "the spread, so nothing was written. The usual causes are large weights that cancel, "
            f"unscaled columns, and values that vary little beside their size. {wider}, or fit "
            "again on standardised columns with a weight penalty."
        )
    if integers:
        _warn_of_clipping(integers.inputs, chunks[0])
    return Conversion(narrow, integers, loss, summary)


def _check_plain(record: Record) -> None:
    architecture = record.members[0].network.architecture
    is_blended = any(layer.blended for layer in architecture.layers)
    if record.schema or record.members[1:] or architecture.front or is_blended:
        raise InputError(
            f"int8 is for plain networks, drop-ins and pipelines, and not for this {record.kind}. "
            "Use dtype float32, or fit an MLPClassifier or MLPRegressor."
        )


def _int8(predictor: Predictor, X: Array, expected: Array) -> tuple[IntegerNetwork, Array]:
    """Return an integer network with its results. The plainest is kept unless another is better."""
    record, least = predictor.record, np.inf
    [member] = record.members
    if not np.ptp(X.astype(_FLOAT32), axis=0).any():
        raise InputError("The calibration rows are all the same. Give rows that span the inputs.")
    for fence, refits in product(_FENCES, (False, True)):
        integers = quantised(member.network, X, gives_probabilities(record), fence, refits)
        [linked] = compute(member.link.formula, member.link.argument(integers(X)))
        found = _results(predictor, member.weight * linked)
        if (change := _loss(record, expected, found).change) < least / _LEAST_GAIN:
            least, best = change, (integers, found)
        if least < _SMALL_CHANGE:
            break
    return best


def _warn_of_clipping(grid: Grid, X: Array) -> None:
    is_clipped = abs(grid.values(grid.codes(X)) - X.astype(_FLOAT32)) > 2 * grid.scales
    if n_rows := int(is_clipped.any(axis=1).sum()):
        columns = ", ".join(map(str, np.flatnonzero(is_clipped.any(axis=0))))
        warn(
            f"int8 clips the outliers in {counted(n_rows, 'calibration row')}, to keep the detail "
            f"of the others. They are in these columns, counted from 0: {columns}. If such values "
            "matter, take their logarithm before fitting, or use dtype float32."
        )


def _float32(record: Record) -> Record:
    members = []
    for member in record.members:
        network = member.network
        for name, values in network.parameters.items():
            require_finite(values, name, _FLOAT32)
        narrow = Network.of(network.architecture, network.parameters, _FLOAT32)
        members.append(replace(member, network=narrow))
    features = tuple(map(_rounded_feature, record.features))
    return replace(record, members=tuple(members), features=features)


def _rounded_feature(feature: Feature) -> Feature:
    """Round the numbers that are subtracted from a column, which alone can cost many digits."""
    if isinstance(feature, Scaled):
        return replace(feature, centre=float(_rounded(feature.centre)))
    if isinstance(feature, Curve | Pair):
        knots, first = np.unique(_rounded(feature.knots), return_index=True)
        return replace(feature, knots=knots, values=feature.values[first])
    return feature


def _rounded_rows(record: Record, rows: Any) -> Any:
    if not record.schema:
        return rows  # The network rounds them.
    pairs = zip(record.columns, rows.values, strict=True)
    return replace(rows, values=[_rounded(x) if own.is_measure else x for own, x in pairs])


def _rounded(values: Any) -> Array:
    """Return the nearest finite float32 values, as float64."""
    largest = np.finfo(_FLOAT32).max
    return np.asarray(np.clip(values, -largest, largest, dtype=float).astype(_FLOAT32), float)


def _results(predictor: Predictor, outputs: Array) -> Array:
    """Return what an export writes to y, for each row."""
    if isinstance(predictor.record.target, Classes):
        return predictor.probabilities_from(outputs)
    return predictor.predictions_from(outputs).reshape(len(outputs), -1).astype(float)


def _loss(record: Record, expected: Array, found: Array) -> Loss:
    """Outliers neither inflate the spread, nor count as more than one spread of change."""
    changes, target, labels = abs(found - expected), record.target, None
    if gives_probabilities(record):
        if isinstance(target, Classes) and target.multilabel:
            differs = ((found > 0.5) != (expected > 0.5)).any(axis=1)
        else:
            target = target if isinstance(target, Classes) else Classes(np.arange(found.shape[1]))
            differs = decide(target, found) != decide(target, expected)
        labels = float(differs.mean())
        # All labels count together, since one that is never likely has no spread of its own.
        variance = max(expected.var(axis=0).mean(), _LEAST_PROBABILITY_SPREAD**2)
        squares = (changes**2).mean(axis=1) / variance
    else:
        squares = (changes / list(map(_spread, expected.T))) ** 2
    change = np.sqrt(np.fmin(squares, 1).mean(axis=0)).max()
    return Loss(labels, float(change), float(changes.max()))


def _spread(values: Array) -> float:
    """Return the winsorised standard deviation, or failing that the plain one, or the size."""
    for some in (values.clip(*usual_range(values)), values):
        if np.ptp(some):
            return float(some.std())
    return float(abs(values[0]) or 1)


def _described(record: Record, loss: Loss) -> str:
    what = "the outputs"
    if loss.labels is not None:
        what = f"{100 * loss.labels:.3g}% of the labels, and the probabilities"
    return (
        f"changes {what} by {100 * loss.change:.3g}% of their spread (root mean square). "
        f"The largest change is {loss.largest:.3g}"
    )
