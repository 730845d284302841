"""The one way into a tabular fit, for Python, the command and Dask.

`prepare_arrays` or `prepare_source` reads the table once and decides what its columns mean. The
caller may then show those decisions, before `train` takes its time.
"""

import math
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from densekit.errors import InputError
from densekit.messages import Notice
from densekit.tables import as_frame, infer_schema, read_target
from densekit.tables.io.memory import Budget
from densekit.tables.io.sources import Source
from densekit.tables.schema.roles import Roles, prepare
from densekit.tables.schema.sparse import NARROW, as_compressed, as_dense, is_sparse, sparse_schema
from densekit.tables.schema.targets import TaskName
from densekit.tabular.in_memory import InMemoryFit
from densekit.tabular.options import Resources, TabularOptions, progress_bar
from densekit.tabular.problem import problem_of, read_problem, with_validation
from densekit.tabular.result import FitResult
from densekit.tabular.streaming.checkpoint import Checkpoint
from densekit.tabular.streaming.job import StreamedJob
from densekit.tabular.streaming.local import StreamedFit
from densekit.training.driver import Ending
from densekit.validation import has_validation_rows

_TRAINING_SHARE = 0.95  # Of a time limit; the finish takes the rest.


class PreparedFit(Protocol):
    def run(self, resources: Resources) -> FitResult: ...


def prepare_arrays(
    X: Any, y: Any, task: TaskName, options: TabularOptions, **arguments: Any
) -> InMemoryFit:
    """Read a frame or a matrix. `arguments` are sample_weight, groups and time, row by row."""
    if is_sparse(X) and X.shape[-1] > NARROW:
        if given := [name for name, value in options.overrides.items() if value is not None]:
            raise InputError(f"{given[0]}= is not for a wide sparse matrix. Leave it out.")
        X = as_compressed(X)
        table, schema = as_frame(np.zeros((X.shape[0], 1))), sparse_schema(X)
    else:
        X = as_dense(X) if is_sparse(X) else X
        table = as_frame(X)
        schema = infer_schema(table, **options.overrides)
    target = read_target(y, task)
    problem = read_problem(X, table, schema, target, options, **arguments)
    return InMemoryFit(problem, options, int((~target.present).sum()))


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
    data = prepare(table, roles, task)
    problem = problem_of(data, options)
    return InMemoryFit(problem, options, len(table) - len(data.y), data)


def with_validation_rows(fit: InMemoryFit | StreamedFit, X_val: Any, y_val: Any) -> PreparedFit:
    if not has_validation_rows(X_val, y_val):
        return fit
    if isinstance(fit, StreamedFit):
        raise InputError("A table read in chunks holds out its own rows. Omit X_val.")
    problem = with_validation(fit.problem, X_val, y_val, fit.options.class_weight)
    return replace(fit, problem=problem)


def train(fit: PreparedFit, options: TabularOptions, started: float) -> FitResult:
    """`started` is when the user's call began, by time.monotonic. The time limit runs from then."""
    deadline = started + _TRAINING_SHARE * (options.time_limit or math.inf)
    with progress_bar(options.verbose) as on_progress:
        result = fit.run(Resources(options.device, options.n_jobs, deadline, on_progress))
    texts = tuple(notice.text for notice in result.notices)
    details = replace(result.record.tabular, notices=texts, options=options.saved())
    result = result._replace(record=replace(result.record, details=details))
    if result.ending is Ending.INTERRUPTED:
        notice = Notice("Training was interrupted; the best model so far is kept.", "interrupted")
        return result._replace(notices=(*result.notices, notice))
    return result
