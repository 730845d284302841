"""What the user asked of a fit, checked once, and what the fit may spend."""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from numbers import Integral
from typing import Any

from densekit.engine.threads import check_n_jobs
from densekit.tables.io.memory import Budget, Limit
from densekit.tables.table import Selection
from densekit.tabular.portfolio import EFFORTS
from densekit.validation import Seed, amount, choice, generator

OVERRIDES = ("categorical", "numeric", "ignore")


@dataclass(frozen=True, kw_only=True)
class TabularOptions:
    """The estimators' parameters, which `BaseTabular` describes."""

    effort: str = "default"
    time_limit: float | None = None
    memory_limit: Limit = None
    categorical: Selection = None
    numeric: Selection = None
    ignore: Selection = None
    class_weight: Any = None
    random_state: Seed = None
    n_jobs: int | None = None
    device: str = "cpu"
    verbose: bool = False

    def __post_init__(self) -> None:
        choice(self.effort, "effort", EFFORTS)
        if self.time_limit is not None:
            amount(self.time_limit, "time_limit", zero=False)
        if self.memory_limit is not None:
            Budget.of(self.memory_limit)
        generator(self.random_state)
        check_n_jobs(self.n_jobs)

    @property
    def overrides(self) -> dict[str, Selection]:
        return {name: getattr(self, name) for name in OVERRIDES}

    def deciding(self) -> tuple[Any, ...]:
        """Return the options that decide what is learnt from given columns."""
        return self.effort, self.class_weight

    def saved(self) -> dict[str, Any]:
        """Return the options as a model file can hold them."""
        options = {field.name: getattr(self, field.name) for field in fields(self)}
        if not isinstance(self.random_state, Integral):
            options["random_state"] = None
        for name in OVERRIDES:
            if not isinstance(options[name], str | Integral | None):
                options[name] = list(options[name])
        return options


@dataclass(frozen=True)
class Resources:
    """Where a search runs, until when, and whom it tells of its progress."""

    device: str = "cpu"
    n_jobs: int | None = None
    deadline: float = math.inf  # By time.monotonic.
    on_progress: Callable[[float], None] | None = None  # Takes the share of the work that is done.


@contextmanager
def progress_bar(wanted: bool) -> Iterator[Callable[[float], None] | None]:
    """Yield a function that takes the share done, or None if there is no terminal to show it on."""
    if not (wanted and sys.stderr.isatty()):
        yield None
        return
    from rich.console import Console
    from rich.progress import Progress, TimeElapsedColumn

    columns = *Progress.get_default_columns()[:-1], TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Training (Ctrl-C keeps the best so far)", total=1)
        yield lambda done: bar.update(task, completed=done)
