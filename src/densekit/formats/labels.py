"""Class labels that JSON has no type for, as a kind and plain parts, and back."""

import datetime as dt
from decimal import Decimal
from importlib import import_module
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from densekit.errors import UnavailableError


def label_parts(label: Any) -> tuple[Any, ...] | None:
    """The arguments of `label_from`; None if a model file cannot hold this type."""
    if type(label).__module__.startswith("pandas"):
        kind = type(label).__name__
        if kind == "Interval":
            return kind, label.left, label.right, label.closed
        if kind == "Period":
            return kind, label.ordinal, label.freqstr
        if kind == "Timestamp":
            return kind, label.isoformat(), _zone_name(label)
        if kind == "Timedelta":
            return kind, label.isoformat()
    if isinstance(label, dt.datetime):
        return "datetime", label.isoformat(), _zone_name(label)
    if isinstance(label, dt.date | dt.time):
        return "date" if isinstance(label, dt.date) else "time", label.isoformat()
    if isinstance(label, dt.timedelta):
        return "timedelta", label.days, label.seconds, label.microseconds
    if isinstance(label, Decimal | UUID):
        return "Decimal" if isinstance(label, Decimal) else "UUID", str(label)
    return ("bytes", label.hex()) if isinstance(label, bytes) else None


def _zone_name(moment: dt.datetime) -> str:
    return getattr(moment.tzinfo, "key", None) or ""


def label_from(kind: str, *parts: Any) -> Any:
    if kind in ("datetime", "Timestamp"):
        text, zone = parts
        moment = (
            dt.datetime.fromisoformat(text) if kind == "datetime" else _pandas().Timestamp(text)
        )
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
