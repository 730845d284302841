"""The picture of a solved equation: each output, and the equation's residual."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from densekit.errors import InputError
from densekit.messages import listed
from densekit.plots import canvas
from densekit.plots.canvas import BLUE, GREEN

_LINE_SIZE, _MAP_SIZE = 2001, 201
_COLUMNS = 3


def solution(
    found: Any,
    *,
    over: Sequence[str] | None = None,
    at: Mapping[str, float] | None = None,
    title: str | None = None,
) -> Figure:
    """Draw the result of `solve`, and its residuals, as curves or as maps.

    `over` names one or two coordinates; by default they are the first that `at` does not fix. The
    others are held at their values in `at`, or else at the centre of their ranges.
    """
    if not hasattr(found, "_candidate"):
        raise InputError(f"found is a {type(found).__name__}. Give the result of solve.")
    candidate, fixed = found._candidate, {} if at is None else at
    problem, box = candidate.problem, candidate.problem.box
    held = problem.domain.part(dict(fixed), "at").fixed
    free = [name for name in problem.coordinates if name not in fixed]
    names = free[:2] if over is None else [over] if isinstance(over, str) else list(over)
    if len(names) not in (1, 2) or len(set(names) & set(free)) < len(names):
        raise InputError(
            f"over={names} is not valid. Name one or two of {listed(problem.coordinates, 10)} "
            "that `at` does not fix."
        )
    axes = [problem.coordinates.index(name) for name in names]
    size, held = _MAP_SIZE if axes[1:] else _LINE_SIZE, np.where(np.isnan(held), box.centre, held)
    ticks = box.place(np.linspace(-1, 1, size)[:, None])[:, axes].T
    points = np.tile(held, (size ** len(axes), 1))
    points[:, axes] = np.reshape(np.meshgrid(*ticks), (len(axes), -1)).T
    residuals = candidate.residuals(problem.terms[0], points)
    panels = np.vstack([candidate.values(points), residuals])
    panels = np.ma.masked_invalid(np.where(problem.domain.contains(points), panels, np.nan))
    numbers = [f" {n + 1}" if len(residuals) > 1 else "" for n in range(len(residuals))]
    captions = problem.outputs + [f"Residual{number}" for number in numbers]

    columns = 2 if len(panels) in (2, 4) else _COLUMNS
    rows = -(-len(panels) // columns)
    figure = canvas.new_figure(4.8 * columns, 3.8 * rows, title)
    for number, (caption, values) in enumerate(zip(captions, panels, strict=True)):
        ax, largest = figure.add_subplot(rows, columns, number + 1), abs(values).filled(0).max()
        colours: dict[str, Any] = {}
        if number >= len(problem.outputs):
            caption += f", at most {largest:.3g} here"
            colours = {"vmin": -largest, "vmax": largest, "cmap": "RdBu_r"}
        if axes[1:]:
            mesh = ax.pcolormesh(*ticks, values.reshape(size, size), rasterized=True, **colours)
            figure.colorbar(mesh, ax=ax)
            ax.set_ylabel(names[1], parse_math=False)
        else:
            ax.plot(ticks[0], values, color=BLUE)
        for term in problem.data:
            if term.output == number and box.dimensions == 1:
                ax.plot(term.region.given, term.measured, ".", color=GREEN, zorder=0)
        ax.set_title(caption, loc="right" if colours else "center", parse_math=False)
        ax.set_xlabel(names[0], parse_math=False)
    if len(axes) < box.dimensions:
        held[axes] = np.nan
        figure.supxlabel(
            canvas.wrapped(f"At {problem.domain.describe(held)}", figure), parse_math=False
        )
    return figure
