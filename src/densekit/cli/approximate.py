"""densekit approximate: a formula as a small network."""

from pathlib import Path
from typing import Annotated

import typer

from densekit.cli.options import Jobs, numbers, option
from densekit.cli.output import PICTURES, Outcome, check_output, check_picture, say, say_rows, warn

_EXPORTS = (".onnx", ".c")
_USUAL_TOL = "0.001"


def approximate(
    expression: Annotated[
        str, typer.Argument(metavar="EXPRESSION", help='Such as "sin(x) + 0.3x" or "x*exp(-y^2)".')
    ],
    domain: Annotated[
        list[str],
        option("LOW:HIGH", "Such as 0:2*pi. Repeat it for y and z, or name the variables: t=0:1."),
    ],
    tol: Annotated[
        str | None,
        option(
            "ERROR",
            "The largest absolute error, or one for each output: 0.1,1e-6.  "
            f"[default: {_USUAL_TOL}, unless there is --rtol or --max-width]",
        ),
    ] = None,
    rtol: Annotated[
        str | None, option("SHARE", "The largest relative error. It adds to --tol.")
    ] = None,
    dtype: Annotated[
        str, option("NAME", "The network's precision: float64 or float32.")
    ] = "float64",
    out: Annotated[Path | None, option("FILE", "A model file, or NAME.onnx or NAME.c.")] = None,
    plot: Annotated[Path | None, option("FILE", f"A picture: {', '.join(PICTURES)}.")] = None,
    activation: Annotated[
        str | None, option("NAME", "[default: relu for one variable, otherwise tanh]")
    ] = None,
    time_limit: Annotated[float, option("SECONDS", "When to give up.")] = 60,
    max_evaluations: Annotated[int | None, option("N", "The most points to evaluate.")] = None,
    max_width: Annotated[int | None, option("N", "The most units in a layer.")] = None,
    seed: Annotated[int, option("N", "Seeds the random choices.")] = 0,
    jobs: Jobs = None,
) -> Outcome:
    """Build a small network that matches a formula to a tolerance.

    If the tolerance is not met, the best network is still written, and the exit status is 1.
    """
    from densekit import approximation, storage
    from densekit.approximation.expression import Expression, parse_domain

    if out:
        check_output(out, "--out")
    if plot:
        check_picture(plot, *[out] if out else [])
    if tol is None and rtol is None and max_width is None:
        tol = _USUAL_TOL
    pairs, variables = parse_domain(domain)
    f = Expression(expression, variables)
    found = approximation.approximate(
        f,
        pairs,
        numbers(tol, "--tol"),
        rtol=numbers(rtol, "--rtol") or 0,
        dtype=dtype,
        activation=activation,
        time_limit=time_limit,
        max_evaluations=max_evaluations,
        max_width=max_width,
        random_state=seed,
        n_jobs=jobs,
    )
    files = [out] if out else []
    if out and out.suffix.lower() in _EXPORTS:
        files = storage.export(found.network, out)
    elif out:
        storage.save(found.network, out)
    if plot:
        from densekit import plots

        names = [spellings[0] for spellings in variables]
        if len(names) == 1:
            figure = plots.approximation(f, found, title=expression)
            figure.axes[-1].set_xlabel(names[0], parse_math=False)
        else:
            figure = plots.error_map(f, found, names=names, title=expression)
        plots.canvas.save(figure, plot, dpi=120)
        files.append(plot)

    network = found.network
    sizes = " → ".join(f"{size:,}" for size in [network.n_inputs, *network.widths])
    parameters = f"{network.n_parameters:,} parameters in {network.dtype}"
    say(f"Network: {sizes}, {found.activation}, {parameters}.")
    if not found.tolerance.is_uniform:
        each = enumerate(zip(found.max_errors, found.max_relative_errors, strict=True))
        rows = [(str(i), f"{error:.3g}", f"{relative:.3g}") for i, (error, relative) in each]
        say_rows([("Output", "Largest error", "Largest relative error"), *rows])
    if found.converged:
        say(found.message)
    if files:
        say(f"Wrote {', '.join(map(str, files))}.")
    if not found.converged:
        warn(found.message, "Error")
    errors = "max_error", "max_errors", "max_relative_errors", "tol", "rtol", "worst_point"
    fields = "converged", *errors, "n_evaluations", "n_checked", "message", "activation"
    facts = {name: getattr(found, name) for name in fields}
    facts |= {"dtype": network.dtype, "widths": network.widths, "files": files}
    return Outcome(facts, 0 if found.converged else 1)
