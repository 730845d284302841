"""A checkpoint is an ordinary model file, whose details also hold the state of its training."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from densekit.errors import InputError
from densekit.formats.atomic import PathLike, WriteError
from densekit.formats.model_file import read_record, write_record
from densekit.messages import warn
from densekit.spec.details import ResumePoint, TabularDetails, TrainingState
from densekit.spec.record import Record
from densekit.tabular.streaming.splits import SplitPlan

_LEAST_SECONDS = 5.0  # Between two checkpoints.
_MOST_SHARE = 0.02  # Of the time, for writing checkpoints.


class Checkpoint:
    """Where a streamed fit saves its progress, if anywhere.

    A path makes a fit streamed. One that is `optional` does so only if it is there to resume from.
    """

    def __init__(self, path: PathLike | None, resume: bool, optional: bool = False) -> None:
        if path is None and resume:
            raise InputError("resume=True needs the checkpoint's path, as checkpoint=.")
        self.path = None if path is None else Path(path).expanduser()
        self.is_resumed = bool(resume and self.path and self.path.exists())
        self.is_required = self.is_resumed or not (path is None or optional)
        self.saved: ResumePoint | None = None
        self._due = 0.0
        self._has_warned = False

    def open(self) -> int | None:
        """Check the path, and read the file if it is resumed. Return that fit's seed."""
        if self.path and not self.path.resolve().parent.is_dir():
            raise InputError(f"There is no folder for the checkpoint {self.path}. Create it first.")
        if self.path and self.path.exists():
            details = read_record(self.path).details
            if not isinstance(details, TabularDetails) or details.resume is None:
                raise InputError(f"{self.path} is a model, not a checkpoint. Choose another file.")
            self.saved = details.resume if self.is_resumed else None
        return self.saved.seed if self.saved else None

    def state(self, split: SplitPlan) -> TrainingState | None:
        if self.saved and self.saved.fingerprint != split.fingerprint:
            raise InputError(
                f"{self.path} was written for other rows, options or memory limit, or by another "
                "release of densekit. Give those of the first run, or do not resume."
            )
        return self.saved.state if self.saved else None

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def write(self, model: Callable[[], Record], state: TrainingState, split: SplitPlan) -> None:
        if self.path is None:
            return
        started, record = time.monotonic(), model()
        point = ResumePoint(state, split.fingerprint, split.job.seed)
        try:
            write_record(replace(record, details=replace(record.tabular, resume=point)), self.path)
        except WriteError as error:
            if error.kept:
                with suppress(OSError):
                    error.kept.unlink()
            if not self._has_warned:
                cause = "another program has it open" if error.kept else error.__cause__
                warn(f"The checkpoint {self.path} could not be written ({cause}). The fit goes on.")
            self._has_warned = True
        self._due = started + max(_LEAST_SECONDS, (time.monotonic() - started) / _MOST_SHARE)
