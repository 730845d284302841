"""The report's pictures, as SVG."""

import io
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from densekit.metrics import ThresholdCurves
from densekit.plots.canvas import BLUE, GREY, ORANGE
from densekit.plots.numbers import plain_ticks
from densekit.spec.arrays import Array

_MOST_POINTS = 1_500
_BINS = 10
_PANEL = 4.7, 3.3  # In inches.
_LEAST_SELECTED = 0.02  # The lift of fewer rows is mostly noise.
_WILD_SHARE = 0.005  # At each end of a histogram, gathered into the last bar.
# The browser draws the text, so it needs no font of matplotlib's, and can be in any script.
_SETTINGS: Any = {"svg.fonttype": "none", "svg.hashsalt": "densekit", "text.usetex": False}

Drawing = Callable[[Axes], object]


def svg(draw: Drawing, size: tuple[float, float] = _PANEL) -> bytes:
    buffer = io.BytesIO()
    with rc_context(_SETTINGS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure(figsize=size, layout="constrained")
        draw(figure.add_subplot())
        figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
    return buffer.getvalue()


def roc(ax: Axes, curves: ThresholdCurves, selected: float | None) -> None:
    """`selected` is the share of the rows that the model's threshold selects."""
    _label(ax, "Other rows flagged by mistake", "Cases found (recall)", 100, "%")
    ax.plot([0, 1], [0, 1], "--", color=GREY, linewidth=1, label="Chance")
    ax.plot([0, curves.false_positive_rate[0]], [0, curves.recall[0]], color=BLUE)
    _curve(ax, curves, curves.false_positive_rate, curves.recall, selected)


def precision_recall(ax: Axes, curves: ThresholdCurves, selected: float | None) -> None:
    _label(ax, "Cases found (recall)", "Flags that are right (precision)", 100, "%")
    ax.axhline(curves.precision[-1], linestyle="--", color=GREY, linewidth=1, label="Chance")
    ax.set(xlim=(-0.02, 1.02), ylim=(0, 1.03))
    _curve(ax, curves, curves.recall, curves.precision, selected)


def lift(ax: Axes, curves: ThresholdCurves, selected: float | None) -> None:
    _label(ax, "Rows flagged, likeliest first", "Lift over chance", 100, "%")
    plain_ticks(ax.yaxis, 1, "×")
    ax.axhline(1, linestyle="--", color=GREY, linewidth=1, label="Chance")
    lifts = np.where(curves.selected >= min(_LEAST_SELECTED, selected or 1), curves.lift, np.nan)
    _curve(ax, curves, curves.selected, lifts, selected)
    ax.set(xlim=(0, 1.02), ylim=(0, None))


def calibration(ax: Axes, chances: Array, happened: Array, weights: Array) -> None:
    _label(ax, "Predicted probability", "How often it was so", 100, "%")
    _diagonal(ax, _binned_means(ax, chances, happened, weights, BLUE))


def predictions(ax: Axes, predicted: Array, truth: Array, weights: Array | None) -> None:
    """With `weights`, also the mean outcome in bins of the prediction."""
    _label(ax, "Predicted", "Actual")
    rows = np.random.default_rng(0).permutation(len(truth))[:_MOST_POINTS]
    ax.plot(predicted[rows], truth[rows], ".", color=BLUE, alpha=0.3, markersize=4)
    if weights is not None:
        _binned_means(ax, predicted, truth, weights, ORANGE)
    _diagonal(ax, predicted[rows])


def errors(ax: Axes, predicted: Array, truth: Array) -> None:
    _label(ax, "Actual − predicted", "Rows")
    misses = truth - predicted
    ax.hist(misses.clip(*np.quantile(misses, [_WILD_SHARE, 1 - _WILD_SHARE])), 40, color=BLUE)
    ax.locator_params("x", nbins=4)
    ax.axvline(0, color="black", linestyle="--", linewidth=1)


def quantile_band(ax: Axes, low: Array, high: Array, truth: Array) -> None:
    _label(ax, "A sample of the rows, in order of prediction", "Value")
    rows = np.random.default_rng(0).permutation(len(truth))[: _MOST_POINTS // 10]
    rows, places = rows[np.argsort(low[rows] + high[rows])], np.arange(len(rows))
    ax.vlines(places, low[rows], high[rows], BLUE, alpha=0.45, label="Predicted range")
    ax.plot(places, truth[rows], ".", color=ORANGE, markersize=4, label="Actual")
    ax.set_xticks([])
    ax.legend(frameon=False)


def _label(ax: Axes, across: str, up: str, factor: float = 1, suffix: str = "") -> None:
    ax.set(xlabel=across, ylabel=up)
    ax.spines[["top", "right"]].set_visible(False)
    ax.locator_params(nbins=5, steps=[1, 2, 2.5, 5, 10])
    for axis in ax.xaxis, ax.yaxis:
        plain_ticks(axis, factor, suffix)


def _curve(ax: Axes, curves: ThresholdCurves, x: Array, y: Array, selected: float | None) -> None:
    shown = np.unique(np.geomspace(1, len(x), _MOST_POINTS).round().astype(int)) - 1
    ax.plot(x[shown], y[shown], color=BLUE, label="This model")
    if selected:
        at = np.abs(curves.selected - selected).argmin()
        ax.plot(x[at], y[at], "o", color=ORANGE, label="At its threshold")
    ax.legend(frameon=False)


def _binned_means(ax: Axes, predicted: Array, truth: Array, weights: Array, colour: str) -> Array:
    """Draw mean outcome against mean prediction, in bins of as many rows each. Return the means."""
    bins = np.array_split(np.argsort(predicted), int(np.clip(len(predicted) // 10, 1, _BINS)))
    x, y = (
        [np.average(values[rows], weights=weights[rows]) for rows in bins]
        for values in (predicted, truth)
    )
    ax.plot(x, y, "o-", color=colour, markersize=5, label="Mean of similar rows")
    return np.array([x, y])


def _diagonal(ax: Axes, values: Array) -> None:
    ends = values.min(), values.max()
    ax.plot(ends, ends, "--", color="black", linewidth=1, label="Predicted = actual")
    ax.legend(frameon=False)
