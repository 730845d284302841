"""Time zones: how text names them, which one a column is in, and local times as UTC."""

import datetime as dt
import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from zoneinfo import ZoneInfo

EPOCH = dt.datetime(1970, 1, 1)

_HOURS_EAST = {
    0: "Z UTC UT GMT WET",
    1: "CET MEZ BST WEST WAT",
    2: "CEST MESZ EET SAST CAT",
    3: "EEST MSK EAT",
    5: "PKT",
    5.5: "IST",
    7: "ICT WIB",
    8: "HKT SGT AWST PHT",
    9: "JST KST",
    9.5: "ACST",
    10: "AEST",
    10.5: "ACDT",
    11: "AEDT",
    12: "NZST",
    13: "NZDT",
    -2.5: "NDT",
    -3: "ADT BRT ART",
    -3.5: "NST",
    -4: "EDT AST",
    -5: "EST CDT",
    -6: "CST MDT",
    -7: "MST PDT",
    -8: "PST AKDT",
    -9: "AKST",
    -10: "HST",
}
_ABBREVIATIONS = {
    name: dt.timezone(dt.timedelta(hours=hours))
    for hours, names in _HOURS_EAST.items()
    for name in names.split()
}
_REGIONS = {
    "ET": "America/New_York",
    "CT": "America/Chicago",
    "MT": "America/Denver",
    "PT": "America/Los_Angeles",
}
# One zone for each common rule of summer time, and for each offset that is not whole hours.
_USUAL_ZONES = (
    *_REGIONS.values(),
    *("America/Anchorage", "America/Halifax", "America/St_Johns", "America/Santiago"),
    *("Europe/London", "Europe/Paris", "Europe/Athens", "Asia/Jerusalem", "Africa/Cairo"),
    *("Asia/Kolkata", "Asia/Kathmandu", "Asia/Tehran", "Asia/Kabul", "Asia/Yangon"),
    *("Australia/Darwin", "Australia/Adelaide", "Australia/Sydney", "Pacific/Auckland"),
)
_OFFSET = re.compile(r"(?:(?i:utc|gmt) ?)?([-+])([01]?[0-9])(?::?([0-5][0-9])(?::([0-5][0-9]))?)?")
_AFTER_OFFSET = re.compile(r"(?<=[0-9Z])(?: ?\[[^]]*\]| \([^)]*\)| [A-Z]{3,4})$")


@lru_cache(maxsize=1024)
def parse_zone(text: str) -> dt.tzinfo | None:
    """The zone of "+05:30", "EST", "Europe/Paris" or "+0100 CET"; None if it is not one."""
    text = _AFTER_OFFSET.sub("", text).strip("[]()")
    if offset := _OFFSET.fullmatch(text):
        sign, hours, minutes, seconds = offset.groups("0")
        east = dt.timedelta(hours=int(hours), minutes=int(minutes), seconds=int(seconds))
        return dt.timezone(-east if sign == "-" else east)
    if text.upper() in _ABBREVIATIONS:
        return _ABBREVIATIONS[text.upper()]
    text = _REGIONS.get(text, text)
    return named_zone(text) if "/" in text else None


def named_zone(name: str) -> dt.tzinfo | None:
    """The zone of this name in the IANA database. None for UTC, which needs no conversion."""
    try:
        return None if name in ("", "UTC") else ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        return None


def offset_at(local: float, zone: dt.tzinfo) -> float:
    """Seconds east of UTC at a local time. Of an hour that comes twice, the first is meant."""
    # Python's calendar ends at the years 1 and 9999.
    minute = min(max(local // 60, -1_035_000_000), 4_223_000_000)
    offset = zone.utcoffset(EPOCH + dt.timedelta(minutes=minute))
    return offset.total_seconds() if offset else 0.0


def zone_of_offset(seconds: float) -> str:
    """The name of a zone that is now this far east of UTC all year; "UTC" if there is none."""
    if seconds % 3600 == 0:
        hours = int(seconds // 3600)
        return f"Etc/GMT{-hours:+}" if hours and -12 <= hours <= 14 else "UTC"
    winter, summer = (dt.datetime(2025, month, 1) for month in (1, 7))
    east = dt.timedelta(seconds=seconds)
    for zone in map(ZoneInfo, _USUAL_ZONES):
        if zone.utcoffset(winter) == zone.utcoffset(summer) == east:
            return zone.key
    return "UTC"


def zone_of(times: Sequence[tuple[float, dt.tzinfo]]) -> str:
    """The name of the zone that a column is in, from local times and the zones written with them.

    Offsets that change with the seasons are matched with a zone that changes in the same way.
    """
    if not times:
        return ""
    [(commonest, _)] = Counter(zone for _, zone in times).most_common(1)
    if isinstance(commonest, ZoneInfo) and commonest.key:
        return commonest.key
    offsets = [(local, offset_at(local, zone)) for local, zone in times]
    counts = Counter(offset for _, offset in offsets)
    for zone in map(ZoneInfo, _USUAL_ZONES if len(counts) > 1 else ()):
        # In the hour that comes twice, either offset is right.
        if all(
            offset in (offset_at(local, zone), offset_at(local + 3600, zone))
            for local, offset in offsets
        ):
            return zone.key
    return zone_of_offset(max(counts, key=lambda offset: (counts[offset], offset)))
