"""Pictures of a tabular model's reasons: one row's, the columns' importance, a column's effect."""

import textwrap
from typing import Any

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from densekit.errors import InputError
from densekit.messages import counted, listed, quoted
from densekit.plots import canvas
from densekit.plots.canvas import (
    BLUE,
    GREY,
    ORANGE,
    percentage,
    plain_number,
    plain_ticks,
    short_name,
)
from densekit.prediction.explanation import MISSING, Explanation, Importances, model_importances
from densekit.spec.arrays import Array
from densekit.validation import count

_MOST_DOTS, _MOST_LEVELS, _TREND_BINS = 2_000, 12, 16
_WIDTH, _BAR_HEIGHT, _MARGIN = 7.5, 0.3, 1.2  # In inches.


def explanation(
    found: Explanation,
    row: int = 0,
    *,
    output: int = 0,
    top: int = 12,
    ax: Axes | None = None,
    title: str | None = None,
) -> Figure:
    """Draw a waterfall from the base value to one row's prediction, largest effects first."""
    output = _checked_output(found, output)
    row = canvas.position(row, "row", len(found.values))
    values = found.by_output[row, :, output]
    base = found.base_values.reshape(len(found.values), -1)[row, output]
    order = np.argsort(-np.abs(values), kind="stable")[: max(np.count_nonzero(values), 1)]
    shown, rest = order[: count(top, "top")], order[top:]
    names = [_cell_label(found.feature_names[place], found.cells(place)[row]) for place in shown]
    steps = values[shown]
    if len(rest):
        names.append(counted(len(rest), "other column"))
        steps = np.append(steps, values[rest].sum())
    ends, factor = base + np.cumsum(steps), 100 if found.is_probability else 1
    written = percentage if found.is_probability else lambda value: plain_number(value, 4)

    ax = canvas.single_axes(ax, title, _size(len(names) + 2))
    places, colours = np.arange(len(names)) + 1, [ORANGE if step > 0 else BLUE for step in steps]
    ax.barh(places, steps, 0.65, ends - steps, color=colours)
    ax.vlines([base, *ends], [0, *places], [*places, len(names) + 1], GREY, linewidth=0.8)
    ax.plot([base, ends[-1]], [0, len(names) + 1], "o", color="black", markersize=5)
    unit = " points" * found.is_probability
    texts = [f"{'+' * (step > 0)}{plain_number(factor * step)}{unit}" for step in steps.tolist()]
    rights = [base, *np.maximum(ends, ends - steps), ends[-1]]
    for place, text in enumerate([written(base), *texts, written(ends[-1])]):
        at = rights[place], place
        ax.annotate(text, at, (6, 0), textcoords="offset points", va="center", size="small")
    low, high = min(base, ends.min()), max(base, ends.max())
    span = high - low or abs(base) or 1
    ax.set_xlim(low - 0.05 * span, high + 0.2 * span)
    _name_bars(ax, ["Base value", *names, "Prediction"])
    plain_ticks(ax.xaxis, factor, "%" * found.is_probability)
    label = found.output_titles[output]
    ax.set_xlabel(textwrap.fill(label[:1].upper() + label[1:], 60, max_lines=2), parse_math=False)
    return canvas.figure_of(ax)


def importances(
    source: Any, *, top: int = 20, ax: Axes | None = None, title: str | None = None
) -> Figure:
    """Draw the columns' shares with 95% error bars, from a tabular model or an explanation."""
    if isinstance(source, Explanation):
        source = source.importances
    elif not isinstance(source, Importances):
        if not hasattr(source, "explain"):
            raise InputError("Give a fitted tabular model, or the result of its explain.")
        source = model_importances(source._ready())
    ranked = source.ranked(count(top, "top"))
    ax = canvas.single_axes(ax, title, _size(len(ranked.names)))
    margins = np.minimum(ranked.margins, [ranked.shares, 1 - ranked.shares]).clip(0)
    bars = ax.barh(range(len(ranked.names)), ranked.shares, 0.65, xerr=margins, color=BLUE)
    ax.bar_label(bars, list(map(percentage, ranked.shares)), padding=4, size="small")
    ax.set_xlim(0, 1.15 * (ranked.shares + margins[1]).max() or 1)
    _name_bars(ax, list(map(short_name, ranked.names)))
    plain_ticks(ax.xaxis, 100, "%")
    ax.set_xlabel("Share of all the columns' effects")
    return canvas.figure_of(ax)


def effect(
    found: Explanation,
    column: str | int,
    *,
    output: int = 0,
    ax: Axes | None = None,
    title: str | None = None,
) -> Figure:
    """Draw each row's Shapley value for one column against the row's cell, with their mean."""
    output, names = _checked_output(found, output), found.feature_names
    if isinstance(column, str) and column not in names:
        raise InputError(f"There is no column {quoted(column)}. Use one of {listed(names, 8)}.")
    place = names.index(column) if isinstance(column, str) else column
    place = canvas.position(place, "column", len(names))
    cells, values = found.cells(place), found.by_output[:, place, output]
    name = short_name(names[place], 40)
    if not found.is_drawable(place):
        raise InputError(f"{quoted(name)} is not a number, a date or a category. Draw another.")
    ax = canvas.single_axes(ax, title)
    is_category = cells.dtype == object
    (_effect_by_level if is_category else _effect_by_value)(ax, cells, values)
    named, measured = (ax.yaxis, ax.xaxis) if is_category else (ax.xaxis, ax.yaxis)
    unit = ", in points" * found.is_probability
    label = textwrap.fill(f"Effect on the {found.output_titles[output]}{unit}", 40, max_lines=2)
    named.set_label_text(name, parse_math=False)
    measured.set_label_text(label, parse_math=False)
    plain_ticks(measured, 100 if found.is_probability else 1)
    ax.spines[["top", "right"]].set_visible(False)
    return canvas.figure_of(ax)


def _effect_by_value(ax: Axes, cells: Array, values: Array) -> None:
    known = np.flatnonzero(~np.isnan(cells))
    is_date = cells.dtype.kind == "M"
    x, y = cells[known], values[known]
    if is_date:
        x = dates.date2num(x)  # type: ignore[no-untyped-call]
    if not (is_near := canvas.within_fences(x) & canvas.within_fences(y)).all():
        far = f"Not drawn: {counted(int((~is_near).sum()), 'row')} far out"
        ax.set_title(far, loc="right", size="small", color=GREY)
        x, y = x[is_near], y[is_near]
    step = 1 + len(x) // _MOST_DOTS
    ax.axhline(0, color=GREY, linewidth=0.8)
    ax.plot(x[::step], y[::step], ".", color=BLUE, alpha=0.35, markersize=5)
    if len(x):
        edges = np.unique(x)
        if len(edges) > _TREND_BINS:
            edges = np.quantile(x, np.linspace(0, 1, _TREND_BINS, endpoint=False))
        bins = np.unique(np.searchsorted(edges, x, "right"), return_inverse=True)[1]
        means = (np.bincount(bins, each) / np.bincount(bins) for each in (x, y))
        ax.plot(*means, color=ORANGE, linewidth=2)
    if len(known) < len(cells):
        level = np.delete(values, known).mean()
        ax.axhline(level, color="black", linestyle=":", label="Where it is empty")
        ax.legend(frameon=False)
    ax.locator_params(nbins=5)
    if is_date:
        locator = dates.AutoDateLocator(minticks=3, maxticks=7)  # type: ignore[no-untyped-call]
        ax.xaxis.set_major_locator(locator)
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    else:
        ax.locator_params("x", integer=bool((x % 1 == 0).all()))
        ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: _cell_number(value)))


def _effect_by_level(ax: Axes, cells: Array, values: Array) -> None:
    """The levels with the largest total effects, in the order of their mean effects."""
    levels, codes, counts = np.unique(cells, return_inverse=True, return_counts=True)
    means = np.bincount(codes, values) / counts
    shown = np.argsort(-counts * np.abs(means), kind="stable")[:_MOST_LEVELS]
    shown, rng = shown[np.argsort(-means[shown], kind="stable")], np.random.default_rng(0)
    ax.axvline(0, color=GREY, linewidth=0.8)
    for place, level in enumerate(shown):
        own = values[codes == level][:: 1 + len(values) // _MOST_DOTS]
        heights = place + rng.uniform(-0.2, 0.2, len(own))
        ax.plot(own, heights, ".", color=BLUE, alpha=0.35, markersize=5)
    ax.plot(means[shown], range(len(shown)), "D", color=ORANGE, markersize=6)
    if len(shown) < len(levels):
        some = f"The main {len(shown)} of {len(levels):,}"
        ax.set_title(some, loc="right", size="small", color=GREY)
    _name_bars(ax, [short_name(level, 20) for level in levels[shown]])


def _name_bars(ax: Axes, names: list[str]) -> None:
    ax.set_yticks(range(len(names)), names, parse_math=False)
    ax.set_ylim(len(names) - 0.4, -0.6)
    ax.locator_params("x", nbins=5)
    ax.spines[["top", "right"]].set_visible(False)


def _size(n_bars: int) -> tuple[float, float]:
    return _WIDTH, _MARGIN + _BAR_HEIGHT * n_bars


def _cell_label(name: str, cell: Any) -> str:
    if cell is None:
        return short_name(name)
    if isinstance(cell, np.datetime64):
        cell = MISSING if np.isnat(cell) else str(cell).removesuffix("T00:00:00").replace("T", " ")
    elif isinstance(cell, float):
        cell = MISSING if np.isnan(cell) else _cell_number(cell)
    return f"{short_name(name, 24)} = {short_name(cell, 20)}"


def _cell_number(value: float) -> str:
    """Write a table's own number. Four digits get no separator, as they may be a year."""
    text = plain_number(value, 6)
    return text.replace(",", "") if abs(value) < 10_000 else text


def _checked_output(found: Any, output: Any) -> int:
    if not isinstance(found, Explanation) or not len(found.values):
        raise InputError("Give the result of a tabular model's explain, for one row or more.")
    return canvas.position(output, "output", len(found.output_names))
