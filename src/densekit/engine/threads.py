"""How many threads to use, and the pool that runs them."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import cache
from numbers import Integral
from queue import SimpleQueue

from densekit.errors import InputError

_MOST_THREADS = 256


def check_n_jobs(n_jobs: object) -> None:
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise InputError(f"n_jobs={n_jobs!r} is not valid. Use 1 or more, or None for all cores.")


def thread_count(n_jobs: int | None) -> int:
    """None means all the cores that the process may use; -1 too, -2 all but one, and so on."""
    check_n_jobs(n_jobs)
    if n_jobs is not None and n_jobs > 0:
        return min(int(n_jobs), _MOST_THREADS)
    cores = _usable_cores()
    # This is how joblib and Dask tell a worker its share of the machine.
    limit = os.environ.get("OMP_NUM_THREADS", "")
    if limit.isdecimal():
        cores = min(cores, int(limit))
    return max(1, cores + 1 + (n_jobs or -1))


def useful_threads(n_jobs: int | None, shares: float) -> int:
    """Return how many threads to use for work that would repay this many."""
    return min(thread_count(n_jobs), int(shares)) if shares >= 2 else 1


@cache
def _usable_cores() -> int:
    try:
        import joblib  # Slow to import, and small jobs never ask.
    except RuntimeError:  # It registers an exit handler, which fails once the main thread ends.
        return 1
    return min(int(joblib.cpu_count()), _MOST_THREADS)


class _ThreadPool:
    """Daemon threads, started as they are needed.

    ThreadPoolExecutor refuses work, and cannot even be imported, once the main thread has ended.
    """

    def __init__(self) -> None:
        self._queue: SimpleQueue[tuple[Future[None], Callable[[int], object], int]] = SimpleQueue()
        self._idle = threading.Semaphore(0)
        self._unstarted = threading.Semaphore(_MOST_THREADS)

    def submit(self, work: Callable[[int], object], number: int) -> Future[None]:
        """If no thread can be had, the work never starts."""
        future: Future[None] = Future()
        if self._idle.acquire(blocking=False) or self._start_thread():
            self._queue.put((future, work, number))
        return future

    def _start_thread(self) -> bool:
        if not self._unstarted.acquire(blocking=False):
            return False
        try:
            threading.Thread(target=self._serve, name="densekit", daemon=True).start()
        except RuntimeError:  # Python is shutting down, or the system allows no more threads.
            self._unstarted.release()
            return False
        return True

    def _serve(self) -> None:
        while True:
            self._run(*self._queue.get())
            self._idle.release()

    def _run(self, future: Future[None], work: Callable[[int], object], number: int) -> None:
        if future.set_running_or_notify_cancel():
            try:
                work(number)
            except BaseException as error:
                future.set_exception(error)
            else:
                future.set_result(None)


_pool = cache(_ThreadPool)

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # A child inherits no threads.


def share(work: Callable[[int], object], n_threads: int) -> None:
    """Run work(0) here and offer work(1), work(2)… to other threads.

    work(0) must be able to do the whole job, since a helper that starts late is cancelled.
    """
    if n_threads == 1:
        work(0)
        return
    helpers = [_pool().submit(work, number) for number in range(1, n_threads)]
    try:
        work(0)
    finally:
        started = [helper for helper in helpers if not helper.cancel()]
        wait(started)
    for helper in started:
        helper.result()


def share_blocks(
    starts: Iterable[int], work: Callable[[Iterator[int]], object], n_threads: int
) -> None:
    """Give each thread's `work` the starts that it claims. An error or Ctrl-C stops the others."""
    waiting = deque(starts)

    def claimed() -> Iterator[int]:
        with suppress(IndexError):
            while True:
                yield waiting.popleft()

    def run(_: int) -> None:
        try:
            work(claimed())
        finally:
            waiting.clear()

    share(run, n_threads)
