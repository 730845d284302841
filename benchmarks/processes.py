"""Limits on threads and cores, and child processes. Importing this does not load NumPy."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor


def limit_threads():
    """Give one thread to each library that has yet to load, here or in a child process."""
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", POLARS_MAX_THREADS="1")


def use_cores(count):
    """Confine the process, before any library starts its threads. JAX has no other control."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:count])
    os.environ["OMP_NUM_THREADS"] = str(count)
    if count == 1:
        os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false"


def process_pool(n_workers=None):
    return ProcessPoolExecutor(n_workers, multiprocessing.get_context("spawn"))


def apart(function, *arguments):
    """Call the function in a new process, so that its peak memory is its own."""
    with process_pool(1) as pool:
        return pool.submit(function, *arguments).result()
