"""Converting a model to float32 or int8 for export, and measuring what that loses."""

from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from densekit.engine.samples import require_finite
from densekit.errors import InputError
from densekit.formats.export.common import Conversion, Loss, gives_probabilities
from densekit.formats.export.int8 import IntegerNetwork, quantised
from densekit.formulas.arrays import compute
from densekit.formulas.losses import LOG_SOFTMAX_LINK
from densekit.messages import counted, warn
from densekit.prediction.calibration import calibration_rows, doubts_about
from densekit.prediction.predictor import Predictor, decide
from densekit.spec.architecture import Network
from densekit.spec.arrays import FLOATS, Array
from densekit.spec.details import NetworkDetails, Scaling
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


def converted(record: Record, dtype: Any, calibration: Any, scaling: Scaling | None) -> Conversion:
    """Return the conversion with its measured loss, or refuse it if that is too large."""
    name = dtype.name if isinstance(dtype, np.dtype) else getattr(dtype, "__name__", dtype)
    if (dtype := choice(name, "dtype", ("float32", "int8"))) == "int8":
        _check_plain(record)
    if isinstance(record.details, NetworkDetails):
        scaling = record.details.input_scaling
    chunks, origin = calibration_rows(record, dtype, calibration, scaling)
    predictor, integers, doubts = Predictor(record), None, []
    with np.errstate(all="ignore"):  # Tiny weights underflow, and an overflow shows in the loss.
        expected = _results(predictor, np.concatenate(list(map(predictor.outputs, chunks))))
        if dtype == "int8":
            narrow = record
            integers, found = _int8(predictor, chunks[0], expected)
            doubts = doubts_about(record, chunks[0], scaling, integers.inputs)
            if not np.ptp(_decisions(record, expected), axis=0).any():
                doubts.append("The model gives every row the same answer. Add rows of other kinds.")
        else:
            narrow = _float32(record)
            rounded = (_rounded_rows(record, chunk) for chunk in chunks)
            outputs = map(Predictor(narrow).outputs, rounded)
            found = _results(predictor, np.concatenate(list(outputs)))
        loss = _loss(record, expected, _rounded(found))
    summary = f"On {counted(len(expected), 'row')} {origin}, {dtype} {_described(loss)}."
    if doubts:
        warn(" ".join(["The calibration rows may not suit int8.", *doubts]))
        summary += " The export warned about these rows, so others may lose much more."
    if (loss.labels or 0) > _MOST_LABELS or not loss.change <= _MOST_CHANGE:
        wider = "Use dtype float32" if integers else "Leave dtype out"
        raise InputError(
            f"{summary} The limits are {_MOST_LABELS:.0%} of the labels and {_MOST_CHANGE:.0%} of "
            "the spread, so nothing was written. The usual causes are large weights that cancel, "
            f"unscaled columns, and values that vary little beside their size. {wider}, or fit "
            "again on standardised columns with a weight penalty."
        )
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
    record, least, best = predictor.record, np.inf, None
    [member] = record.members
    if not np.ptp(X.astype(_FLOAT32), axis=0).any():
        raise InputError("The calibration rows are all the same. Give rows that span the inputs.")
    for fence, refits in product(_FENCES, (False, True)):
        integers = quantised(member.network, X, gives_probabilities(record), fence, refits)
        [linked] = compute(member.link.formula, member.link.argument(integers(X)))
        found = _results(predictor, member.weight * linked)
        change = _loss(record, expected, found).change
        if best is None or change < least / _LEAST_GAIN:
            least, best = change, (integers, found)
        if least < _SMALL_CHANGE:
            break
    assert best
    return best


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
    """Return each row's probabilities if the model gives any, and otherwise its predictions."""
    if isinstance(predictor.record.target, Classes):
        return predictor.probabilities_from(outputs)
    results = predictor.predictions_from(outputs).reshape(len(outputs), -1).astype(float)
    return np.exp(results) if predictor.record.members[0].link == LOG_SOFTMAX_LINK else results


def _decisions(record: Record, results: Array) -> Array:
    """Return each row's labels as numbers, or its results if it has no labels."""
    target = record.target
    if isinstance(target, Classes) and not target.multilabel:
        return decide(target, results)[:, None]
    if isinstance(target, Classes):
        return np.asarray(results > target.label_thresholds, int)
    if record.members[0].link.normalised:
        return np.asarray(results.argmax(axis=1, keepdims=True))
    return (results > 0.5).astype(int) if gives_probabilities(record) else results


def _loss(record: Record, expected: Array, found: Array) -> Loss:
    """Compare the results. The spread is their standard deviation, or a constant's size."""
    changes, labels = abs(found - expected), None
    squares, variances = (changes**2).mean(axis=0), expected.var(axis=0)
    if gives_probabilities(record):
        differs = _decisions(record, found) != _decisions(record, expected)
        labels = float(differs.any(axis=1).mean())
        # All labels count together, since one that is never likely has no spread of its own.
        shares = squares.mean() / max(variances.mean(), _LEAST_PROBABILITY_SPREAD**2)
    else:
        sizes = np.where(expected[0], expected[0] ** 2, 1)
        shares = squares / np.where(np.ptp(expected, axis=0), variances, sizes)
    return Loss(labels, float(np.sqrt(shares.max())), float(changes.max()))


def _described(loss: Loss) -> str:
    what = "the outputs"
    if loss.labels is not None:
        what = f"{100 * loss.labels:.3g}% of the labels, and the probabilities"
    return (
        f"changes {what} by {100 * loss.change:.3g}% of their spread (root mean square). "
        f"The largest change is {loss.largest:.3g}"
    )
