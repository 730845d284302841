"""Limits on threads, cores and instructions, and child processes. This does not load NumPy."""

import ctypes
import multiprocessing
import os
import subprocess
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path


def limit_threads():
    """Give one thread to each library that has yet to load, here or in a child process."""
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", POLARS_MAX_THREADS="1")


def use_cores(count):
    """Confine the process, before any library starts its threads. JAX has no other control."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:count])
    os.environ["OMP_NUM_THREADS"] = str(count)
    if count == 1:
        os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false"


def limit_to_avx2():
    """Hide AVX-512 from each library that has yet to load here. It needs Linux and a C compiler."""
    if "avx512f" not in Path("/proc/cpuinfo").read_text("ascii"):
        return
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(__file__).with_name("hide_avx512.c"), f"{folder}/hide.so"
        subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source], check=True)
        if ctypes.CDLL(library).hide_avx512():
            raise SystemExit("This system cannot hide AVX-512 from the peers.")


def process_pool(n_workers=None):
    return ProcessPoolExecutor(n_workers, multiprocessing.get_context("spawn"))


def apart(function, *arguments):
    """Call the function in a new process, so that its peak memory is its own."""
    with process_pool(1) as pool:
        return pool.submit(function, *arguments).result()
