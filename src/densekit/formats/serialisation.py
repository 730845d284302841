"""A record as JSON and tensors, and back.

The JSON is a list of objects, [name, fields], that ends with the record. Equal objects are
listed once. A value is a JSON scalar, a JSON array for a tuple, or {tag: content}.
"""

import dataclasses
import datetime as dt
import json
import math
from collections import Counter
from collections.abc import Callable, Mapping
from decimal import Decimal
from enum import Enum, EnumType
from functools import cache
from importlib import import_module
from operator import call
from types import UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np

from densekit.errors import InputError, UnavailableError
from densekit.formats.migration import migrated
from densekit.formats.names import CLASSES, NAMES, VERSION
from densekit.formulas.activations import Activation, CustomActivation
from densekit.formulas.expression import Formula, trace
from densekit.spec.arrays import Array
from densekit.spec.record import Record

Objects = list[tuple[str, dict[str, Any]]]
Tensors = dict[str, Array]

# The features' many small vectors share one tensor for each type, since safetensors allows a header
# of 100 MB. That of float64 has this name, and the others add their type to it.
POOL = "features"
_LEAST_SPARSE_VALUES = 256

MAX_FORMULA_INPUTS = 100_000
# Strings are padded and sparse vectors are filled in, so a short file could ask for any amount.
MAX_EXPANDED_BYTES = 2**30


class UnknownNameError(ValueError):
    """A class or field that the table of names lacks, as a later release may write."""


@cache
def _field_types(cls: Any) -> dict[str, Any]:
    hints = get_type_hints(cls)
    if dataclasses.is_dataclass(cls):
        return {field.name: hints[field.name] for field in dataclasses.fields(cls) if field.init}
    return hints


def encode(record: Record) -> tuple[Objects, Tensors]:
    encoder = _Encoder()
    encoder.value(record, "")
    for name, vectors in encoder.pools.items():
        encoder.tensors[name] = np.concatenate(vectors)
    return list(map(json.loads, encoder.by_text)), encoder.tensors


class _Encoder:
    def __init__(self) -> None:
        self.tensors: Tensors = {}
        self.pools: dict[str, list[Array]] = {}
        self.pooled: Counter[str] = Counter()
        self.by_text: dict[str, int] = {}  # Each object as JSON, and its position.
        self.by_identity: dict[int, tuple[int, object]] = {}  # Kept alive, so that ids stay unique.

    def value(self, value: Any, place: str) -> Any:
        """`place` is the path to the value, which names its tensor."""
        if type(value) in NAMES:
            return {"object": self._object(value, place)}
        if isinstance(value, Activation):
            return self.value(CustomActivation(trace(value.value)), place)
        if isinstance(value, np.ndarray):
            return self._array(value, place)
        if isinstance(value, np.bool_ | np.integer | np.floating):
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": str(value)}
        if value is None or isinstance(value, int | float | str):
            return value
        if isinstance(value, tuple | list):
            items = [self.value(item, f"{place}{i}.") for i, item in enumerate(value)]
            return items if isinstance(value, tuple) else {"list": items}
        if isinstance(value, Mapping):
            pairs = [
                [self.value(k, place), self.value(v, f"{place}{k}.")] for k, v in value.items()
            ]
            return {"dict": pairs}
        if (parts := _label_parts(value)) is not None:
            return {"label": self.value(parts, place)}
        raise InputError(
            f"The model's {place[:-1]} is a {type(value).__name__}, which a model file cannot "
            "hold. Use numbers, booleans, strings or dates."
        )

    def _object(self, value: Any, place: str) -> int:
        if id(value) not in self.by_identity:
            cls: Any = type(value)
            names = ["name"] if isinstance(value, Enum) else _field_types(cls)
            fields = {name: self.value(getattr(value, name), f"{place}{name}.") for name in names}
            position = self.by_text.setdefault(json.dumps([NAMES[cls], fields]), len(self.by_text))
            self.by_identity[id(value)] = (position, value)
        return self.by_identity[id(value)][0]

    def _array(self, array: Array, place: str) -> Any:
        dtype = array.dtype
        if dtype.kind in "Mm":
            return {"times": [dtype.str, self._array(array.astype(np.int64), place)]}
        if dtype.kind not in "biuf" or dtype.itemsize > 8:
            items = self.value(tuple(array.ravel().tolist()), place)
            return {"array": ["T" if dtype.kind == "T" else dtype.str, array.shape, items]}
        if place.startswith(POOL) and array.ndim == 1 and dtype in (np.float32, np.float64):
            return self._vector(array)
        name = ascii(place[:-1])[1:-1]
        if name in self.tensors:
            name += f"#{len(self.tensors)}"
        self.tensors[name] = np.asarray(array, dtype.newbyteorder("<"), order="C")
        return {"tensor": name}

    def _vector(self, vector: Array) -> Any:
        """Most cells of a cross had no rows and share one value, so only the others are kept."""
        if len(vector) >= _LEAST_SPARSE_VALUES:
            values, counts = np.unique(vector, return_counts=True)
            if counts.max() > len(vector) / 4:
                kept = vector != (common := values[counts.argmax()])
                parts = self._part(np.packbits(kept)), self._part(vector[kept])
                return {"sparse": [len(vector), self.value(common, ""), *parts]}
        return self._part(vector)

    def _part(self, vector: Array) -> Any:
        """float64 values are stored as float32 if that changes none of them."""
        stored = vector
        if vector.dtype == np.float64:
            with np.errstate(over="ignore"):
                narrow = vector.astype(np.float32)
            stored = narrow if np.array_equal(narrow, vector) else vector
        name = POOL if stored.dtype == np.float64 else f"{POOL}.{stored.dtype}"
        self.pools.setdefault(name, []).append(stored)
        self.pooled[name] += len(stored)
        part = {"part": [self.pooled[name] - len(stored), self.pooled[name], name]}
        return part if stored is vector else {"widened": part}


def decode(objects: Objects, tensors: Tensors, version: int = VERSION) -> Record:
    """Build the record, checking each field's type first. Anything malformed raises."""
    decoder = _Decoder(tensors)
    for name, fields in objects:
        if name not in CLASSES:
            raise UnknownNameError(repr(name))
        values = {key: decoder.value(value) for key, value in fields.items()}
        decoder.built.append(_built(CLASSES[name], migrated(version, name, values)))
    record = decoder.built[-1]
    if not isinstance(record, Record):
        raise ValueError("it holds no record")
    return record


def _built(cls: Any, fields: dict[str, Any]) -> object:
    if isinstance(cls, EnumType):
        if fields["name"] not in cls.__members__:
            raise UnknownNameError(f"{NAMES[cls]}.{fields['name']}")
        return cls[fields["name"]]
    for name, value in fields.items():
        if name not in _field_types(cls):
            raise UnknownNameError(f"{NAMES[cls]}.{name}")
        if not _test_for(_field_types(cls)[name])(value):
            raise ValueError(f"{NAMES[cls]}.{name} has the wrong type")
    if cls is Formula and fields["n_inputs"] > MAX_FORMULA_INPUTS:
        raise ValueError("a formula has too many inputs")
    return cls(**fields)


class _Decoder:
    def __init__(self, tensors: Tensors) -> None:
        self.tensors = tensors
        self.built: list[object] = []
        self.expanded_bytes = 0

    def value(self, value: Any) -> Any:
        if isinstance(value, list):
            return tuple(map(self.value, value))
        if not isinstance(value, dict):
            return value
        [(tag, content)] = value.items()
        match tag, self.value(content):
            case "object", position:
                return self.built[position]
            case "tensor", name:
                return self.tensors[name]
            case "part", (start, stop, *pool):
                return self.tensors[pool[0] if pool else POOL][start:stop]
            case "widened", vector:
                self._reserve(2 * vector.nbytes)
                return vector.astype(np.float64)
            case "sparse", (length, common, bits, others):
                self._reserve(length * others.itemsize)
                vector = np.full(length, common, others.dtype)
                vector[np.unpackbits(bits, count=length).view(bool)] = others
                return vector
            case "float" | "list" | "dict", items:
                return {"float": float, "list": list, "dict": dict}[tag](items)
            case "label", parts:
                return _label_from(*parts)
            case "times", (dtype, counts) if np.dtype(dtype).kind in "Mm":
                return np.asarray(counts, np.int64).view(dtype)
            case "array", (dtype, shape, items) if np.dtype(dtype).kind in "UOT":
                self._reserve(np.dtype(dtype).itemsize * len(items))
                if np.dtype(dtype).kind != "O" and not all(isinstance(i, str) for i in items):
                    raise ValueError("an array of strings holds something else")
                return np.fromiter(items, object).astype(dtype).reshape(shape)
        raise ValueError(f"it has an unknown kind of {tag!r} value")

    def _reserve(self, n_bytes: int) -> None:
        self.expanded_bytes += n_bytes
        if n_bytes < 0 or self.expanded_bytes > MAX_EXPANDED_BYTES:
            raise ValueError("its arrays are too large")


@cache
def _test_for(hint: Any) -> Callable[[Any], bool]:
    """Return a function that tells whether a value has this type."""
    origin, arguments = get_origin(hint), get_args(hint)
    if hint is Any:
        return lambda value: True
    if hint == Array:
        return lambda value: isinstance(value, np.ndarray)
    if hint in (int, float):
        return lambda value: type(value) in (int, hint)
    if origin is None:
        return lambda value: isinstance(value, hint)
    tests = [_test_for(argument) for argument in arguments if argument is not ...]
    if origin in (Union, UnionType):
        return lambda value: any(test(value) for test in tests)
    if origin in (Mapping, dict):
        is_pair = _test_for(tuple[arguments])  # type: ignore[valid-type]
        return lambda value: isinstance(value, dict) and all(map(is_pair, value.items()))
    if origin is tuple and ... not in arguments:
        return lambda value: (
            isinstance(value, tuple) and len(value) == len(tests) and all(map(call, tests, value))
        )
    return lambda value: isinstance(value, origin) and all(map(tests[0], value))


def _label_parts(label: Any) -> tuple[Any, ...] | None:
    """Return a class label that JSON has no type for as a kind and plain parts, or else None."""
    kind = type(label).__name__ if type(label).__module__.startswith("pandas") else ""
    if kind == "Interval":
        return kind, label.left, label.right, label.closed
    if kind == "Period":
        return kind, label.ordinal, label.freqstr
    if kind == "Timedelta":
        return kind, label.isoformat()
    if isinstance(label, dt.datetime):  # A pandas Timestamp is one too.
        return kind or "datetime", label.isoformat(), getattr(label.tzinfo, "key", None) or ""
    if isinstance(label, dt.date | dt.time):
        return "date" if isinstance(label, dt.date) else "time", label.isoformat()
    if isinstance(label, dt.timedelta):
        return "timedelta", label.days, label.seconds, label.microseconds
    if isinstance(label, Decimal | UUID):
        return "Decimal" if isinstance(label, Decimal) else "UUID", str(label)
    return ("bytes", label.hex()) if isinstance(label, bytes) else None


def _label_from(kind: str, *parts: Any) -> Any:
    if kind in ("datetime", "Timestamp"):
        text, zone = parts
        parse = dt.datetime.fromisoformat if kind == "datetime" else _pandas().Timestamp
        moment = parse(text)
        return moment.astimezone(ZoneInfo(zone)) if zone else moment
    if kind == "Period":
        ordinal, frequency = parts
        return _pandas().Period(ordinal=ordinal, freq=frequency)
    if kind in ("Interval", "Timedelta"):
        return getattr(_pandas(), kind)(*parts)
    builders: dict[str, Any] = {
        "date": dt.date.fromisoformat,
        "time": dt.time.fromisoformat,
        "timedelta": dt.timedelta,
        "Decimal": Decimal,
        "UUID": UUID,
        "bytes": bytes.fromhex,
    }
    return builders[kind](*parts)


def _pandas() -> Any:
    try:
        return import_module("pandas")
    except ImportError as error:
        raise UnavailableError("This model's labels are pandas objects. Install pandas.") from error
