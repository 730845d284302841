"""Trains a search's networks on a cluster's workers, while joblib's Dask back end is active."""

import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from densekit.engine.samples import Samples
from densekit.tabular.members.training import NetworkTraining, TrainedModel
from densekit.tabular.options import Resources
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


def train_remotely(
    trainings: Sequence[NetworkTraining], resources: Resources, must_end: bool
) -> Ending:
    """The results are those of training here. If it `must_end`, the first gives one anyway."""
    import joblib

    until = time.time() + resources.seconds_left  # Machines share no monotonic clock.

    def call(training: NetworkTraining) -> Any:
        samples, split = training.samples, training.split()
        assert training.relevance
        relevance, no_rows = training.relevance(split.training), samples.take(split.held[:0])
        bare = replace(
            training, samples=no_rows, split=lambda: split, relevance=lambda _: relevance
        )
        # Arrays that are arguments of their own are sent once, however many calls use them.
        arrays = samples.inputs, samples.targets, samples.weights
        is_needed = must_end and training is trainings[0]
        return joblib.delayed(_train)(bare, resources.device, until, is_needed, *arrays)

    ending = Ending.FINISHED
    results = joblib.Parallel(-1, return_as="generator", batch_size=1)(map(call, trainings))
    for number, (own_ending, result) in enumerate(results):
        trainings[number].result = result
        ending = ending if own_ending is Ending.FINISHED else own_ending
        resources.on_progress((number + 1) / len(trainings))
    return ending


def _train(
    bare: NetworkTraining, device: str, until: float, must_end: bool, *arrays: Any
) -> tuple[Ending, TrainedModel | None]:
    inputs, targets, weights = arrays
    training = replace(bare, samples=Samples.of(inputs, targets, weights, inputs.dtype))
    ending = run([training.work(device, 1)], time_limit=until - time.time())
    if must_end:
        training.finish()
    return ending, training.result
