"""Pictures of a network by itself: its units, its connections and its training."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from densekit.errors import InputError
from densekit.network import MLP
from densekit.plots import canvas
from densekit.plots.canvas import BLUE, GREY, ORANGE
from densekit.spec.arrays import Array

_MOST_RAMPS, _MOST_NODES = 200, 16


def ramps(model: Any, domain: Any = None, *, output: int = 0, title: str | None = None) -> Figure:
    """Draw the ramps of a one-input ReLU network, one for each segment, beside their sum.

    Any other network shows the units of its last hidden layer. The results of `approximate` and
    `interpolate` need no domain.
    """
    network = canvas.network_of(model)
    *hidden, last = network.layers
    if not hidden or last.activation != "identity":
        raise InputError("ramps needs a hidden layer, and a last layer with no activation.")
    if domain is None and not hasattr(model, "domain") and network.n_inputs == 1:
        knots = canvas.knots_of(network)
        domain = (knots[0], knots[-1]) if len(knots) > 1 else None
    box = canvas.box_of(model, domain)
    x = canvas.line_through(model, box)
    output = canvas.position(output, "output", network.n_outputs)
    if len(hidden) == 1 and hidden[0].activation == "relu":
        corners = np.union1d(canvas.knots_of(network, box), [box.low, box.high])
        heights = network(corners[:, None])[:, output]
        count, kind, level = len(corners) - 1, "ramps", heights[0]
        ends = [slice(i, i + 2) for i in _some(count)]
        parts = np.hstack([np.interp(x, corners[i], heights[i] - heights[i][0]) for i in ends])
    else:
        count, kind = last.n_inputs, "units, each times its weight"
        level = 0 if last.bias is None else last.bias[output]
        parts = (MLP.from_layers(hidden)(x) * last.weights[:, output])[:, _some(count)]

    figure = canvas.new_figure(11, 4.2, title)
    left, right = figure.subplots(1, 2)
    left.set_prop_cycle(color=colormaps["viridis"](np.linspace(0, 0.9, parts.shape[1])))
    left.plot(x, parts, linewidth=1.2)
    some = f"{parts.shape[1]} of " if parts.shape[1] < count else ""
    left.set(title=f"{some}{count:,} {kind}", xlabel="x")
    right.plot(x, network(x)[:, output], color=ORANGE)
    right.set(title=f"Their sum, plus the constant {level:.3g}", xlabel="x")
    return figure


def _some(count: int) -> range:
    return range(0, count, 1 + (count - 1) // _MOST_RAMPS)


def diagram(model: Any, *, ax: Axes | None = None, title: str | None = None) -> Figure:
    """Draw the units and their weights: blue if positive, orange if negative, bold if large.

    Only a weight of exactly zero is left out. A wide layer shows its first and last units.
    """
    network = canvas.network_of(model)
    sizes = [network.n_inputs, *network.widths]
    ax = canvas.single_axes(ax, title, (min(2 + 1.6 * len(sizes), 30), 5.5))
    nodes = [_nodes(size) for size in sizes]
    for number, layer in enumerate(network.layers):
        (sources, starts), (targets, ends) = nodes[number : number + 2]
        weights = layer.weights[np.ix_(sources, targets)].ravel()
        strengths = abs(weights) / (abs(weights).max() or 1)
        edges = [[(number, start), (number + 1, end)] for start in starts for end in ends]
        colours = to_rgba_array([BLUE, ORANGE])[(weights < 0).astype(int)]
        colours[:, 3] = (0.6 + 0.35 * strengths) * (weights != 0)
        ax.add_collection(
            LineCollection(edges, colors=colours, linewidths=0.6 + 1.6 * strengths**2)
        )
    for number, (units, heights) in enumerate(nodes):
        ax.scatter([number] * len(units), heights, 130, "white", edgecolors=GREY, zorder=2)
        if len(units) < sizes[number]:
            ax.scatter([number] * 3, [-0.25, 0, 0.25], 4, "black", zorder=2)
    kinds = ["input", *(layer._activation_name for layer in network.layers)]
    captions = [f"{size:,}\n{kind}" for size, kind in zip(sizes, kinds, strict=True)]
    ax.set_xticks(range(len(sizes)), captions)
    ax.set(yticks=[], frame_on=False)
    ax.tick_params(length=0)
    return canvas.figure_of(ax)


def _nodes(size: int) -> tuple[Array, Array]:
    """Return the units to draw and their heights, with a gap for those left out."""
    if size <= _MOST_NODES:
        return np.arange(size), (size - 1) / 2 - np.arange(size)
    half = np.arange(_MOST_NODES // 2)
    return np.append(half, size - len(half) + half), np.append(len(half) - half, -1 - half)


def loss_curves(model: Any, *, ax: Axes | None = None, title: str | None = None) -> Figure:
    """Draw the training loss of the last fit, and the validation loss if there was one."""
    training = getattr(model, "loss_curve_", None)
    if not training:
        raise InputError(
            f"This {type(model).__name__} has no loss curve. "
            "Give a fitted MLP, or an MLPClassifier or MLPRegressor fitted by adam or sgd."
        )
    validation = getattr(model, "validation_loss_curve_", None) or []
    ax = canvas.single_axes(ax, title)
    for losses, colour, label in (training, BLUE, "training"), (validation, ORANGE, "validation"):
        if losses:
            dots = "." if len(losses) < 30 else ""
            ax.plot(np.arange(1, len(losses) + 1), losses, f"{dots}-", color=colour, label=label)
    both = [*training, *validation]
    ax.set(
        xlabel="Epoch", ylabel="Loss", yscale="log" if 0 < 10 * min(both) < max(both) else "linear"
    )
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend()
    return canvas.figure_of(ax)
