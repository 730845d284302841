"""Numbers and names as pictures and the report show them to people who do not read 3.5e-05."""

import math

from matplotlib.axis import Axis
from matplotlib.ticker import FuncFormatter


def plain_number(value: float, digits: int = 3) -> str:
    """Write a number to this many significant digits, but with all of its whole part."""
    if not 1e-7 <= abs(value) < 1e15:
        return f"{value + 0.0:.{digits}g}"
    power = math.floor(math.log10(abs(value)))
    text = f"{value:,.{max(digits - 1 - power, 0)}f}"
    return (text.rstrip("0").rstrip(".") if "." in text else text).replace("-", "−")


def percentage(share: float) -> str:
    """One decimal, or more for a share so small that it would be shown as nothing."""
    return f"{plain_number(100 * share, 1)}%" if 1e-6 <= share < 5e-4 else f"{share:.1%}"


def short_name(text: str, width: int = 32) -> str:
    line = " ".join(text.split())
    return line if len(line) <= width else f"{line[: width - 1]}…"


def plain_ticks(axis: Axis, factor: float = 1, suffix: str = "") -> None:
    """Label an axis with its values times `factor`, with no offset and no exponent beside it."""

    def label(value: float, _: int) -> str:
        low, high = axis.get_view_interval()
        is_zero = abs(value) < 1e-9 * abs(high - low)  # Ticks are sums, and may just miss zero.
        return plain_number(0 if is_zero else factor * value, 12) + suffix

    axis.set_major_formatter(FuncFormatter(label))
