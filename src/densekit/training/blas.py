"""A limit on BLAS's threads that several fits can hold at once."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

from densekit.fork_safe import process_lock

_libraries = cache(ThreadpoolController)  # Finding them takes milliseconds.
_lock = process_lock()
_limiters: list[Any] = []  # All that were made since the last time that no fit held a limit.
_held: list[int] = []


@contextmanager
def blas_threads(count: int) -> Iterator[None]:
    """Limit BLAS to `count` threads, or to fewer while another fit asks for fewer.

    The setting belongs to the whole process. threadpoolctl restores what it found, which for the
    second of two overlapping fits is the first one's limit, so only the last to leave restores.
    """
    with _lock:
        _held.append(count)
        _limiters.append(_libraries().limit(limits=min(_held), user_api="blas"))
    try:
        yield
    finally:
        with _lock:
            _held.remove(count)
            if not _held:
                _limiters[0].restore_original_limits()
                _limiters.clear()
