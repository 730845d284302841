import numpy as np  # noqa: F401  It loads BLAS.
from threadpoolctl import threadpool_info, threadpool_limits

from densekit.training.blas import blas_threads


def counts():
    return {found["num_threads"] for found in threadpool_info() if found["user_api"] == "blas"}


def test_overlapping_limits_give_the_threads_back_when_the_last_ends():
    with threadpool_limits(2, "blas"):
        before = counts()
        first, second = blas_threads(1), blas_threads(1)
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert min(counts()) == 1
        second.__exit__(None, None, None)
        assert counts() == before
