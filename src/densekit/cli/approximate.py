"""densekit approximate: a formula as a small network."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from densekit.cli.options import Jobs, Json
from densekit.cli.output import check_output, say, say_json, say_rows, warn
from densekit.errors import InputError

if TYPE_CHECKING:
    from densekit.approximation import Approximation
    from densekit.approximation.expression import Expression

_PICTURES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")
_EXPORTS = (".onnx", ".c")
_USUAL_TOL = "0.001"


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
    tol: Annotated[
        str | None,
        typer.Option(
            metavar="ERROR",
            help="The largest absolute error, or one for each output: 0.1,1e-6.  "
            f"[default: {_USUAL_TOL}, unless there is --rtol or --max-width]",
        ),
    ] = None,
    rtol: Annotated[
        str | None,
        typer.Option(metavar="SHARE", help="The largest relative error. It adds to --tol."),
    ] = None,
    dtype: Annotated[
        str, typer.Option(metavar="NAME", help="The network's precision: float64 or float32.")
    ] = "float64",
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
    if tol is None and rtol is None and max_width is None:
        tol = _USUAL_TOL
    pairs, variables = parse_domain(domain)
    f = Expression(expression, variables)
    found = approximation.approximate(
        f,
        pairs,
        _numbers(tol, "--tol"),
        rtol=_numbers(rtol, "--rtol") or 0,
        dtype=dtype,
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


def _numbers(text: str | None, option: str) -> float | list[float] | None:
    if text is None:
        return None
    try:
        values = [float(part) for part in text.split(",")]
    except ValueError:
        raise InputError(
            f"{option} {text} is not valid. Give a number, or one for each output: 0.1,1e-6."
        ) from None
    return values if values[1:] else values[0]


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
    if as_json:
        errors = "max_error", "max_errors", "max_relative_errors", "tol", "rtol", "worst_point"
        fields = "converged", *errors, "n_evaluations", "n_checked", "message", "activation"
        results = {name: getattr(found, name) for name in fields}
        say_json({**results, "dtype": network.dtype, "widths": network.widths, "files": files})
        return
    sizes = " → ".join(f"{size:,}" for size in [network.n_inputs, *network.widths])
    parameters = f"{network.n_parameters:,} parameters in {network.dtype}"
    say(f"Network: {sizes}, {found.activation}, {parameters}.")
    if not found.tolerance.is_uniform:
        pairs = enumerate(zip(found.max_errors, found.max_relative_errors, strict=True))
        rows = [(str(i), f"{error:.3g}", f"{relative:.3g}") for i, (error, relative) in pairs]
        say_rows([("Output", "Largest error", "Largest relative error"), *rows])
    if found.converged:
        say(found.message)
    if files:
        say(f"Wrote {', '.join(map(str, files))}.")
