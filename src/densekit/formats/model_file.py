"""The model file: safetensors, with the record as JSON in its metadata and a checksum."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from densekit.errors import InputError, ModelFileError
from densekit.formats.atomic import PathLike, replacing
from densekit.formats.names import NAMES, VERSION
from densekit.formats.serialisation import Tensors, UnknownNameError, decode, encode
from densekit.formulas.activations import CustomActivation
from densekit.formulas.expression import Formula, trace
from densekit.formulas.losses import Link
from densekit.formulas.optimizers import Adam, Sgd
from densekit.spec.architecture import Network
from densekit.spec.arrays import Array
from densekit.spec.details import (
    N_MADE_ROWS,
    ErrorProfile,
    Intervals,
    Marginal,
    OptimizerState,
    Remainder,
    TabularDetails,
    TrainerState,
)
from densekit.spec.features import Feature, Pair, Scaled
from densekit.spec.limits import MAX_CLASSES, MAX_COLUMNS, MAX_MODEL_FILE_BYTES, MAX_PARAMETERS
from densekit.spec.record import Classes, Member, Quantities, Record
from densekit.spec.schema import Column, Kind

METADATA_KEY = "densekit"
CHECKSUM_KEY = "sha256"

# What Python and NumPy raise when data has another structure than the code expects.
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)
# Predictions and explanations are computed from these. A loss curve, for one, may hold NaN.
_FINITE = Member | Network | Feature | Quantities | Intervals | ErrorProfile | Remainder | Marginal
_CHECKED = frozenset(filter(is_dataclass, NAMES)) - {Formula, Column}
_N_MOMENTS = {"adam": Adam.n_states, "sgd": Sgd.n_states}


def write_record(record: Record, path: PathLike) -> None:
    objects, tensors = encode(record)
    text = json.dumps({"version": VERSION, "objects": objects}, separators=(",", ":"))
    try:
        check_record(decode(json.loads(text)["objects"], tensors))  # A saved file always opens.
        _check_size(len(text) + sum(tensor.nbytes for tensor in tensors.values()))
        content = save({**tensors, CHECKSUM_KEY: _checksum(text, tensors)}, {METADATA_KEY: text})
    except (ValueError, SafetensorError) as error:
        raise InputError(f"The model cannot be saved to {path}: {_sentence(error)}") from error
    with replacing(path) as temporary:
        temporary.write_bytes(content)


def read_record(path: PathLike) -> Record:
    file = Path(path).expanduser()
    try:
        with refusing(path):
            if file.exists() and not file.is_file():
                raise ModelFileError(f"{path} is a folder or a device. Name a model file.")
            _check_size(file.stat().st_size)
            file.open("rb").close()  # safetensors reports every failure to open as a missing file.
            return _read(file)
    except OSError as error:
        remedy = "Check the path."
        if isinstance(error, PermissionError):  # On Windows, also for a file that is held open.
            remedy = "Close it in any other program, and check that you may read it."
        raise ModelFileError(
            f"{path} could not be read: {error.strerror or error}. {remedy}"
        ) from error


@contextmanager
def refusing(path: PathLike) -> Iterator[None]:
    """Report whatever goes wrong in building from a file's contents as that file's fault."""
    try:
        yield
    except ModelFileError:
        raise
    except (*_MALFORMED, SafetensorError) as error:
        raise ModelFileError(
            f"{path} is not a whole densekit model: {_sentence(error)} "
            "Use a file written by `densekit fit` or `densekit.save`, or copy it again."
        ) from error


def _sentence(error: Exception) -> str:
    if isinstance(error, SafetensorError) and "deserializing" in str(error):
        return "it is cut short, damaged or another kind of file."
    cause = f"{error} is missing or unknown" if isinstance(error, KeyError) else str(error)
    return cause[:300].rstrip(".") + "."


def _read(path: Path) -> Record:
    with safe_open(path, framework="numpy") as file:
        text = (file.metadata() or {}).get(METADATA_KEY)
        if text is None:
            raise ValueError("another program wrote it")
        document = json.loads(text)
        if document["version"] not in range(1, VERSION + 1):
            raise ModelFileError(
                f"{path} has format version {int(document['version'])} and this densekit reads "
                f"versions up to {VERSION}. Upgrade densekit."
            )
        tensors = {name: file.get_tensor(name) for name in file.offset_keys()}
    if not np.array_equal(tensors.pop(CHECKSUM_KEY), _checksum(text, tensors)):
        raise ValueError("its contents do not match its checksum")
    try:
        record = decode(document["objects"], tensors, document["version"])
    except UnknownNameError as error:
        raise ModelFileError(
            f"{path} is whole, but holds {error}, which this release does not know. "
            "Upgrade densekit."
        ) from error
    check_record(record)
    return record


def _checksum(text: str, tensors: Tensors) -> Array:
    digest = hashlib.sha256(text.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(json.dumps([name, tensor.dtype.str, tensor.shape]).encode())
        digest.update(tensor.reshape(-1).data)
    return np.frombuffer(digest.digest(), np.uint8)


def _check_size(n_bytes: int) -> None:
    if n_bytes > MAX_MODEL_FILE_BYTES:
        raise ValueError(f"it has {n_bytes:,} bytes and the limit is {MAX_MODEL_FILE_BYTES:,}")


def check_record(record: Record) -> None:
    """Check what the record's classes leave to those who build them."""
    n_classes = len(record.target.labels) if isinstance(record.target, Classes) else 0
    n_columns = len(record.schema.columns) if record.schema else 0
    for what, count, limit in (
        ("classes", n_classes, MAX_CLASSES),
        ("columns", n_columns, MAX_COLUMNS),
        ("inputs", record.n_inputs, MAX_PARAMETERS),
    ):
        if count > limit:
            raise ValueError(f"it has {count:,} {what} and the limit is {limit:,}")
    parts = {id(part): part for part in _parts(record)}.values()
    for part in parts:
        _check_numbers(part)
        if isinstance(part, Intervals):
            _check_intervals(part, record, n_columns)
        elif isinstance(part, TabularDetails):
            _check_marginals(record)
        elif isinstance(part, OptimizerState | TrainerState):
            n_moments = _N_MOMENTS[getattr(part, "solver", "adam")]  # Streamed fits use Adam.
            if len(part.moments) not in (0, n_moments):
                raise ValueError(
                    f"its optimiser needs {n_moments} moments, not {len(part.moments)}"
                )
    for formula, n_inputs in {
        (part.formula, 2 if isinstance(part, Pair) else 1)
        for part in parts
        if isinstance(part, Scaled | Pair | Link | CustomActivation)
    }:
        if (formula.n_inputs, len(formula.outputs)) != (n_inputs, 1):
            raise ValueError("a formula does not map one value to one")
        trace(formula, n_inputs)  # Raises if it is nested too deeply to be compiled.


def _parts(whole: Any) -> Iterator[Any]:
    """Yield the objects of a record, each after those that it holds."""
    for value in vars(whole).values():
        for part in value if isinstance(value, tuple) else (value,):
            if type(part) in _CHECKED:
                yield from _parts(part)
    yield whole


def _check_numbers(part: Any) -> None:
    """Every whole number is a count or a position, and so is never negative."""
    for field in fields(part):
        name, value = field.name, getattr(part, field.name)
        if field.type in (int, int | None) and value and value < 0:
            raise ValueError(f"{NAMES[type(part)]}.{name} is negative")
        named = value if isinstance(value, dict) else {f"{NAMES[type(part)]}.{name}": value}
        for name, numbers in named.items() if isinstance(part, _FINITE) else ():
            is_numbers = isinstance(numbers, int | float | np.ndarray)
            if is_numbers and (np.iscomplexobj(numbers) or not np.isfinite(numbers).all()):
                raise ValueError(f"{name} holds a value that is not finite")


def _check_intervals(intervals: Intervals, record: Record, n_columns: int) -> None:
    n_targets, gaps = record.n_outputs, intervals.gap_errors
    fits = [len(intervals.profiles) == n_targets]
    fits.append(intervals.stretch > 0)
    fits.append(gaps is None or gaps.shape == (n_columns, n_targets))
    by_target = intervals.linear_widths, intervals.zero_margins, intervals.upper_bounds
    fits += [each is None or each.shape == (n_targets,) for each in by_target]
    for profile in intervals.profiles:
        fits.append(profile.predictions.shape == profile.errors.shape)
        fits += [values.ndim == 1 and len(values) > 0 for values in vars(profile).values()]
    n_inputs = record.n_inputs
    if remainder := intervals.remainder:
        n_inputs -= remainder.trend.n_features
        fits.append(bool(intervals.networks) and _remainder_fits(remainder, record))
    for network in intervals.networks:
        ends = network.architecture.n_inputs, network.architecture.n_outputs
        fits.append(ends == (n_inputs + n_targets, 3 * n_targets))
    if intervals.networks:
        scaling = intervals.centres, intervals.spreads
        fits += [each is not None and each.shape == (n_targets,) for each in scaling]
        fits.append(intervals.spreads is not None and bool(intervals.spreads.all()))
    if not all(fits):
        raise ValueError("its intervals do not fit its columns and targets")


def _check_marginals(record: Record) -> None:
    columns, details = record.schema.columns if record.schema else (), record.tabular
    fits = [marginal.column in range(record.n_inputs) for marginal in details.projected_marginals]
    for marginal in (*details.marginals, *details.projected_marginals):
        values = marginal.values
        is_numbers = values.ndim == 1 and len(values) > 0 and values.dtype.kind in "if"
        fits.append(is_numbers and 0 <= marginal.missing <= 1)
        ranks = marginal.ranks
        fits.append(ranks is None or np.array_equal(np.sort(ranks), range(N_MADE_ROWS)))
    if (mean := details.mean_outputs) is not None:
        fits.append(mean.shape == (record.n_outputs,) and bool(np.isfinite(mean).all()))
    for marginal in details.marginals if all(fits) else ():
        column = columns[marginal.column] if marginal.column in range(len(columns)) else None
        if column and column.kind in (Kind.CATEGORY, Kind.TEXT):
            fits.append(0 <= marginal.values.min() <= marginal.values.max() < column.n_codes)
        else:
            fits.append(column is not None and column.kind in (Kind.NUMBER, Kind.DATE))
    if not all(fits):
        raise ValueError("its marginals do not fit its columns")


def _remainder_fits(remainder: Remainder, record: Record) -> bool:
    trend, n_targets = remainder.trend, record.n_outputs
    features = [
        each for own in trend.terms + trend.spreads for term in own for each in term.factors
    ]
    return (
        remainder.centre.shape == remainder.scale.shape == (n_targets,)
        and bool(remainder.scale.all())
        and len(trend.terms) == len(trend.spreads) == n_targets
        and all(trend.terms + trend.spreads)
        and all(record.feature_fits(f, f.column) for f in features)
    )
