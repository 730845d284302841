"""The work of `densekit fit`: train in memory or in pieces, and save."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from time import monotonic
from typing import Any, NamedTuple

import densekit
from densekit.cli.announcing import announce, say_left_out
from densekit.cli.output import say
from densekit.errors import InputError
from densekit.tables import Table
from densekit.tables.io.memory import Budget
from densekit.tables.io.sources import Files
from densekit.tables.schema.roles import Roles, TrainingSet, prepare
from densekit.tables.schema.targets import Task, target_columns


@dataclass(frozen=True)
class Request:
    files: Files
    roles: Roles
    task: Task | None
    settings: dict[str, Any]  # For the estimator.
    out: Path
    checkpoint: Path | None
    resume: bool


class Trained(NamedTuple):
    model: Any
    facts: dict[str, Any]
    reported: Callable[[], tuple[Table, Table]]  # The features and targets for a report.


def train(request: Request, aside: bool) -> Trained:
    """The model is saved before this returns."""
    started, files = monotonic(), request.files
    if request.checkpoint and not files.repeatable:
        raise InputError(f"{files.title} can be read only once. Give --checkpoint with files.")
    checkpoint = request.checkpoint or request.out.with_name(f"{request.out.name}.checkpoint")
    budget = Budget.of(request.settings["memory_limit"])
    resuming = request.resume and checkpoint.expanduser().exists()
    if request.resume and not resuming:
        say(f"There is no checkpoint {checkpoint}, so training starts afresh.", aside=aside)
    if request.checkpoint or resuming or (table := files.whole(budget)) is None:
        return _in_pieces(request, checkpoint.expanduser(), started, aside)
    data = prepare(table, request.roles, request.task)
    facts = announce(data, None, aside)
    model = _estimator(request, data)
    model.fit(data.features, data.y, **data.fit_arguments)
    densekit.save(model, request.out)
    return Trained(model, facts, lambda: (data.features, data.y))


def _estimator(request: Request, data: TrainingSet) -> Any:
    kind = densekit.TabularRegressor if data.target.labels is None else densekit.TabularClassifier
    return kind(**request.settings, **dict[str, Any](data.overrides))


def _in_pieces(request: Request, path: Path, started: float, aside: bool) -> Trained:
    from densekit.tabular.streaming.checkpoint import Checkpoint
    from densekit.tabular.streaming.job import Job
    from densekit.tabular.streaming.local import StreamedFit

    # A device or a pipe, such as /dev/stdout, has no folder to keep a checkpoint in.
    has_place = request.checkpoint or request.out.is_file() or not request.out.exists()
    checkpoint = Checkpoint(path if has_place else None, bool(request.resume and has_place))
    job = Job.of(request.files.name, request.roles, request.task, request.settings, checkpoint.seed)
    streamed = StreamedFit(request.files, job, checkpoint)
    data = streamed.sample.data
    facts, model = announce(data, streamed.n_rows, aside), _estimator(request, data)
    if (resumed := checkpoint.done) is not None:
        say(f"Resuming from {path}, with {resumed:.0%} of the training done.", aside=aside)
    model._learn(streamed.run, model._deadline() - (monotonic() - started))
    densekit.save(model, request.out)
    say_left_out(n_without := streamed.n_without_target, aside)
    if model.interrupted_:
        say(f"To go on from {path}, repeat the command with --resume.", aside=aside)
    elif has_place:
        path.unlink(missing_ok=True)

    def reported() -> tuple[Table, Table]:
        table = streamed.held_out()
        return table, target_columns(table, data.y.names, data.target.task)

    facts |= {"rows": streamed.n_rows - n_without, "rows_without_target": n_without}
    return Trained(model, facts, reported)
