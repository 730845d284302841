"""A lock and a cached property that a forked child can use.

A fork copies a lock but not the thread that holds it, so the child would wait for ever.
"""

import os
import sys
import threading
from typing import TYPE_CHECKING

__all__ = ["cached_property", "process_lock"]


def process_lock() -> threading.Lock:
    """Return a lock that every fork waits for. It lasts as long as the process."""
    lock = threading.Lock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
        )
    return lock


if TYPE_CHECKING or sys.version_info >= (3, 12):
    from functools import cached_property  # noqa: TID251
else:

    class cached_property:
        """`functools.cached_property`, without the lock that it holds in Python 3.11."""

        def __init__(self, compute):
            self.compute, self.__doc__ = compute, compute.__doc__

        def __get__(self, instance, owner=None):
            if instance is None:
                return self
            return vars(instance).setdefault(self.compute.__name__, self.compute(instance))
