"""Times of day and durations as people write them: 1:15 PM, 3 days 04:00:00, 1h 30m, PT90M."""

import datetime as dt
import re

from densekit.spec.arrays import DAY

CLOCK = "h:mm"  # The unit of times of day and durations, which are read as seconds.
LAP = "m:ss"  # The same, in a column where 1:23.4 shows that 1:23 is minutes and seconds.

_UNITS = {
    7 * DAY: "w wk wks week weeks",
    DAY: "d day days",
    3600: "h hr hrs hour hours",
    60: "m min mins minute minutes",
    1: "s sec secs second seconds",
    1e-3: "ms millisecond milliseconds",
    1e-6: "us μs microsecond microseconds",
}
SECONDS = {name: float(seconds) for seconds, names in _UNITS.items() for name in names.split()}
SECONDS[CLOCK] = SECONDS[LAP] = 1.0
LAP_TIME = re.compile(r"[0-9]{1,4}:[0-5][0-9][.,][0-9]+")
TWO_FIELDS = re.compile(r"[0-9]{1,4}:[0-5][0-9]")

_CLOCK = re.compile(
    r"(?:(?P<days>-?[0-9]{1,9}) ?(?:days?|d),? \+?|(?P<minus>-))?"
    r"(?P<hours>[0-9]{1,9}):(?P<minutes>[0-5][0-9])"
    r"(?::(?P<seconds>[0-5][0-9])(?:[.,](?P<fraction>[0-9]+))?)? ?(?:(?P<half>[ap])\.?m\.?)?"
)
_AMOUNT = r"[0-9]{1,12}(?:\.[0-9]+)?"
_TERM = re.compile(rf"({_AMOUNT}) ?([a-zμ]+)")
_TERMS = re.compile(rf"-?{_TERM.pattern}(?:,? ?{_TERM.pattern}){{1,6}}")
_ISO = re.compile(
    rf"-?p(?=t?[0-9])(?:{_AMOUNT}w)?(?:{_AMOUNT}d)?"
    rf"(?:t(?=[0-9])(?:{_AMOUNT}h)?(?:{_AMOUNT}m)?(?:{_AMOUNT}s)?)?"
)


def parse_duration(text: str) -> float | None:
    """Seconds, or None. A number with a single unit, such as "3 days", is left to `numbers`."""
    text = text.lower()
    if LAP_TIME.fullmatch(text):
        minutes, seconds = text.split(":")
        text = f"{int(minutes) // 60}:{int(minutes) % 60:02}:{seconds}"
    if (microseconds := clock_microseconds(text)) is not None:
        return in_seconds(microseconds)
    if _ISO.fullmatch(text):
        text = text.replace("t", "")
    elif not _TERMS.fullmatch(text):
        return None
    terms = _TERM.findall(text)
    lengths = [SECONDS.get(unit, 0) for _, unit in terms]
    # The units run from long to short. In "2m 3d" the m is a month, which has no fixed length.
    if 0 in lengths or lengths != sorted(set(lengths), reverse=True):
        return None
    total = sum(float(amount) * SECONDS[unit] for amount, unit in terms)
    return in_seconds(round(1e6 * (-total if text.startswith("-") else total)))


def clock_microseconds(text: str) -> int | None:
    """Lower-case text of the form h:mm or h:mm:ss, perhaps after a number of days."""
    if (found := _CLOCK.fullmatch(text)) is None:
        return None
    days, minus, written_hours, minutes, seconds, fraction, half = found.groups("")
    hours = int(written_hours)
    if half:
        if hours > 23 or (hours > 12 and half == "a") or days or minus:
            return None
        hours = hours % 12 + (12 if half == "p" else 0)
    whole = DAY * int(days or 0) + 3600 * hours + 60 * int(minutes) + int(seconds or 0)
    microseconds = whole * 10**6 + int(fraction[:6].ljust(6, "0"))
    return -microseconds if minus else microseconds


def clock_seconds(value: dt.time | dt.timedelta) -> float:
    """A duration's length, or the time from midnight."""
    if isinstance(value, dt.timedelta):
        return DAY * value.days + value.seconds + value.microseconds / 1e6
    return 3600 * value.hour + 60 * value.minute + value.second + value.microsecond / 1e6


def in_seconds(microseconds: int) -> float:
    # Whole seconds stay exact, which a product with the inexact 1e-6 would not ensure.
    return microseconds // 10**6 + microseconds % 10**6 / 1e6
