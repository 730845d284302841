"""The diagram of a network: its units, weights and biases, with a key to read them by."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.transforms import offset_copy

from densekit.errors import InputError
from densekit.formulas import exp
from densekit.messages import counted
from densekit.network import MLP, Dense
from densekit.plots import canvas
from densekit.plots.canvas import BLUE, GREY, ORANGE, plain_number
from densekit.spec.arrays import Array

_MOST_NODES = 16
_MOST_NUMBERED = 8  # Units in the widest layer. With more, the circles are too small to write in.
_MOST_LABELS = 25  # Weights' numbers that fit one above the other.
_MOST_TERMS = 4  # Of a unit's formula.
_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")
_CENTRED: dict[str, Any] = {"ha": "center", "va": "center", "fontsize": 8}


def diagram(model: Any, *, ax: Axes | None = None, title: str | None = None) -> Figure:
    """Draw the weights as lines and the biases in the units: blue if positive, orange if negative.

    A small network shows their numbers. Only a weight of exactly zero is left out, and a wide
    layer shows its first and last units.
    """
    network = mlp_of(model)
    sizes = [network.n_inputs, *network.widths]
    is_small = max(sizes) <= _MOST_NUMBERED
    ax = canvas.single_axes(ax, title, (np.clip(1 + 2.2 * len(sizes), 7.5, 30), 6.5))
    for number, each in enumerate(network.layers):
        _draw_weights(ax, each, number, max(sizes))
    for number, layer in enumerate([None, *network.layers]):
        units, heights = _nodes(sizes[number])
        biases = np.zeros(len(units)) if layer is None else layer.augmented()[units, -1]
        fills = (
            1 - (1 - _colours(biases)) * np.where(biases, 0.15 + 0.3 * _sizes(biases), 0)[:, None]
        )
        places, area = [number] * len(units), 1250 if is_small else 130
        ax.scatter(
            places, heights, area, fills, marker="o" if layer else "s", edgecolors=GREY, zorder=3
        )
        if len(units) < sizes[number]:
            ax.scatter([number] * 3, [-0.25, 0, 0.25], 4, "black", zorder=3)
        if is_small and layer is None:
            for unit in units:
                ax.text(0, heights[unit], _input_name(unit, len(units)), _CENTRED, fontsize=12)
        elif is_small and layer and layer.bias is not None:
            for height, bias in zip(heights, biases, strict=True):
                ax.text(number, height, "+" * bool(bias >= 0) + _short(bias), _CENTRED)
    names = [each._activation_name for each in network.layers]
    names[-1] = getattr(model, "out_activation_", names[-1])
    captions = map("{}\n{}".format, (counted(size, "unit") for size in sizes[1:]), names)
    ax.set_xticks(range(len(sizes)), [counted(sizes[0], "input"), *captions])
    top = _nodes(max(sizes))[1][0] + 0.5
    ax.set(xlim=(-0.2, len(sizes) - 0.8), ylim=(-top, top), yticks=[], frame_on=False)
    ax.tick_params(length=0)
    _draw_key(ax, network.layers[0])
    return canvas.figure_of(ax)


def _draw_weights(ax: Axes, layer: Dense, left: int, widest: int) -> None:
    (sources, starts), (targets, ends) = _nodes(layer.n_inputs), _nodes(layer.n_outputs)
    weights = layer.weights[np.ix_(sources, targets)].ravel()
    edges = np.array([[(left, start), (left + 1, end)] for start in starts for end in ends])
    colours, strengths = _colours(weights), _sizes(weights)
    colours[:, 3] = (0.6 + 0.35 * strengths) * (weights != 0)
    ax.add_collection(
        LineCollection(list(edges), colors=colours, linewidths=0.6 + 1.6 * strengths**2)
    )
    fan = min(len(starts), len(ends)) + 1
    if widest > _MOST_NUMBERED or widest * fan > _MOST_LABELS:
        return
    # At this share of the way from the larger layer, the lines are evenly spaced.
    share = 1 / fan if len(starts) >= len(ends) else 1 - 1 / fan
    backing = {"facecolor": "white", "edgecolor": "none", "pad": 1}
    for (start, end), weight, colour in zip(edges, weights, colours, strict=True):
        if weight:
            x, y = start + share * (end - start)
            ax.text(x, y, _short(weight), _CENTRED, color=colour[:3], bbox=backing)


def _draw_key(ax: Axes, first: Dense) -> None:
    key = {
        "positive weight": Line2D([], [], color=BLUE),
        "negative weight": Line2D([], [], color=ORANGE),
        "thicker if larger": Line2D([], [], color=GREY, linewidth=2.2),
        "unit and its bias": Line2D([], [], ls="", marker="o", ms=11, mfc="white", mec=GREY),
    }
    reading = (
        "Each unit adds its weighted inputs to its bias (Wx + b), then applies its activation.\n"
        f"The top unit of the first layer gives  {unit_formula(first, 0, _short)}"
    )
    below = offset_copy(ax.transAxes, canvas.figure_of(ax), y=-30, units="points")
    place: dict[str, Any] = {
        "loc": "upper center",
        "bbox_to_anchor": (0.5, 0),
        "bbox_transform": below,
    }
    ax.legend(key.values(), key, title=reading, ncols=4, fontsize=9, **place)


def unit_formula(layer: Dense, unit: int, write: Callable[[float], str]) -> str:
    """Write what a unit of a first layer computes, as in relu(2·x₁ − 0.5·x₂ + 1)."""
    names = (_input_name(i, layer.n_inputs) for i in range(_MOST_TERMS))
    terms = [f"{write(w)}·{x}" for w, x in zip(layer.weights[:, unit], names, strict=False)]
    terms += ["…"] * (layer.n_inputs > _MOST_TERMS)
    terms += [] if layer.bias is None else [write(layer.bias[unit])]
    total = " + ".join(terms).replace("+ −", "− ")
    return total if layer.activation == "identity" else f"{layer._activation_name}({total})"


def _short(value: float) -> str:
    """Write two digits, with an exponent only if they would not fit in a unit's circle."""
    plain = plain_number(value, 2)
    return (plain if len(plain) <= 7 else f"{value:.2g}").replace("-", "−")


def _input_name(number: int, count: int) -> str:
    return "x" if count == 1 else f"x{number + 1}".translate(_SUBSCRIPTS)


def _colours(values: Array) -> Array:
    return np.asarray(to_rgba_array([BLUE, ORANGE])[(values < 0).astype(int)])


def _sizes(values: Array) -> Array:
    return np.asarray(abs(values) / (abs(values).max() or 1))


def _nodes(size: int) -> tuple[Array, Array]:
    """Return the units to draw and their heights, with a gap for those left out."""
    if size <= _MOST_NODES:
        return np.arange(size), (size - 1) / 2 - np.arange(size)
    half = np.arange(_MOST_NODES // 2)
    return np.append(half, size - len(half) + half), np.append(len(half) - half, -1 - half)


def mlp_of(model: Any) -> MLP:
    """Return the network that a layer, a drop-in or the result of `approximate` holds."""
    network = getattr(model, "network", None) or getattr(model, "network_", model)
    if isinstance(network, Dense):
        return MLP.from_layers([network])
    if not isinstance(network, MLP):
        raise InputError(
            f"A {type(model).__name__} holds no single network. Give an MLP, a Dense layer, the "
            "result of approximate, or a fitted MLPClassifier or MLPRegressor."
        )
    if (link := getattr(model, "out_activation_", None)) is None:
        return network
    *hidden, last = network.layers  # A drop-in's `network_` lacks the output activation.
    last = Dense.from_weights(last.weights, last.bias, exp if link == "exp" else link)
    return MLP.from_layers([*hidden, last])
