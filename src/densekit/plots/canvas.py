"""What the pictures share: colours, figures, plain numbers, and finding a model's network."""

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

from densekit.approximation.function import Box
from densekit.errors import InputError
from densekit.formats.atomic import PathLike, replacing
from densekit.network import MLP, Dense
from densekit.spec.arrays import Array

BLUE, ORANGE, GREY, GREEN = "#1f6fb4", "#e0600f", "#8a8a8a", "#2a9d5c"
_GRID = 2001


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


def network_of(model: Any) -> MLP:
    network = getattr(model, "network", None) or getattr(model, "network_", model)
    if isinstance(network, Dense):
        return MLP.from_layers([network])
    if not isinstance(network, MLP):
        raise InputError(
            f"A {type(model).__name__} holds no single network. Give an MLP, a Dense layer, the "
            "result of approximate, or a fitted MLPClassifier or MLPRegressor."
        )
    return network


def box_of(model: Any, domain: Any) -> Box:
    domain = getattr(model, "domain", None) if domain is None else domain
    if domain is None:
        raise InputError("A network has no domain of its own. Pass one, as in domain=(0, 1).")
    box, n_inputs = Box(domain), network_of(model).n_inputs
    if box.dimensions != n_inputs:
        raise InputError(f"domain has {box.dimensions} range(s) for {n_inputs} input(s).")
    return box


def position(value: Any, name: str, count: int) -> int:
    if value not in range(count):
        raise InputError(f"{name}={value!r} is not valid. Use a number from 0 to {count - 1}.")
    return int(value)


def knots_of(network: MLP, box: Box | None = None) -> Array:
    """Return where a one-input ReLU network bends, inside the box if there is one."""
    first = network.layers[0]
    if first.activation != "relu" or first.bias is None:
        return np.empty(0)
    live = first.weights[0] != 0
    knots: Array = np.unique(-first.bias[live] / first.weights[0, live])
    return knots[(box.low <= knots) & (knots <= box.high)] if box else knots


def line_through(model: Any, box: Box) -> Array:
    """Return rising points (n, 1) that include the network's knots and its worst point."""
    if box.dimensions != 1:
        raise InputError("This picture is for networks with one input. Try plots.error_map.")
    knots = knots_of(network_of(model), box)
    grid = box.place(np.linspace(-1, 1, _GRID))
    worst = np.asarray(getattr(model, "worst_point", box.low)).clip(box.low, box.high)
    return np.unique(np.concatenate([grid, knots[:: 1 + len(knots) // _GRID], worst]))[:, None]
