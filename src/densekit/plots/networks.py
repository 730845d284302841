"""Pictures of a network: against its function, and of its units and its training."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from densekit.approximation import Approximation
from densekit.approximation.function import Box, Function, Tolerance
from densekit.approximation.scaling import ASINH, SINH
from densekit.errors import InputError
from densekit.messages import counted
from densekit.network import MLP, Dense
from densekit.plots import canvas
from densekit.plots.canvas import BLUE, GREEN, GREY, ORANGE, plain_number
from densekit.plots.structure import mlp_of, unit_formula
from densekit.spec.arrays import Array
from densekit.validation import numbers

_GRID, _MAP_SIZE = 2001, 201
_MOST_DOTS, _MOST_RAMPS, _MOST_NAMED = 2000, 200, 10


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
    network, box = mlp_of(model), _box_of(model, domain)
    x, function = _line_through(model, box), _function_for(network, f, box)
    exact, fitted = function(x), network(x)
    knots = _knots_of(network, box) if points is None else np.empty(0)
    points = getattr(model, "points", []) if points is None else points
    dots = np.sort(knots if len(knots) else numbers(points, "points").ravel())[:, None]
    caption = counted(len(dots), "knot" if len(knots) else "sample point")
    dots = dots[:: 1 + len(dots) // _MOST_DOTS]

    figure = canvas.new_figure(11, 6, title)
    panels = "fsn" if len(dots) else "fn"
    axes = figure.subplot_mosaic(f"{panels};{'e' * len(panels)}", height_ratios=[3, 2])
    axes["f"].plot(x, exact, color=BLUE)
    for name in panels[1:]:
        axes[name].plot(x, exact, color=GREY, linewidth=1, linestyle="--")
        axes[name].sharey(axes["f"])
    if len(dots):
        heights = (network if len(knots) else function)(dots)
        axes["s"].plot(dots, heights, "o", color=GREEN, ms=5 if len(dots) < 60 else 2)
        axes["s"].set_title(caption)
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
    scalings, hidden = ("identity", ASINH, SINH), network.layers[:-1] or network.layers
    n_units = sum(layer.n_outputs for layer in hidden if layer.activation not in scalings)
    axes["f"].set_title("Function")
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
    network, box = mlp_of(model), _box_of(model, domain)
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
    exact, fitted = _function_for(network, f, box)(points), network(points)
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
    *found: Any,
    f: Callable[..., Any] | None = None,
    domain: Any = None,
    labels: Sequence[str] | None = None,
    ax: Axes | None = None,
    title: str | None = None,
) -> Figure:
    """Draw the largest error against the number of units.

    A result of `approximate` is a line through the widths that gained on its way. Trained networks
    are measured against `f` over `domain`. A list of them is one line, and so are all that are
    given singly and have the same activation and depth. `labels` has one entry for each line.
    """
    groups: dict[Any, list[Any]] = {}
    for number, each in enumerate(found):
        is_list = isinstance(each, list | tuple)
        key = number if is_list or isinstance(each, Approximation) else _description(each)
        groups.setdefault(key, []).extend(each if is_list else [each])
    if not groups or not all(groups.values()):
        raise InputError("Give one or more results of approximate, or trained networks.")
    if labels is not None and len(labels) != len(groups):
        raise InputError(f"labels has {len(labels)} entries. Give one per line: {len(groups)}.")
    curves = [_error_curve(models, f, domain) for models in groups.values()]
    names = [name for name, *_ in curves]
    if len(set(names)) < len(names):
        names = [f"{number}: {name}" for number, name in enumerate(names, 1)]
    ax = canvas.single_axes(ax, title)
    lines = []
    for _, points, level in curves:
        widths, errors = np.transpose(sorted(points))
        floor = (level or errors.max() * 1e-10) / 1e6  # Zero has no logarithm.
        lines += ax.loglog(widths, np.maximum(errors, floor), "o-", ms=4)
        if level:
            ax.axhline(level, color=lines[-1].get_color(), linestyle=":", linewidth=1)
    for text in ax.legend(lines, labels or names).get_texts():
        text.set_parse_math(False)
    ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_formatter(NullFormatter())
    dotted = " (dotted: tolerance)" if any(level for *_, level in curves) else ""
    ax.set(xlabel="Units in a hidden layer", ylabel=f"Largest error{dotted}")
    return canvas.figure_of(ax)


def _description(model: Any) -> str:
    *hidden, last = mlp_of(model).layers
    return f"{(hidden or [last])[0]._activation_name}, {counted(len(hidden), 'hidden layer')}"


def _error_curve(
    models: list[Any], f: Callable[..., Any] | None, domain: Any
) -> tuple[str, list[tuple[int, float]], float]:
    """Return a line's name, its (width, error) points, and its tolerance or else 0."""
    first = models[0]
    if len(models) == 1 and isinstance(first, Approximation):
        widths, errors = np.transpose(list(first.history.items()))
        gains = (errors == np.minimum.accumulate(errors)) | (widths == first.width)
        points = list(zip(widths[gains], errors[gains], strict=True))
        name = f"{first.activation}, ending at {counted(first.width, 'unit')}"
        return name, points, first.tolerance.level
    if f is None:
        raise InputError("To measure networks, pass their function, as in f=np.sin, domain=(0, 6).")
    points = []
    for model in models:
        network, box = mlp_of(model), _box_of(model, domain)
        inside = np.random.default_rng(0).uniform(-1, 1, (_MAP_SIZE**2, box.dimensions))
        x = _line_through(model, box) if box.dimensions == 1 else box.place(inside)
        error = abs(network(x) - _function_for(network, f, box)(x)).max()
        points.append((max(network.widths[:-1], default=1), error))
    return _description(first), points, 0


def ramps(model: Any, domain: Any = None, *, output: int = 0, title: str | None = None) -> Figure:
    """Draw each unit of a one-input network's last hidden layer times its weight, and their sum.

    A ReLU unit is a ramp, with a dot where it bends. The results of `approximate` and
    `interpolate` need no domain.
    """
    *hidden, last = mlp_of(model).layers
    if not hidden:
        raise InputError("ramps needs a network with a hidden layer.")
    network = MLP.from_layers([*hidden, Dense.from_weights(last.weights, last.bias)])
    if domain is None and not hasattr(model, "domain") and network.n_inputs == 1:
        knots = _knots_of(network)
        domain = (knots[0], knots[-1]) if len(knots) > 1 else None
    x = _line_through(model, _box_of(model, domain))
    output = canvas.position(output, "output", network.n_outputs)
    count, weights = last.n_inputs, last.weights[:, output]
    units = range(0, count, 1 + (count - 1) // _MOST_RAMPS)
    parts = MLP.from_layers(hidden)(x)[:, units] * weights[units]
    is_few = count <= _MOST_NAMED and len(hidden) == 1
    many = colormaps["viridis"](np.linspace(0, 0.9, len(units)))
    colours = colormaps["tab10"](units) if is_few else many

    figure = canvas.new_figure(13 if is_few else 11, 4.2, title)
    left, right = figure.subplots(1, 2)
    left.set_prop_cycle(color=colours)
    lines = left.plot(x, parts, linewidth=1.2)
    right.plot(x, network(x)[:, output], color="black", zorder=0)
    if len(hidden) == 1 and hidden[0].activation == "relu":
        slopes, biases = hidden[0].augmented()[units].T
        bends = -biases / np.where(slopes, slopes, np.nan)
        seen = (x[0] <= bends) & (bends <= x[-1])
        dots: dict[str, Any] = {"s": 36 if is_few else 12, "c": colours[seen], "zorder": 3}
        left.scatter(bends[seen], 0 * bends[seen], **dots)
        right.scatter(bends[seen], network(bends[seen, None])[:, output], **dots)
    # Far from zero, as a year is, the leading digits of w·x and b cancel.
    write = partial(plain_number, digits=3 + math.ceil(np.log10(abs(x).max() / np.ptp(x))))
    *gains, level = map(write, last.augmented()[output])
    if is_few:
        names = [f"{gains[i]} · {unit_formula(hidden[0], i, write)}" for i in units]
        figure.legend(lines, names, loc="outside left center", frameon=False)
    some = f"{len(units)} of " if len(units) < count else ""
    left.set(title=f"{some}{counted(count, 'hidden unit')}, each times its weight", xlabel="x")
    what = "The network" if last.activation == "identity" else "Before the last activation"
    right.set(title=f"{what}: their sum, plus the bias {level}", xlabel="x")
    return figure


def loss_curves(model: Any, *, ax: Axes | None = None, title: str | None = None) -> Figure:
    """Draw the training loss of the last fit, and any validation loss with its best epoch."""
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
    # An MLPClassifier or MLPRegressor keeps the epoch with the best score.
    if merits := getattr(model, "validation_scores_", None) or [-loss for loss in validation]:
        best = int(np.nanargmax(merits)) + 1
        ax.axvline(best, color=GREY, linestyle=":", label=f"best epoch: {best}")
    both = [*training, *validation]
    scale = "log" if 0 < 10 * min(both) < max(both) else "linear"
    ax.set(xlabel="Epoch", ylabel="Loss", yscale=scale)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend()
    return canvas.figure_of(ax)


def _function_for(network: MLP, f: Callable[..., Any], box: Box) -> Function:
    function = Function(f, box)
    if function.n_outputs != network.n_outputs:
        raise InputError(f"f has {function.n_outputs} output(s), the network {network.n_outputs}.")
    return function


def _box_of(model: Any, domain: Any) -> Box:
    domain = getattr(model, "domain", None) if domain is None else domain
    if domain is None:
        raise InputError("A network has no domain of its own. Pass one, as in domain=(0, 1).")
    box, n_inputs = Box(domain), mlp_of(model).n_inputs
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
    knots = _knots_of(mlp_of(model), box)
    grid = box.place(np.linspace(-1, 1, _GRID))
    worst = np.asarray(getattr(model, "worst_point", box.low)).clip(box.low, box.high)
    return np.unique(np.concatenate([grid, knots[:: 1 + len(knots) // _GRID], worst]))[:, None]
