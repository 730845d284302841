"""densekit fit: train a model on a table."""

from contextlib import suppress
from dataclasses import replace
from inspect import signature
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from densekit.cli import options
from densekit.cli.options import numbers, option
from densekit.cli.output import Outcome, check_output, say, say_notices
from densekit.errors import InputError
from densekit.messages import counted, listed

if TYPE_CHECKING:
    from densekit.tables.io.sources import Files
    from densekit.tables.preparation.roles import Roles

TaskName = Literal["classification", "regression"]
EffortName = Literal["fast", "default", "best"]
LossName = Literal["squared_error", "absolute_error", "poisson", "gamma", "tweedie", "quantile"]

# Any other option of `fit` is for tabular models alone, and refused with --surrogate.
_FOR_ANY = {"file", "target", "out", "surrogate", "time_limit", "seed", "jobs"}
_FOR_ANY |= {"categorical", "numeric", "ignore"}


def _column(text: str) -> Any:
    return option("COLUMN", text)


def fit(
    context: typer.Context,
    file: options.File,
    reading: options.Reading,
    target: Annotated[list[str], _column("The column to predict; repeat for several.")],
    out: Annotated[Path, option("MODEL", "Where to save the model.")],
    task: Annotated[TaskName | None, typer.Option(help="[default: judged from the target]")] = None,
    surrogate: Annotated[
        bool,
        typer.Option("--surrogate", help="For 20 to 5,000 runs of a simulation, with error bars."),
    ] = False,
    effort: Annotated[EffortName, typer.Option(help="Trades time for accuracy.")] = "default",
    loss: Annotated[
        LossName | None, typer.Option(help="For a quantity.  [default: squared_error]")
    ] = None,
    quantile: Annotated[str | None, option("LEVELS", "For --loss quantile, like 0.1,0.9.")] = None,
    power: Annotated[float, option("P", "For --loss tweedie: 1 is Poisson, and 2 is gamma.")] = 1.5,
    threshold: Annotated[
        str,
        option(
            "P", "Predict the positive class above this probability; or f1 or balanced_accuracy."
        ),
    ] = "0.5",
    positive: Annotated[
        str | None, option("LABEL", "The positive class.  [default: the second]")
    ] = None,
    class_weight: Annotated[str | None, option("balanced", "Make every class count alike.")] = None,
    time_limit: Annotated[float | None, option("SECONDS", "Stop training after this long.")] = None,
    memory_limit: options.MemoryLimit = None,
    checkpoint: Annotated[
        Path | None,
        option("FILE", "Train in chunks, saving progress here.  [default: MODEL.checkpoint]"),
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on from the checkpoint, if there is one.")
    ] = False,
    categorical: Annotated[list[str] | None, _column("Treat as categories; repeatable.")] = None,
    numeric: Annotated[list[str] | None, _column("Treat as numbers; repeatable.")] = None,
    text: Annotated[list[str] | None, _column("Learn from the words; repeatable.")] = None,
    ignore: Annotated[list[str] | None, _column("Leave out; repeatable.")] = None,
    increasing: Annotated[
        list[str] | None, _column("The prediction may only rise with it; repeatable.")
    ] = None,
    decreasing: Annotated[
        list[str] | None, _column("The prediction may only fall with it; repeatable.")
    ] = None,
    group: Annotated[str | None, _column("Validate on groups unseen in training.")] = None,
    time: Annotated[str | None, _column("Forecast, and validate on the latest rows.")] = None,
    key: Annotated[
        list[str] | None, _column("Tells a forecast's series apart; repeatable.  [default: found]")
    ] = None,
    weight: Annotated[str | None, _column("How much each row counts.")] = None,
    report: Annotated[Path | None, option("FILE", "Write an HTML page about the model.")] = None,
    seed: Annotated[int, option("N", "Fixes every random choice.", min=0, max=2**32 - 1)] = 0,
    jobs: options.Jobs = None,
    device: Annotated[str, option("NAME", "cpu or cuda.")] = "cpu",
) -> Outcome:
    """Train a model on a table and save it."""
    from densekit.cli import describe
    from densekit.formats.model_file import write_record
    from densekit.spec.record import Classes
    from densekit.tables.io.sources import Files
    from densekit.tables.preparation.roles import Roles
    from densekit.tabular.fit import prepare_source, train
    from densekit.tabular.options import TabularOptions
    from densekit.tabular.streaming.checkpoint import Checkpoint
    from densekit.tabular.streaming.local import StreamedFit
    from densekit.training.driver import Ending

    started = monotonic()
    if str(out) == "-":
        raise InputError("--out must name a file, such as model.safetensors.")
    if surrogate:
        _refuse_tabular_options(context)
    if both := set(increasing or ()) & set(decreasing or ()):
        raise InputError(f"{listed(sorted(both))} is both --increasing and --decreasing. Drop one.")
    directions = dict.fromkeys(increasing or (), 1) | dict.fromkeys(decreasing or (), -1)
    settings = TabularOptions(
        effort=effort,
        loss=loss or ("quantile" if quantile else "squared_error"),
        quantile=numbers(quantile, "--quantile") if quantile else 0.5,
        power=power,
        threshold=threshold if threshold[:1].isalpha() else numbers(threshold, "--threshold"),
        pos_label=positive,
        class_weight=class_weight,
        time_limit=time_limit,
        memory_limit=memory_limit,
        categorical=categorical,
        numeric=numeric,
        text=text,
        ignore=ignore,
        monotonic_cst=directions or None,
        random_state=seed,
        n_jobs=jobs,
        device=device,
        verbose=True,
    )
    others = {"sample_weight": weight, "groups": group, "time": time}
    roles = Roles.of(list(dict.fromkeys(target)), settings.overrides, key or None, **others)
    roles = replace(roles, is_command=True)
    files = Files.of(file, reading, roles.texts)
    check_output(out, "--out", file, *files.paths)
    if surrogate:
        return _fit_surrogate(files, roles, out, time_limit, seed, jobs)
    if report:
        check_output(report, "--report", file, *files.paths, out)
    if checkpoint:
        check_output(checkpoint, "--checkpoint", *files.paths, out, report or out)
        if not files.repeatable:
            raise InputError(f"{files.title} can be read only once. Give --checkpoint with files.")
    # A device such as /dev/stdout has no folder to keep a checkpoint in.
    beside = out.with_name(f"{out.name}.checkpoint") if out.is_file() or not out.exists() else None
    path = checkpoint or beside
    saved = Checkpoint(path, resume and bool(path), optional=not checkpoint)
    if resume and path and not saved.is_resumed:
        say(f"There is no checkpoint {path}, so training starts afresh.")
    if task is None and (loss or quantile):
        task = "regression"
    elif task is None and (positive or class_weight or settings.threshold != 0.5):
        task = "classification"
    prepared = prepare_source(files, roles, task, settings, saved)
    problem, is_streamed = prepared.problem, isinstance(prepared, StreamedFit)
    if report:
        from densekit.report.evidence import check_reportable

        check_reportable(problem.target.multilabel)
    # Every decision is printed before the wait, so that a wrong one costs no time.
    names, kind, labels = problem.target.names, problem.target.task, problem.target.labels
    among = "" if labels is None else f" among {listed(Classes(labels).texts, 5)}"
    how = ", in chunks" if is_streamed else ""
    say(f"{files.title}: training on {counted(prepared.n_rows, 'row')}{how}.")
    say(f"Target: {listed(names, 5)}, {kind}{among}.")
    facts: dict[str, Any] = {"model": out, "task": kind, "target": names, "classes": labels}
    facts |= describe.say_columns(problem.columns.schema)
    say_notices(problem.notices)
    if saved.saved:
        say(f"Resuming from {saved.path}, with {saved.saved.state.done:.0%} of the training done.")
    result = train(prepared, settings, roles, started)
    write_record(result.record, out)

    interrupted, details = result.ending is Ending.INTERRUPTED, result.record.tabular
    say()
    say_notices(notice for notice in result.notices if notice not in problem.notices)
    facts |= describe.say_directions(result.record) | describe.say_series(result.record)
    facts |= describe.say_validation(details.validation)
    stopped = "Interrupted. Saved the best model so far" if interrupted else "Saved the model"
    say(f"{stopped} to {out} after {monotonic() - started:.1f} s.")
    if is_streamed and saved.path and interrupted:
        say(f"To go on from {saved.path}, repeat the command with --resume.")
    elif is_streamed and saved.path:
        with suppress(OSError):  # Another program may hold it open.
            saved.path.unlink()
    if report and not interrupted:
        from densekit.report import write_fit_report

        write_fit_report(result, *prepared.report_rows(), report, jobs)
        say(f"Wrote the report to {report}.")
    facts |= {
        "rows": prepared.n_rows,
        "rows_without_target": prepared.n_without_target,
        "streamed": is_streamed,
        "notices": details.notices,
        "interrupted": interrupted,
        "seconds": monotonic() - started,
    }
    return Outcome(facts, 130 if interrupted else 0)


def _refuse_tabular_options(context: typer.Context) -> None:
    defaults = {name: each.default for name, each in signature(fit).parameters.items()}
    defaults["task"] = "regression"
    for name, value in context.params.items():
        if name not in _FOR_ANY and value not in (None, (), defaults.get(name, value)):
            spelt = name.replace("_", "-")
            raise InputError(f"--surrogate cannot use --{spelt}. Leave one of them out.")


def _fit_surrogate(
    files: "Files", roles: "Roles", out: Path, time_limit: float | None, seed: int, jobs: int | None
) -> Outcome:
    from densekit.approximation.surrogate.fit import fit_record
    from densekit.approximation.surrogate.training_runs import runs_of_source
    from densekit.cli.describe import say_surrogate
    from densekit.formats.model_file import write_record

    started, runs = monotonic(), runs_of_source(files, roles)
    say(f"{files.title}: fitting a surrogate to {counted(len(runs.X), 'run')}.")
    say(f"Target: {listed(runs.output_names, 5)}.")
    say_notices(runs.notices)
    record, notices = fit_record(runs, time_limit, seed, jobs, validate=True)
    say_notices(notices)
    write_record(record, out)
    facts = {"model": out, "target": runs.output_names, **say_surrogate(record)}
    say(f"\nSaved the model to {out} after {monotonic() - started:.1f} s.")
    return Outcome(facts | {"seconds": monotonic() - started})
