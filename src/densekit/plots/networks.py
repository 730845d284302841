"""Pictures of a network: against its function, and its units, connections and training."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from densekit.approximation import Approximation
from densekit.approximation.function import Box, Function, Tolerance
from densekit.approximation.scaling import ASINH, SINH
from densekit.errors import InputError
from densekit.messages import counted
from densekit.network import MLP, Dense
from densekit.plots import canvas
from densekit.plots.canvas import BLUE, GREEN, GREY, ORANGE
from densekit.spec.arrays import Array
from densekit.validation import numbers

_GRID, _MAP_SIZE = 2001, 201
_MOST_DOTS, _MOST_RAMPS, _MOST_NODES = 2000, 200, 16


def approximation(
    f: Callable[..., Any],
    model: Any,
    domain: Any = None,
    *,
    points: Any = None,
    tol: float | None = None,
    title: str | None = None,
) -> Figure:
    """Draw f, the sample points and a one-input network side by side, above the error.

    The result of `approximate` brings its own domain, points and tolerance. A ReLU network's
    points are its knots.
    """
    network, box = _network_of(model), _box_of(model, domain)
    x, function = _line_through(model, box), Function(f, box)
    if function.n_outputs != network.n_outputs:
        raise InputError(f"f has {function.n_outputs} output(s), the network {network.n_outputs}.")
    exact, fitted = function(x), network(x)
    knots = _knots_of(network, box) if points is None else np.empty(0)
    points = getattr(model, "points", []) if points is None else points
    dots = np.sort(knots if len(knots) else numbers(points, "points").ravel())[:, None]
    caption = counted(len(dots), "knot" if len(knots) else "sample point")
    dots = dots[:: 1 + len(dots) // _MOST_DOTS]

    figure = canvas.new_figure(11, 6, title)
    axes = figure.subplot_mosaic("fsn;eee", height_ratios=[3, 2])
    axes["f"].plot(x, exact, color=BLUE)
    for name in "sn":
        axes[name].plot(x, exact, color=GREY, linewidth=1, linestyle="--")
        axes[name].sharey(axes["f"])
    size = 5 if len(dots) < 60 else 2
    axes["s"].plot(dots, (network if len(knots) else function)(dots), "o", color=GREEN, ms=size)
    axes["n"].plot(x, fitted, color=ORANGE)
    tolerance = _tolerance_of(model, tol, network.n_outputs)
    errors = (fitted - exact) / tolerance.units(exact)
    axes["e"].plot(x, errors, color=ORANGE, linewidth=1)
    if level := tolerance.level:
        label = f"tolerance {level:g}" if tolerance.is_uniform else "tolerance"
        axes["e"].axhspan(-level, level, color=GREEN, alpha=0.15, label=label)
        axes["e"].legend(loc="lower right", bbox_to_anchor=(1, 1), frameon=False, borderaxespad=0)
    if tolerance.relative.any() and exact.min() > 0 and exact.max() > 100 * exact.min():
        axes["f"].set_yscale("log")
    scalings = "identity", ASINH, SINH
    n_units = sum(layer.n_outputs for layer in network.layers if layer.activation not in scalings)
    axes["f"].set_title("Function")
    axes["s"].set_title(caption)
    axes["n"].set_title(f"Network of {counted(n_units, 'unit')}")
    axes["e"].set(title=_error_title(tolerance, abs(errors).max()), xlabel="x")
    return figure


def _tolerance_of(model: Any, tol: float | None, n_outputs: int) -> Tolerance:
    if tol is None and isinstance(model, Approximation):
        return model.tolerance
    return Tolerance(np.full(n_outputs, tol or 0.0), np.zeros(n_outputs))


def _error_title(tolerance: Tolerance, largest: float) -> str:
    return f"Error{'' if tolerance.is_uniform else ' / tolerance'}, at most {largest:.3g} here"


def error_map(
    f: Callable[..., Any],
    model: Any,
    domain: Any = None,
    *,
    inputs: Sequence[int] = (0, 1),
    output: int | None = None,
    names: Sequence[str] | None = None,
    title: str | None = None,
) -> Figure:
    """Draw f, the network and the error over two inputs; by default, for the worst output.

    Other inputs are held at the worst point of an approximation, or else at the domain's centre.
    """
    network, box = _network_of(model), _box_of(model, domain)
    if box.dimensions < 2 or len(inputs) != 2 or inputs[0] == inputs[1]:
        raise InputError("error_map needs two different inputs. For one, use plots.approximation.")
    pair = [canvas.position(each, "inputs", box.dimensions) for each in inputs]
    names = names or [f"x{number + 1}" for number in range(box.dimensions)]
    if len(names) != box.dimensions:
        raise InputError(f"names has {len(names)} entries. Give one per input: {box.dimensions}.")
    held = getattr(model, "worst_point", box.centre)
    ticks = box.place(np.linspace(-1, 1, _MAP_SIZE)[:, None])[:, pair].T
    points = np.tile(held, (_MAP_SIZE**2, 1))
    points[:, pair] = np.reshape(np.meshgrid(*ticks), (2, -1)).T
    exact, fitted = Function(f, box)(points), network(points)
    tolerance = _tolerance_of(model, None, network.n_outputs)
    errors = (fitted - exact) / tolerance.units(exact)
    largest = abs(errors).max(axis=0)
    k = largest.argmax() if output is None else canvas.position(output, "output", len(largest))

    figure = canvas.new_figure(13, 4.2, title)
    which = f", output {k}" if len(largest) > 1 else ""
    shared = {"vmin": exact[:, k].min(), "vmax": exact[:, k].max()}
    signed = {"vmin": -largest[k], "vmax": largest[k], "cmap": "RdBu_r"}
    panels: list[tuple[str, Any, dict[str, Any]]] = [
        (f"Function{which}", exact, shared),
        ("Network", fitted, shared),
        (_error_title(tolerance, largest[k]), errors, signed),
    ]
    for ax, (caption, values, colours) in zip(figure.subplots(1, 3), panels, strict=True):
        grid = values[:, k].reshape(_MAP_SIZE, _MAP_SIZE)
        figure.colorbar(ax.pcolormesh(*ticks, grid, rasterized=True, **colours), ax=ax)
        ax.set_title(caption, loc="left")
        ax.set_xlabel(names[pair[0]], parse_math=False)
        ax.set_ylabel(names[pair[1]], parse_math=False)
    if others := [f"{names[i]} = {held[i]:.4g}" for i in range(box.dimensions) if i not in pair]:
        figure.supxlabel(canvas.wrapped(f"At {', '.join(others)}", figure), parse_math=False)
    return figure


def error_by_width(
    *found: Approximation,
    labels: Sequence[str] | None = None,
    ax: Axes | None = None,
    title: str | None = None,
) -> Figure:
    """Draw, for each result of `approximate`, the largest error at each width that gained."""
    if not found or not all(isinstance(each, Approximation) for each in found):
        raise InputError("Give one or more results of approximate, each as its own argument.")
    if labels is not None and len(labels) != len(found):
        raise InputError(f"labels has {len(labels)} entries. Give one per result: {len(found)}.")
    ax = canvas.single_axes(ax, title)
    lines = []
    for each in found:
        widths, errors = np.transpose(list(each.history.items()))
        gains = (errors == np.minimum.accumulate(errors)) | (widths == each.width)
        level = each.tolerance.level
        floor = (level or errors.max() * 1e-10) / 1e6  # Zero has no logarithm.
        lines += ax.loglog(widths[gains], np.maximum(errors[gains], floor), "o-", ms=4)
        if level:
            ax.axhline(level, color=lines[-1].get_color(), linestyle=":", linewidth=1)
    labels = labels or [each.activation for each in found]
    for text in ax.legend(lines, labels).get_texts():
        text.set_parse_math(False)
    ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_formatter(NullFormatter())
    ax.set(xlabel="Units in a hidden layer", ylabel="Largest error (dotted: tolerance)")
    return canvas.figure_of(ax)


def ramps(model: Any, domain: Any = None, *, output: int = 0, title: str | None = None) -> Figure:
    """Draw the ramps of a one-input ReLU network, one for each segment, beside their sum.

    Any other network shows the units of its last hidden layer. The results of `approximate` and
    `interpolate` need no domain.
    """
    network = _network_of(model)
    *hidden, last = network.layers
    if not hidden or last.activation != "identity":
        raise InputError("ramps needs a hidden layer, and a last layer with no activation.")
    if domain is None and not hasattr(model, "domain") and network.n_inputs == 1:
        knots = _knots_of(network)
        domain = (knots[0], knots[-1]) if len(knots) > 1 else None
    box = _box_of(model, domain)
    x = _line_through(model, box)
    output = canvas.position(output, "output", network.n_outputs)
    if len(hidden) == 1 and hidden[0].activation == "relu":
        corners = np.union1d(_knots_of(network, box), [box.low, box.high])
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
    network = _network_of(model)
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
        widths = 0.6 + 1.6 * strengths**2
        ax.add_collection(LineCollection(edges, colors=colours, linewidths=widths))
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
    scale = "log" if 0 < 10 * min(both) < max(both) else "linear"
    ax.set(xlabel="Epoch", ylabel="Loss", yscale=scale)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend()
    return canvas.figure_of(ax)


def _network_of(model: Any) -> MLP:
    network = getattr(model, "network", None) or getattr(model, "network_", model)
    if isinstance(network, Dense):
        return MLP.from_layers([network])
    if not isinstance(network, MLP):
        raise InputError(
            f"A {type(model).__name__} holds no single network. Give an MLP, a Dense layer, the "
            "result of approximate, or a fitted MLPClassifier or MLPRegressor."
        )
    return network


def _box_of(model: Any, domain: Any) -> Box:
    domain = getattr(model, "domain", None) if domain is None else domain
    if domain is None:
        raise InputError("A network has no domain of its own. Pass one, as in domain=(0, 1).")
    box, n_inputs = Box(domain), _network_of(model).n_inputs
    if box.dimensions != n_inputs:
        raise InputError(f"domain has {box.dimensions} range(s) for {n_inputs} input(s).")
    return box


def _knots_of(network: MLP, box: Box | None = None) -> Array:
    """Return where a one-input ReLU network bends, inside the box if there is one."""
    first = network.layers[0]
    if first.activation != "relu" or first.bias is None:
        return np.empty(0)
    live = first.weights[0] != 0
    knots: Array = np.unique(-first.bias[live] / first.weights[0, live])
    return knots[(box.low <= knots) & (knots <= box.high)] if box else knots


def _line_through(model: Any, box: Box) -> Array:
    """Return rising points (n, 1) that include the network's knots and its worst point."""
    if box.dimensions != 1:
        raise InputError("This picture is for networks with one input. Try plots.error_map.")
    knots = _knots_of(_network_of(model), box)
    grid = box.place(np.linspace(-1, 1, _GRID))
    worst = np.asarray(getattr(model, "worst_point", box.low)).clip(box.low, box.high)
    return np.unique(np.concatenate([grid, knots[:: 1 + len(knots) // _GRID], worst]))[:, None]
