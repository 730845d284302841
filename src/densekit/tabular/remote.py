"""Runs trials on a cluster's workers while joblib's Dask back end is active."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import joblib
from joblib.parallel import get_active_backend

from densekit.engine.samples import Samples
from densekit.spec.arrays import Array
from densekit.tabular.splits import Split
from densekit.tabular.trials import Trial
from densekit.training.driver import Ending, run

_RESULTS = ("network", "outputs", "training_losses", "losses")


def has_cluster() -> bool:
    """Not inside a search that is itself spread over the cluster, and so keeps it busy."""
    if type(get_active_backend()[0]).__name__ != "DaskDistributedBackend":
        return False
    from distributed import get_worker

    try:
        get_worker()
    except ValueError:
        return True
    return False


def run_remotely(
    trials: Sequence[Trial], deadline: float, report: Callable[[], None], must_end: bool
) -> Ending:
    """The results are those of running here. If it `must_end`, the first gives a network anyway."""
    # Machines share no monotonic clock.
    until = time.time() + deadline - time.monotonic()

    def call(trial: Trial) -> Any:
        # Arrays that are arguments of their own are sent once, however many calls use them.
        samples, split = trial.samples, trial.split()
        hints = trial.relevance(split.training) if trial.design.focus else None
        bare = {"samples": None, "split": None, "relevance": None, "n_jobs": 1}
        arrays = samples.inputs, samples.targets, samples.weights
        return joblib.delayed(_run)(
            replace(trial, **bare),  # type: ignore[arg-type]
            *arrays,
            split,
            hints,
            until,
            must_end and trial is trials[0],
        )

    ending = Ending.FINISHED
    results = joblib.Parallel(-1, return_as="generator", batch_size=1)(map(call, trials))
    for trial, (own_ending, found) in zip(trials, results, strict=True):
        vars(trial).update(found)
        ending = ending if own_ending is Ending.FINISHED else own_ending
        report()
    return ending


def _run(
    trial: Trial,
    inputs: Array,
    targets: Array,
    weights: Array | None,
    split: Split,
    hints: Array,
    until: float,
    must_end: bool,
) -> tuple[Ending, dict[str, Any]]:
    samples = Samples.of(inputs, targets, weights, inputs.dtype)
    trial = replace(trial, samples=samples, split=lambda: split, relevance=lambda _: hints)
    ending = run([trial.work()], time_limit=until - time.time())
    if must_end and trial.network is None:
        trial.finish()
    return ending, {name: getattr(trial, name) for name in _RESULTS}
