"""densekit approximate: a formula as a small network."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from densekit.cli.options import Jobs, Json
from densekit.cli.output import check_output, say, say_json, warn
from densekit.errors import InputError

if TYPE_CHECKING:
    from densekit.approximation import Approximation
    from densekit.approximation.expression import Expression

_PICTURES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")
_EXPORTS = (".onnx", ".c")


def _short_help(context: typer.Context, expression: str) -> str:
    if expression == "-h":
        say(context.get_help())
        raise typer.Exit
    return expression


def approximate(
    expression: Annotated[
        str,
        typer.Argument(
            metavar="EXPRESSION",
            help='Such as "sin(x) + 0.3x" or "x*exp(-y^2)".',
            callback=_short_help,
            is_eager=True,
        ),
    ],
    domain: Annotated[
        list[str],
        typer.Option(
            metavar="LOW:HIGH",
            help="Such as 0:2*pi. Repeat it for y and z, or name the variables: t=0:1.",
        ),
    ],
    tol: Annotated[float, typer.Option(metavar="ERROR", help="The largest absolute error.")] = 1e-3,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A model file, or NAME.onnx or NAME.c.")
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help=f"A picture: {', '.join(_PICTURES)}.")
    ] = None,
    activation: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="[default: relu for one variable, otherwise tanh]"),
    ] = None,
    time_limit: Annotated[float, typer.Option(metavar="SECONDS", help="When to give up.")] = 60,
    max_evaluations: Annotated[
        int | None, typer.Option(metavar="N", help="The most points to evaluate.")
    ] = None,
    max_width: Annotated[
        int | None, typer.Option(metavar="N", help="The most units in a layer.")
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="Seeds the random choices.")] = 0,
    jobs: Jobs = None,
    as_json: Json = False,
) -> None:
    """Build a small network that matches a formula to a tolerance.

    If the tolerance is not met, the best network is still written, and the exit status is 1.
    """
    from densekit import approximation
    from densekit.approximation.expression import Expression, parse_domain

    if out:
        check_output(out, "--out")
    if plot:
        check_output(plot, "--plot", *[out] if out else [])
        if plot.suffix.lower() not in _PICTURES:
            raise InputError(f"--plot {plot} must end in one of {', '.join(_PICTURES)}.")
    pairs, variables = parse_domain(domain)
    f = Expression(expression, variables)
    found = approximation.approximate(
        f,
        pairs,
        tol,
        activation=activation,
        time_limit=time_limit,
        max_evaluations=max_evaluations,
        max_width=max_width,
        random_state=seed,
        n_jobs=jobs,
    )
    files = _write_network(found, out) if out else []
    if plot:
        _write_picture(f, found, expression, [names[0] for names in variables], plot)
        files.append(plot)
    _print(found, files, as_json)
    if not found.converged:
        warn(found.message, "Error")
        raise typer.Exit(1)


def _write_network(found: "Approximation", path: Path) -> list[Path]:
    from densekit import storage

    if path.suffix.lower() in _EXPORTS:
        return storage.export(found.network, path)
    storage.save(found.network, path)
    return [path]


def _write_picture(
    f: "Expression", found: "Approximation", title: str, names: list[str], path: Path
) -> None:
    from matplotlib import pyplot

    from densekit import plots
    from densekit.formats.atomic import replacing

    if len(names) == 1:
        figure = plots.approximation(f, found, title=title)
        figure.axes[-1].set_xlabel(names[0], parse_math=False)
    else:
        figure = plots.error_map(f, found, names=names, title=title)
    with replacing(path) as temporary:
        figure.savefig(temporary, dpi=120)
    pyplot.close(figure)


def _print(found: "Approximation", files: list[Path], as_json: bool) -> None:
    network = found.network
    activation = network.layers[-2].activation
    if as_json:
        fields = "converged", "max_error", "tol", "worst_point", "n_evaluations", "message"
        results = {name: getattr(found, name) for name in fields}
        say_json({**results, "activation": activation, "widths": network.widths, "files": files})
        return
    sizes = " → ".join(f"{size:,}" for size in [network.n_inputs, *network.widths])
    say(f"Network: {sizes}, {activation}, {network.n_parameters:,} parameters.")
    if found.converged:
        say(found.message)
    if files:
        say(f"Wrote {', '.join(map(str, files))}.")
