"""The one way into a tabular fit, for Python, the command and Dask.

`prepare_table` or `prepare_source` reads the table once and decides what its columns mean. The
caller may then show those decisions, before `train` takes its time.
"""

import math
from dataclasses import replace
from typing import Any, Protocol

from densekit.errors import InputError
from densekit.messages import Notice, progress
from densekit.tables.io.memory import Budget
from densekit.tables.io.sources import Source
from densekit.tables.preparation.roles import Roles
from densekit.tables.preparation.targets import TaskName
from densekit.tables.preparation.training_set import prepare
from densekit.tabular.finish.record import FitResult
from densekit.tabular.in_memory import InMemoryFit
from densekit.tabular.options import Resources, TabularOptions
from densekit.tabular.problem.problem import Problem
from densekit.tabular.streaming.checkpoint import Checkpoint
from densekit.tabular.streaming.job import StreamedJob
from densekit.tabular.streaming.local import StreamedFit
from densekit.training.driver import Ending
from densekit.validation import has_validation_rows

_TRAINING_SHARE = 0.95  # Of a time limit; the finish takes the rest.


class PreparedFit(Protocol):
    def run(self, resources: Resources) -> FitResult: ...


def prepare_table(
    X: Any, roles: Roles, task: TaskName | None, options: TabularOptions
) -> InMemoryFit:
    """Read a table that is in memory."""
    data = prepare(X, roles, task)
    return InMemoryFit(Problem.of(data, options), options, data)


def prepare_source(
    source: Source,
    roles: Roles,
    task: TaskName | None,
    options: TabularOptions,
    checkpoint: Checkpoint,
) -> InMemoryFit | StreamedFit:
    """Read files or a query: whole if they fit the memory limit, and otherwise in chunks."""
    table = None if checkpoint.is_required else source.whole(Budget.of(options.memory_limit))
    if table is None:
        job = StreamedJob.of(source.name, roles, task, options, checkpoint.open())
        return StreamedFit(source, job, checkpoint)
    return prepare_table(table, roles, task, options)


def with_validation_rows(fit: InMemoryFit | StreamedFit, X_val: Any, y_val: Any) -> PreparedFit:
    if not has_validation_rows(X_val, y_val):
        return fit
    if isinstance(fit, StreamedFit):
        raise InputError("A table read in chunks holds out its own rows. Omit X_val.")
    return replace(fit, problem=fit.problem.with_validation(X_val, y_val))


def train(fit: PreparedFit, options: TabularOptions, started: float) -> FitResult:
    """`started` is when the user's call began, by time.monotonic. The time limit runs from then."""
    deadline = started + _TRAINING_SHARE * (options.time_limit or math.inf)
    with progress("Training (Ctrl-C keeps the best so far)", live=options.verbose) as on_progress:
        result = fit.run(Resources(options.device, options.n_jobs, deadline, on_progress))
    texts = tuple(notice.redacted or notice.text for notice in result.notices)
    details = replace(result.record.tabular, notices=texts, options=options.saved())
    result = result._replace(record=replace(result.record, details=details))
    if result.ending is Ending.INTERRUPTED:
        notice = Notice("Training was interrupted; the best model so far is kept.", "interrupted")
        return result._replace(notices=(*result.notices, notice))
    return result
