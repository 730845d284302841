"""The report's pictures. Those with a caption are returned as HTML figures."""

import base64
import io
from xml.etree.ElementTree import Element

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from densekit.metrics import ThresholdCurves
from densekit.plots.canvas import BLUE, GREY, ORANGE, figure_of, plain_ticks, within_fences
from densekit.report.markup import tag
from densekit.report.tenths import Tenths
from densekit.spec.arrays import Array

_MOST_POINTS = 1_500
_PANEL = 4.7, 3.3  # In inches.
_LEAST_SELECTED = 0.02  # The lift of fewer rows is mostly noise.
_TOP_SHARE = 0.1  # Of the rows, whose lift is put in words.


def new_axes(size: tuple[float, float] = _PANEL) -> Axes:
    return Figure(figsize=size, layout="constrained").add_subplot()


def picture(ax: Axes, description: str) -> Element:
    """As an image, an SVG can neither run a script nor fetch anything."""
    svg = io.BytesIO()
    figure_of(ax).savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    source = "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
    return tag("img", src=source, alt=description)


def figure(ax: Axes, description: str, caption: str = "") -> Element:
    return tag("figure", picture(ax, description), tag("figcaption", caption))


def roc(curves: ThresholdCurves, selected: float | None) -> Element:
    """`selected` is the share of the rows that the model's threshold selects."""
    ax = labelled("Other rows flagged by mistake", "Cases found (recall)", 100, "%")
    ax.plot([0, 1], [0, 1], "--", color=GREY, linewidth=1, label="Chance")
    ax.plot([0, curves.false_positive_rate[0]], [0, curves.recall[0]], color=BLUE)
    _curve(ax, curves, curves.false_positive_rate, curves.recall, selected)
    words = "A lower threshold finds more cases, and flags more rows by mistake."
    return figure(ax, "ROC curve", f"ROC curve. {words}")


def precision_recall(curves: ThresholdCurves, selected: float | None) -> Element:
    ax = labelled("Cases found (recall)", "Flags that are right (precision)", 100, "%")
    ax.axhline(curves.precision[-1], linestyle="--", color=GREY, linewidth=1, label="Chance")
    ax.set(xlim=(-0.02, 1.02), ylim=(0, 1.03))
    _curve(ax, curves, curves.recall, curves.precision, selected)
    words = "How many of the flags are right, for each share of the cases that is found."
    return figure(ax, "Precision-recall curve", f"Precision-recall curve. {words}")


def lift(curves: ThresholdCurves, selected: float | None) -> Element:
    ax = labelled("Rows flagged, likeliest first", "Lift over chance", 100, "%")
    plain_ticks(ax.yaxis, 1, "×")
    ax.axhline(1, linestyle="--", color=GREY, linewidth=1, label="Chance")
    lifts = curves.precision / curves.precision[-1]
    lifts[curves.selected < min(_LEAST_SELECTED, selected or 1)] = np.nan
    _curve(ax, curves, curves.selected, lifts, selected)
    ax.set(xlim=(0, 1.02), ylim=(0, None))
    found = float(np.interp(_TOP_SHARE, [0, *curves.selected], [0, *curves.recall]))
    words = (
        f"Lift curve. The likeliest {_TOP_SHARE:.0%} of the rows hold {found:.0%} of the cases, "
        f"{found / _TOP_SHARE:.1f} times as many as rows picked at random."
    )
    return figure(ax, "Lift curve", words)


def calibration(tenths: Tenths) -> Element:
    ax = labelled("Predicted probability", "How often it was so", 100, "%")
    _means(ax, tenths, BLUE)
    _diagonal(ax, np.array(tenths[1:]))
    words = "Calibration. Near the dashed line, a probability means what it says."
    return figure(ax, "Calibration", words)


def predictions(
    predicted: Array, truth: Array, tenths: Tenths | None, level: float | None
) -> Element:
    """A mean has `tenths`, and a quantile has its `level`."""
    ax, words = labelled("Predicted", "Actual"), "Each blue dot is a row."
    rows = np.random.default_rng(0).permutation(len(truth))[:_MOST_POINTS]
    near = rows[within_fences(predicted[rows]) & within_fences(truth[rows])]
    if tenths and np.mean(truth == 0) > 0.5:
        near, words = near[:0], "Most rows are zero, so only the means are drawn."
    elif len(near) < len(rows):
        words += " A few that lie far out are not drawn."
    ax.plot(predicted[near], truth[near], ".", color=BLUE, alpha=0.3, markersize=4)
    if tenths:
        _means(ax, tenths, ORANGE)
    elif level:
        words += f" {100 * level:g}% of the dots should lie on or below the line."
    _diagonal(ax, np.append(predicted[near], tenths.expected if tenths else []))
    return figure(ax, "Actual against predicted", words)


def errors(predicted: Array, truth: Array) -> Element:
    ax, misses = labelled("Actual − predicted", "Rows"), truth - predicted
    near = misses[within_fences(misses)]
    ax.hist(misses.clip(near.min(), near.max()), 40, color=BLUE)
    ax.locator_params("x", nbins=4)
    ax.axvline(0, color="black", linestyle="--", linewidth=1)
    words = "To the right, the model guessed too low. The end bars include all beyond them."
    return figure(ax, "Errors", words)


def quantile_band(predicted: Array, truth: Array) -> Element:
    ax = labelled("A sample of the rows, in order of prediction", "Value")
    low, high = predicted.min(axis=1), predicted.max(axis=1)
    rows = np.random.default_rng(0).permutation(len(truth))[: _MOST_POINTS // 10]
    rows = rows[within_fences(truth[rows])]
    rows, places = rows[np.argsort(low[rows] + high[rows])], np.arange(len(rows))
    ax.vlines(places, low[rows], high[rows], BLUE, alpha=0.45, label="Predicted range")
    ax.plot(places, truth[rows], ".", color=ORANGE, markersize=4, label="Actual")
    ax.set_xticks([])
    ax.legend(frameon=False)
    words = "Each line runs from a row's lowest quantile to its highest."
    return figure(ax, "Predicted ranges", words)


def labelled(across: str, up: str, factor: float = 1, suffix: str = "") -> Axes:
    ax = new_axes()
    ax.set(xlabel=across, ylabel=up)
    ax.spines[["top", "right"]].set_visible(False)
    ax.locator_params(nbins=5, steps=[1, 2, 2.5, 5, 10])
    for axis in ax.xaxis, ax.yaxis:
        plain_ticks(axis, factor, suffix)
    return ax


def _curve(ax: Axes, curves: ThresholdCurves, x: Array, y: Array, selected: float | None) -> None:
    shown = np.unique(np.geomspace(1, len(x), _MOST_POINTS).round().astype(int)) - 1
    ax.plot(x[shown], y[shown], color=BLUE, label="This model")
    if selected:
        at = np.abs(curves.selected - selected).argmin()
        ax.plot(x[at], y[at], "o", color=ORANGE, label="At its threshold")
    ax.legend(frameon=False)


def _means(ax: Axes, tenths: Tenths, colour: str) -> None:
    label = "Mean of similar rows"
    ax.plot(tenths.expected, tenths.actual, "o-", color=colour, markersize=5, label=label)


def _diagonal(ax: Axes, values: Array) -> None:
    ends = values.min(), values.max()
    ax.plot(ends, ends, "--", color="black", linewidth=1, label="Predicted = actual")
    ax.legend(frameon=False)
