"""The report's pictures, as SVG. None holds text from the user's table."""

import io
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from densekit.spec.arrays import Array
from densekit.spec.details import MemberSummary

_BLUE, _GREY = "#2563a8", "#888888"
_MOST_POINTS = 1_500
_BINS = 10


def _figure(*labels: tuple[str, str]) -> tuple[Figure, list[Axes]]:
    """One panel for each pair of axis labels."""
    figure = Figure(figsize=(4.6 * len(labels), 3.4), layout="constrained")
    panels = list(figure.subplots(1, len(labels), squeeze=False)[0])
    for axes, (across, up) in zip(panels, labels, strict=True):
        axes.set(xlabel=across, ylabel=up)
        axes.spines[["top", "right"]].set_visible(False)
        axes.locator_params(nbins=5)
    return figure, panels


def _svg(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
    return buffer.getvalue()


def learning_curves(designs: Sequence[MemberSummary]) -> bytes:
    figure, panels = _figure(("Round", "Training loss"), ("Round", "Held-out loss"))
    for axes, key in zip(panels, ("training_losses", "held_out_losses"), strict=True):
        for design in designs:
            axes.plot(
                np.arange(len(getattr(design, key))) + 1,
                getattr(design, key),
                ".-",
                label=design.name,
            )
    panels[0].legend(frameon=False)
    return _svg(figure)


def residuals(predicted: Array, truth: Array) -> bytes:
    figure, (cloud, heap) = _figure(
        ("Predicted", "Actual − predicted"), ("Actual − predicted", "Rows")
    )
    errors = truth - predicted
    step = -(-len(errors) // _MOST_POINTS)
    cloud.plot(predicted[::step], errors[::step], ".", color=_BLUE, alpha=0.35, markersize=4)
    cloud.axhline(0, color=_GREY, linewidth=1)
    heap.hist(errors, bins=40, color=_BLUE)
    return _svg(figure)


def calibration(
    predicted: Array, happened: Array, weights: Array, labels: tuple[str, str]
) -> bytes:
    """Mean outcome against mean prediction, in bins of as many rows each."""
    figure, [axes] = _figure(labels)
    bins = np.array_split(np.argsort(predicted), int(np.clip(len(predicted) // 10, 1, _BINS)))
    x, y = (
        [np.average(values[rows], weights=weights[rows]) for rows in bins]
        for values in (predicted, happened)
    )
    ends = min(*x, *y), max(*x, *y)
    axes.plot(ends, ends, "--", color=_GREY, linewidth=1, label="Perfect")
    axes.plot(x, y, "o-", color=_BLUE, label="This model")
    axes.legend(frameon=False)
    return _svg(figure)
