"""densekit fit: train a model on a table."""

from enum import StrEnum
from pathlib import Path
from time import monotonic
from typing import Annotated, Any

import typer

from densekit.cli import options
from densekit.cli.output import check_output, say, say_json
from densekit.errors import InputError


class Task(StrEnum):
    CLASSIFICATION = "classification"
    REGRESSION = "regression"


class Effort(StrEnum):
    FAST = "fast"
    DEFAULT = "default"
    BEST = "best"


def _column(text: str) -> Any:
    return typer.Option(metavar="COLUMN", help=text)


def fit(
    file: options.File,
    target: Annotated[list[str], _column("The column to predict; repeat for several numbers.")],
    out: Annotated[Path, typer.Option(metavar="MODEL", help="Where to save the model.")],
    task: Annotated[Task | None, typer.Option(help="[default: judged from the target]")] = None,
    effort: Annotated[Effort, typer.Option(help="Trades time for accuracy.")] = Effort.DEFAULT,
    time_limit: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Stop training after this long.")
    ] = None,
    memory_limit: options.MemoryLimit = None,
    checkpoint: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Train in pieces, saving progress here.  [default: MODEL.checkpoint]",
        ),
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on from the checkpoint, if there is one.")
    ] = False,
    categorical: Annotated[list[str] | None, _column("Treat as categories; repeatable.")] = None,
    numeric: Annotated[list[str] | None, _column("Treat as numbers; repeatable.")] = None,
    ignore: Annotated[list[str] | None, _column("Leave out; repeatable.")] = None,
    group: Annotated[str | None, _column("Validate on groups unseen in training.")] = None,
    time: Annotated[str | None, _column("Validate on the latest rows.")] = None,
    weight: Annotated[str | None, _column("How much each row counts.")] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write an HTML page about the model.")
    ] = None,
    seed: Annotated[
        int, typer.Option(metavar="N", min=0, max=2**32 - 1, help="Fixes every random choice.")
    ] = 0,
    jobs: options.Jobs = None,
    device: Annotated[str, typer.Option(metavar="NAME", help="cpu or cuda.")] = "cpu",
    sheet: options.Sheet = None,
    header_row: options.HeaderRow = None,
    decimal: options.Decimal = None,
    date_order: options.DateOrder = None,
    encoding: options.Encoding = None,
    json: options.Json = False,
) -> None:
    """Train a model on a table and save it."""
    from densekit.cli import describe
    from densekit.cli.training import Request, train
    from densekit.tables.io.sources import Files
    from densekit.tables.schema.roles import Roles

    started = monotonic()
    if str(out) == "-":
        raise InputError("--out must name a file, such as model.safetensors.")
    roles = Roles(target, categorical or (), numeric or (), ignore or (), group, time, weight, True)
    reading = options.read_options(sheet, header_row, decimal, date_order, encoding)
    files = Files.of(file, reading, roles.texts)
    check_output(out, "--out", file, *files.paths)
    if report:
        check_output(report, "--report", file, *files.paths, out)
    if checkpoint:
        check_output(checkpoint, "--checkpoint", *files.paths, out, report or out)
    settings: dict[str, Any] = {"effort": effort.value, "time_limit": time_limit, "verbose": True}
    settings |= {
        "memory_limit": memory_limit,
        "random_state": seed,
        "n_jobs": jobs,
        "device": device,
    }
    request = Request(files, roles, task.value if task else None, settings, out, checkpoint, resume)
    model, facts, reported = train(request, aside=json)

    validation = model.validation_
    say(aside=json)
    describe.say_validation(validation, aside=json)
    stopped = (
        "Interrupted. Saved the best model so far" if model.interrupted_ else "Saved the model"
    )
    say(f"{stopped} to {out} after {monotonic() - started:.1f} s.", aside=json)
    if report and not model.interrupted_:
        from densekit.report import write_report

        write_report(model, *reported(), report)
        say(f"Wrote the report to {report}.", aside=json)
    if json:
        outcome = {"validation": validation, "interrupted": model.interrupted_}
        say_json({"model": out, **facts, **outcome, "seconds": monotonic() - started})
    if model.interrupted_:
        raise typer.Exit(130)
