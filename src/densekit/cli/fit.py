"""densekit fit: train a model on a table."""

from contextlib import suppress
from dataclasses import asdict, replace
from enum import StrEnum
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Annotated, Any

import typer

from densekit.cli import options
from densekit.cli.output import check_output, say, say_json, say_notices
from densekit.errors import InputError

if TYPE_CHECKING:
    from densekit.tabular.in_memory import InMemoryFit
    from densekit.tabular.streaming.checkpoint import Checkpoint
    from densekit.tabular.streaming.local import StreamedFit


class TaskChoice(StrEnum):
    CLASSIFICATION = "classification"
    REGRESSION = "regression"


class EffortChoice(StrEnum):
    FAST = "fast"
    DEFAULT = "default"
    BEST = "best"


class LossChoice(StrEnum):
    SQUARED_ERROR = "squared_error"
    ABSOLUTE_ERROR = "absolute_error"
    POISSON = "poisson"
    QUANTILE = "quantile"


def _column(text: str) -> Any:
    return typer.Option(metavar="COLUMN", help=text)


@options.reads_tables
def fit(
    file: options.File,
    reading: options.Reading,
    target: Annotated[list[str], _column("The column to predict; repeat for several numbers.")],
    out: Annotated[Path, typer.Option(metavar="MODEL", help="Where to save the model.")],
    task: Annotated[
        TaskChoice | None, typer.Option(help="[default: judged from the target]")
    ] = None,
    surrogate: Annotated[
        bool,
        typer.Option("--surrogate", help="For 20 to 5,000 runs of a simulation, with error bars."),
    ] = False,
    effort: Annotated[
        EffortChoice, typer.Option(help="Trades time for accuracy.")
    ] = EffortChoice.DEFAULT,
    loss: Annotated[
        LossChoice | None, typer.Option(help="For a quantity.  [default: squared_error]")
    ] = None,
    quantile: Annotated[
        str | None, typer.Option(metavar="LEVELS", help="For --loss quantile, like 0.1,0.9.")
    ] = None,
    threshold: Annotated[
        str,
        typer.Option(
            metavar="P",
            help="Predict the positive class above this probability; or f1 or balanced_accuracy.",
        ),
    ] = "0.5",
    positive: Annotated[
        str | None, typer.Option(metavar="LABEL", help="The positive class.  [default: the second]")
    ] = None,
    class_weight: Annotated[
        str | None, typer.Option(metavar="balanced", help="Make every class count alike.")
    ] = None,
    time_limit: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Stop training after this long.")
    ] = None,
    memory_limit: options.MemoryLimit = None,
    checkpoint: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Train in chunks, saving progress here.  [default: MODEL.checkpoint]",
        ),
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on from the checkpoint, if there is one.")
    ] = False,
    categorical: Annotated[list[str] | None, _column("Treat as categories; repeatable.")] = None,
    numeric: Annotated[list[str] | None, _column("Treat as numbers; repeatable.")] = None,
    text: Annotated[list[str] | None, _column("Learn from the words; repeatable.")] = None,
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
    json: options.Json = False,
) -> None:
    """Train a model on a table and save it."""
    from densekit.cli import describe
    from densekit.formats.model_file import write_record
    from densekit.tables.io.sources import Files
    from densekit.tables.preparation.roles import Roles
    from densekit.tabular.fit import prepare_source, train
    from densekit.tabular.options import TabularOptions
    from densekit.tabular.streaming.local import StreamedFit
    from densekit.training.driver import Ending

    started = monotonic()
    if str(out) == "-":
        raise InputError("--out must name a file, such as model.safetensors.")
    overrides = {"categorical": categorical, "numeric": numeric, "text": text, "ignore": ignore}
    roles = Roles.of(
        list(dict.fromkeys(target)), overrides, sample_weight=weight, groups=group, time=time
    )
    roles = replace(roles, is_command=True)
    files = Files.of(file, reading, roles.texts)
    check_output(out, "--out", file, *files.paths)
    if surrogate:
        from densekit.cli import surrogate as command

        command.refuse_options(
            categorical=categorical,
            text=text,
            group=group,
            time=time,
            weight=weight,
            task=task is TaskChoice.CLASSIFICATION,
            effort=effort is not EffortChoice.DEFAULT,
            device=device != "cpu",
            memory_limit=memory_limit,
            checkpoint=checkpoint,
            resume=resume,
            report=report,
            loss=loss,
            quantile=quantile,
            threshold=threshold != "0.5",
            positive=positive,
            class_weight=class_weight,
        )
        command.fit(files, roles, out, time_limit, seed, jobs, json)
        return
    if report:
        check_output(report, "--report", file, *files.paths, out)
    if checkpoint:
        check_output(checkpoint, "--checkpoint", *files.paths, out, report or out)
        if not files.repeatable:
            raise InputError(f"{files.title} can be read only once. Give --checkpoint with files.")
    settings = TabularOptions(
        effort=effort.value,
        loss=loss.value if loss else "quantile" if quantile else "squared_error",
        quantile=_levels(quantile) if quantile else 0.5,
        threshold=_number_or_word(threshold),
        pos_label=positive,
        class_weight=class_weight,
        time_limit=time_limit,
        memory_limit=memory_limit,
        categorical=categorical,
        numeric=numeric,
        text=text,
        ignore=ignore,
        random_state=seed,
        n_jobs=jobs,
        device=device,
        verbose=True,
    )
    saved = _checkpoint(checkpoint, out, resume, aside=json)
    if task is None and (loss or quantile):
        task = TaskChoice.REGRESSION
    elif task is None and (positive or class_weight or settings.threshold != 0.5):
        task = TaskChoice.CLASSIFICATION
    prepared = prepare_source(files, roles, task.value if task else None, settings, saved)
    is_streamed = isinstance(prepared, StreamedFit)
    _announce(files.title, prepared, is_streamed, saved, aside=json)
    result = train(prepared, settings, started)
    write_record(result.record, out)

    interrupted, validation = result.ending is Ending.INTERRUPTED, result.record.tabular.validation
    say(aside=json)
    say_notices((n for n in result.notices if n not in prepared.problem.notices), aside=json)
    describe.say_validation(validation, aside=json)
    stopped = "Interrupted. Saved the best model so far" if interrupted else "Saved the model"
    say(f"{stopped} to {out} after {monotonic() - started:.1f} s.", aside=json)
    if is_streamed and saved.path and interrupted:
        say(f"To go on from {saved.path}, repeat the command with --resume.", aside=json)
    elif is_streamed and saved.path:
        with suppress(OSError):  # Another program may hold it open.
            saved.path.unlink()
    if report and not interrupted:
        from densekit.report import write_fit_report

        write_fit_report(result, *prepared.report_rows(), report, jobs)
        say(f"Wrote the report to {report}.", aside=json)
    if json:
        problem = prepared.problem
        say_json(
            {
                "model": out,
                "task": problem.target.task,
                "target": problem.target.names,
                "classes": problem.target.labels,
                "rows": prepared.n_rows,
                "rows_without_target": prepared.n_without_target,
                "streamed": is_streamed,
                "columns": describe.column_facts(problem.columns.schema),
                "notices": result.record.tabular.notices,
                "validation": asdict(validation),
                "interrupted": interrupted,
                "seconds": monotonic() - started,
            }
        )
    if interrupted:
        raise typer.Exit(130)


def _number_or_word(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def _levels(text: str) -> Any:
    levels = [_number_or_word(part) for part in text.split(",")]
    return levels if len(levels) > 1 else levels[0]


def _checkpoint(given: Path | None, out: Path, resume: bool, aside: bool) -> "Checkpoint":
    from densekit.tabular.streaming.checkpoint import Checkpoint

    if not given and out.exists() and not out.is_file():
        return Checkpoint(None, False)  # A device such as /dev/stdout has no folder to keep one in.
    path = given or out.with_name(f"{out.name}.checkpoint")
    checkpoint = Checkpoint(path, resume, optional=not given)
    if resume and not checkpoint.is_resumed:
        say(f"There is no checkpoint {path}, so training starts afresh.", aside=aside)
    return checkpoint


def _announce(
    title: str,
    prepared: "InMemoryFit | StreamedFit",
    is_streamed: bool,
    checkpoint: "Checkpoint",
    aside: bool,
) -> None:
    """Print every decision before the wait, so that a wrong one costs no time."""
    from densekit.cli.describe import say_columns
    from densekit.messages import counted, listed
    from densekit.spec.record import Classes

    problem, how = prepared.problem, ", in chunks" if is_streamed else ""
    target = problem.target
    among = "" if target.labels is None else f" among {listed(Classes(target.labels).texts, 5)}"
    say(f"{title}: training on {counted(prepared.n_rows, 'row')}{how}.", aside=aside)
    say(f"Target: {listed(target.names, 5)}, {target.task}{among}.", aside=aside)
    say(aside=aside)
    say_columns(problem.columns.schema, aside=aside)
    say_notices(problem.notices, aside=aside)
    if checkpoint.saved:
        done = checkpoint.saved.state.done
        say(f"Resuming from {checkpoint.path}, with {done:.0%} of the training done.", aside=aside)
