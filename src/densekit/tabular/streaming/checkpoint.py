"""A checkpoint is an ordinary model file, whose details also hold the state of its training."""

import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from densekit.errors import InputError
from densekit.formats.atomic import PathLike
from densekit.formats.model_file import read_record, refusing, write_record
from densekit.spec.details import ResumePoint, TabularDetails
from densekit.spec.record import Record
from densekit.tabular.streaming.outline import Outline
from densekit.tabular.streaming.progress import Progress

_LEAST_SECONDS = 5.0
_MOST_SHARE = 0.02  # Of the time, for writing checkpoints.


class Checkpoint:
    def __init__(self, path: PathLike | None, resume: bool) -> None:
        if path is None and resume:
            raise InputError("resume=True needs the checkpoint's path, as checkpoint=.")
        self.path = None if path is None else Path(path).expanduser()
        self._saved: ResumePoint | None = None
        self._due = 0.0
        if self.path and not self.path.resolve().parent.is_dir():
            raise InputError(f"There is no folder for the checkpoint {path}. Create it first.")
        if self.path and self.path.exists():
            details = read_record(self.path).details
            saved = details.resume if isinstance(details, TabularDetails) else None
            if saved is None:
                raise InputError(f"{path} is a model, not a checkpoint. Choose another file.")
            self._saved = saved if resume else None

    @property
    def seed(self) -> int | None:
        return None if self._saved is None else int(self._saved.seed)

    @property
    def done(self) -> float | None:
        return None if self._saved is None else float(self._saved.state.done)

    def progress(self, outline: Outline) -> Progress | None:
        if self._saved is None or self.path is None:
            return None
        if self._saved.fingerprint != outline.fingerprint:
            raise InputError(
                f"{self.path} was written for other rows, options or memory limit. Give those of "
                "the first run, or do not resume."
            )
        with refusing(self.path):
            return Progress.from_details(self._saved.state)

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def write(
        self, conclude: Callable[[Progress], Record], progress: Progress, outline: Outline
    ) -> None:
        if self.path is None:
            return
        started, record = time.monotonic(), conclude(progress)
        saved = ResumePoint(progress.as_details(), outline.fingerprint, outline.job.seed)
        write_record(replace(record, details=replace(record.tabular, resume=saved)), self.path)
        self._due = started + max(_LEAST_SECONDS, (time.monotonic() - started) / _MOST_SHARE)
