"""Runs fits to their end, on threads or together on a device, under Ctrl-C and a time limit."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Sequence
from enum import Enum, auto
from typing import Any, TypeVar

from densekit.engine.threads import share, useful_threads

T = TypeVar("T")
# Work that pauses about every 50 ms. Whoever drives it can report progress, stop, or let other
# work join the same device call.
Work = Generator[None, None, T]


class Ending(Enum):
    FINISHED = auto()
    OUT_OF_TIME = auto()
    INTERRUPTED = auto()


def complete(work: Work[T]) -> T:
    """Run work to its end in this thread, and return its result."""
    try:
        while True:
            next(work)
    except StopIteration as end:
        result: T = end.value
        return result


def run(
    works: Sequence[Work[Any]],
    *,
    n_jobs: int | None = 1,
    together: bool = False,
    time_limit: float | None = None,
    on_progress: Callable[[], None] | None = None,
    clock: Callable[[], float] = time.monotonic,
) -> Ending:
    """Run the works in order on `n_jobs` threads, or all in turns on this thread if `together`.

    Ctrl-C or the time limit closes the works that are under way and starts no more; the first has
    always begun. `on_progress` is called from this thread, between device calls.
    """
    deadline = math.inf if time_limit is None else clock() + time_limit
    driver = _Driver(works, lambda: clock() > deadline, on_progress)
    try:
        if together:
            driver.take_turns(list(works), leader=True)
        else:
            share(driver.work_through_queue, useful_threads(n_jobs, len(works)))
    except KeyboardInterrupt:
        driver.ending = Ending.INTERRUPTED
    return driver.ending


class _Driver:
    def __init__(
        self,
        works: Sequence[Work[Any]],
        is_late: Callable[[], bool],
        on_progress: Callable[[], None] | None,
    ) -> None:
        self.ending = Ending.FINISHED
        self._waiting = deque(works)
        self._unfinished = set(works)
        self._is_late, self._on_progress = is_late, on_progress
        self._over = threading.Event()

    def work_through_queue(self, thread: int) -> None:
        try:
            while not self._over.is_set():
                try:
                    work = self._waiting.popleft()
                except IndexError:
                    break
                self.take_turns([work], leader=thread == 0)
            while thread == 0 and self._unfinished and not self._over.wait(0.05):
                self._look_around(leader=True)
        except BaseException:
            self._over.set()
            raise

    def take_turns(self, works: list[Work[Any]], leader: bool) -> None:
        try:
            while works:
                for work in list(works):
                    if next(work, Ending.FINISHED) is Ending.FINISHED:
                        works.remove(work)
                        self._unfinished.discard(work)
                self._look_around(leader)
                if self._over.is_set():
                    break
        finally:
            for work in works:
                work.close()

    def _look_around(self, leader: bool) -> None:
        if leader and self._on_progress:
            self._on_progress()
        if not self._unfinished:
            self._over.set()
        elif self._is_late():
            self.ending = Ending.OUT_OF_TIME
            self._over.set()
