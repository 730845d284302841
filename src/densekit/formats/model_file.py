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
from densekit.spec.architecture import Network
from densekit.spec.arrays import Array
from densekit.spec.details import ErrorProfile, Intervals, Marginal, Remainder
from densekit.spec.features import Feature, Pair, Scaled
from densekit.spec.limits import MAX_CLASSES, MAX_COLUMNS, MAX_MODEL_FILE_BYTES, MAX_PARAMETERS
from densekit.spec.record import Classes, Member, Quantities, Record
from densekit.spec.schema import Column

METADATA_KEY = "densekit"
CHECKSUM_KEY = "sha256"

# What Python and NumPy raise when data has another structure than the code expects.
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)
# Predictions and explanations are computed from these. A loss curve, for one, may hold NaN.
_FINITE = Member | Network | Feature | Quantities | Intervals | ErrorProfile | Remainder | Marginal
_CHECKED = frozenset(filter(is_dataclass, NAMES)) - {Formula, Column}


def write_record(record: Record, path: PathLike) -> None:
    objects, tensors = encode(record)
    text = json.dumps({"version": VERSION, "objects": objects}, separators=(",", ":"))
    try:
        check_record(decode(json.loads(text)["objects"], tensors))  # A saved file always opens.
        size = len(text) + sum(tensor.nbytes for tensor in tensors.values())
        _check_limit(size, "bytes", MAX_MODEL_FILE_BYTES)
        content = save({**tensors, CHECKSUM_KEY: _checksum(text, tensors)}, {METADATA_KEY: text})
    except (ValueError, SafetensorError) as error:
        raise InputError(f"The model cannot be saved to {path}: {_sentence(error)}") from error
    with replacing(path) as temporary:
        temporary.write_bytes(content)


def read_record(path: PathLike) -> Record:
    with refusing(path):
        if (found := Path(path).expanduser()).exists() and not found.is_file():
            raise ModelFileError(f"{path} is a folder or a device. Name a model file.")
        _check_limit(found.stat().st_size, "bytes", MAX_MODEL_FILE_BYTES)
        found.open("rb").close()  # safetensors reports every failure to open as a missing file.
        with safe_open(found, framework="numpy") as file:
            text = (file.metadata() or {}).get(METADATA_KEY)
            if text is None:
                raise ValueError("another program wrote it")
            document = json.loads(text)
            if document["version"] not in range(1, VERSION + 1):
                raise ModelFileError(
                    f"{path} has format version {int(document['version'])} and this densekit "
                    f"reads versions up to {VERSION}. Upgrade densekit."
                )
            tensors = {name: file.get_tensor(name) for name in file.offset_keys()}
        if not np.array_equal(tensors.pop(CHECKSUM_KEY), _checksum(text, tensors)):
            raise ValueError("its contents do not match its checksum")
        record = decode(document["objects"], tensors, document["version"])
        check_record(record)
        return record


@contextmanager
def refusing(path: PathLike) -> Iterator[None]:
    """Report whatever goes wrong in reading a file or building from it as that file's fault."""
    try:
        yield
    except ModelFileError:
        raise
    except OSError as error:
        cause, remedy = error.strerror or error, "Check the path."
        if isinstance(error, PermissionError):  # On Windows, also for a file that is held open.
            remedy = "Close it in any other program, and check that you may read it."
        raise ModelFileError(f"{path} could not be read: {cause}. {remedy}") from error
    except UnknownNameError as error:
        raise ModelFileError(
            f"{path} is whole, but holds {error}, which this release does not know. "
            "Upgrade densekit."
        ) from error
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


def _checksum(text: str, tensors: Tensors) -> Array:
    digest = hashlib.sha256(text.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(json.dumps([name, tensor.dtype.str, tensor.shape]).encode())
        digest.update(tensor.reshape(-1).data)
    return np.frombuffer(digest.digest(), np.uint8)


def _check_limit(count: int, what: str, limit: int) -> None:
    if count > limit:
        raise ValueError(f"it has {count:,} {what} and the limit is {limit:,}")


def check_record(record: Record) -> None:
    """Check what the record's classes leave to those who build them.

    A part that has a `check` method is given the record, once the parts that it holds have passed.
    """
    if isinstance(record.target, Classes):
        _check_limit(len(record.target.labels), "classes", MAX_CLASSES)
    _check_limit(len(record.columns), "columns", MAX_COLUMNS)
    _check_limit(record.n_inputs, "inputs", MAX_PARAMETERS)
    parts = {id(part): part for part in _parts(record)}.values()
    for part in parts:
        _check_numbers(part)
        if hasattr(part, "check"):
            part.check(record)
    holders = (p for p in parts if isinstance(p, Scaled | Pair | Link | CustomActivation))
    for formula, n_inputs in {(p.formula, 2 if isinstance(p, Pair) else 1) for p in holders}:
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
