"""The one way into a tabular fit, for Python, the command and Dask.

`prepare_table` or `prepare_source` reads the table once and decides what its columns mean. The
caller may then show those decisions, before `train` takes its time.
"""

import math
from typing import Any, Protocol

from densekit.messages import Notice, progress
from densekit.tables.io.memory import Budget
from densekit.tables.io.sources import Source
from densekit.tables.preparation.roles import Role, Roles
from densekit.tables.preparation.targets import TaskName
from densekit.tables.preparation.training_set import prepare
from densekit.tabular.finish.record import FitResult
from densekit.tabular.forecasting.recognition import fit_for
from densekit.tabular.in_memory import InMemoryFit
from densekit.tabular.options import Progress, Resources, TabularOptions
from densekit.tabular.streaming.checkpoint import Checkpoint
from densekit.tabular.streaming.job import StreamedJob
from densekit.tabular.streaming.local import StreamedFit
from densekit.training.driver import Ending

_TRAINING_SHARE = 0.95  # Of a time limit. The rest is for the steps that cannot be cut short.


class PreparedFit(Protocol):
    def run(self, resources: Resources) -> FitResult: ...


def prepare_table(
    X: Any, roles: Roles, task: TaskName | None, options: TabularOptions
) -> InMemoryFit:
    """Read a table that is in memory."""
    return fit_for(prepare(X, roles, task), options)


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
        job = StreamedJob(source.name, roles, task, options, checkpoint.open())
        return StreamedFit(source, job, checkpoint)
    return prepare_table(table, roles, task, options)


def train(
    fit: PreparedFit,
    options: TabularOptions,
    roles: Roles,
    started: float,
    on_progress: Progress | None = None,
) -> FitResult:
    """The time limit runs from `started`, by time.monotonic. `on_progress` replaces the bar."""
    deadline = started + _TRAINING_SHARE * (options.time_limit or math.inf)
    with progress("Training (Ctrl-C keeps the best so far)", live=options.verbose) as show:
        result = fit.run(Resources(options.device, options.n_jobs, deadline, on_progress or show))
    texts = tuple(notice.redacted or notice.text for notice in result.notices)
    weight = roles.others.get(Role.WEIGHT)
    name = weight if isinstance(weight, str | None) else ""
    result = result.with_details(notices=texts, options=options.saved(), weight_column=name)
    if result.ending is Ending.INTERRUPTED:
        notice = Notice("Training was interrupted; the best model so far is kept.", "interrupted")
        return result._replace(notices=(*result.notices, notice))
    return result
