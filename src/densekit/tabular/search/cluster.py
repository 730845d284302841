"""Trains a search's networks on a cluster's workers, while joblib's Dask back end is active."""

import sys
import time
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from densekit.engine.samples import Samples
from densekit.spec.arrays import Array
from densekit.tabular.members.training import FoldModel, MemberRun, RunSpec
from densekit.tabular.options import Resources
from densekit.tabular.problem.splits import Split
from densekit.training.driver import Ending, run


def has_cluster() -> bool:
    """False inside a search that is itself spread over the cluster, and so keeps it busy."""
    if not {"distributed", "joblib"} <= sys.modules.keys():
        return False
    from distributed import Client, get_worker
    from joblib.parallel import get_active_backend

    if not isinstance(getattr(get_active_backend()[0], "client", None), Client):
        return False
    try:
        get_worker()
    except ValueError:
        return True
    return False


def run_remotely(runs: Sequence[MemberRun], resources: Resources, must_end: bool) -> Ending:
    """The results are those of running here. If it `must_end`, the first gives a network anyway."""
    import joblib

    until = (
        time.time() + resources.deadline - time.monotonic()
    )  # Machines share no monotonic clock.

    def call(member: MemberRun) -> Any:
        # Arrays that are arguments of their own are sent once, however many calls use them.
        samples, split = member.samples, member.split()
        arrays = samples.inputs, samples.targets, samples.weights
        relevance = member.relevance(split.training) if member.spec.config.focus else None
        return joblib.delayed(_run)(
            member.spec, *arrays, split, relevance, until, must_end and member is runs[0]
        )

    ending = Ending.FINISHED
    results = joblib.Parallel(-1, return_as="generator", batch_size=1)(map(call, runs))
    for member, (own_ending, result) in zip(runs, results, strict=True):
        member.result = result
        ending = ending if own_ending is Ending.FINISHED else own_ending
        resources.report(fmean(each.done for each in runs))
    return ending


def _run(
    spec: RunSpec,
    inputs: Array,
    targets: Array,
    weights: Array | None,
    split: Split,
    relevance: Array,
    until: float,
    must_end: bool,
) -> tuple[Ending, FoldModel | None]:
    samples = Samples.of(inputs, targets, weights, inputs.dtype)
    member = MemberRun(spec, samples, lambda: split, lambda _: relevance)
    ending = run([member.work()], time_limit=until - time.time())
    if must_end:
        member.finish()
    return ending, member.result
