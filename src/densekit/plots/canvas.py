"""What the pictures share: colours, figures, and numbers and names in a plain form."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from densekit.errors import InputError
from densekit.formats.atomic import PathLike, replacing
from densekit.spec.arrays import Array

BLUE, ORANGE, GREY, GREEN = "#1f6fb4", "#e0600f", "#8a8a8a", "#2a9d5c"


def new_figure(width: float, height: float, title: str | None) -> Figure:
    figure = pyplot.figure(figsize=(width, height), layout="constrained")
    if title:
        figure.suptitle(wrapped(title, figure), parse_math=False)
    return figure


def wrapped(text: str, figure: Figure) -> str:
    """Matplotlib's own wrapping reads dollar signs as mathematics, whatever `parse_math` says."""
    return textwrap.fill(text, int(10 * figure.get_figwidth()), max_lines=3)


def single_axes(ax: Axes | None, title: str | None, size: Sequence[float] = (7, 4.5)) -> Axes:
    if ax is None:
        return new_figure(size[0], size[1], title).add_subplot()
    if title:
        ax.set_title(title, parse_math=False)
    return ax


def figure_of(ax: Axes) -> Figure:
    return ax.figure.figure


def save(figure: Figure, path: PathLike, dpi: int) -> None:
    """Write a figure to a file, and close it."""
    with replacing(path) as temporary:
        figure.savefig(temporary, dpi=dpi)
    pyplot.close(figure)


def plain_number(value: float, digits: int = 3) -> str:
    """Write a number to this many significant digits, with all its whole part and no exponent."""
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


def position(value: Any, name: str, count: int) -> int:
    if value not in range(count):
        raise InputError(f"{name}={value!r} is not valid. Use a number from 0 to {count - 1}.")
    return int(value)


def within_fences(x: Array) -> Array:
    """Return a mask without the few wild values that would squeeze the rest into one edge."""
    tail = max(0.01, 1 / len(x)) if len(x) > 20 else 0
    low, high = np.quantile(x, [tail, 1 - tail], method="nearest") if len(x) else (0, 0)
    return np.asarray((np.abs(x - (low + high) / 2) <= 2.5 * (high - low)) | (low == high))
