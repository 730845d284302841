"""Whether polars can work in this process.

A fork copies polars' thread pool without its threads, so in the child a query waits for ever.
"""

import os
import sys
import threading

import polars as pl

from densekit.errors import UnavailableError

_PATIENCE = 20  # Twentieths of a second for a trivial query to finish.


class _Pool:
    works: bool | None = None  # None until it is first needed in this process.
    is_forked = False


def _after_fork() -> None:
    _Pool.is_forked = True
    _Pool.works = None if _Pool.works is None else False


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def polars_works() -> bool:
    """Call this before any query. Reading a frame's cells out is no query, and always works."""
    if _Pool.works is None:
        _Pool.works = not (_Pool.is_forked or _is_forked_worker()) or _answers_a_query()
    return _Pool.works


def require_polars() -> None:
    if not polars_works():
        raise UnavailableError(
            "This process was forked from one that had used polars, whose threads a fork does not "
            "copy. Here a model can predict from records, arrays and frames, but cannot be fitted "
            'or read a file. Start workers with multiprocessing.get_context("spawn").'
        )


def _is_forked_worker() -> bool:
    """This module may have been imported only after the fork."""
    module = sys.modules.get("multiprocessing")
    if module is None or module.parent_process() is None:
        return False
    return module.get_start_method(allow_none=True) in ("fork", "forkserver")


def _answers_a_query() -> bool:
    """The parent may have run queries of its own, and polars has no way to ask."""
    done = threading.Event()

    def query() -> None:
        pl.LazyFrame({"a": [1, 2]}).select(pl.col("a").sum()).collect()
        _Pool.works = True  # Even if the answer comes late, on a busy machine.
        done.set()

    threading.Thread(target=query, daemon=True).start()
    # Many short waits, so that time spent suspended counts as only one.
    return any(done.wait(0.05) for _ in range(_PATIENCE))
