"""Pictures of a network against the function that it stands for."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from densekit.approximation import Approximation
from densekit.approximation.function import Function, Tolerance
from densekit.approximation.scaling import ASINH, SINH
from densekit.errors import InputError
from densekit.plots import canvas
from densekit.plots.canvas import BLUE, GREEN, GREY, ORANGE
from densekit.validation import numbers

_MOST_DOTS, _MAP_SIZE = 2000, 201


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
    network, box = canvas.network_of(model), canvas.box_of(model, domain)
    x, function = canvas.line_through(model, box), Function(f, box)
    if function.n_outputs != network.n_outputs:
        raise InputError(f"f has {function.n_outputs} output(s), the network {network.n_outputs}.")
    exact, fitted = function(x), network(x)
    knots = canvas.knots_of(network, box) if points is None else np.empty(0)
    points = getattr(model, "points", []) if points is None else points
    dots = np.sort(knots if len(knots) else numbers(points, "points").ravel())[:, None]
    caption = f"{len(dots):,} {'knot' if len(knots) else 'sample point'}{'s' * (len(dots) != 1)}"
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
    axes["n"].set_title(f"Network of {n_units:,} unit{'s' * (n_units != 1)}")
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
    network, box = canvas.network_of(model), canvas.box_of(model, domain)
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
