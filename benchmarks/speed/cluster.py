"""A fit on one Dask worker and on two, on partitions sorted by the target, and with one killed.

The folder is as for `streaming`. The workers are one-thread processes on the loopback address.
"""

import os
import signal
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import dask.dataframe as dd
import distributed

import densekit as dk
from benchmarks.processes import apart
from benchmarks.speed.streaming import StreamingJob, error_of, fill, fit, frame


def cluster(n_workers):
    return distributed.LocalCluster(
        n_workers=n_workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        silence_logs=100,
    )


def warm_up():
    """Imports and machine code are the same for any number of workers."""
    dk.TabularRegressor(effort="fast").fit(frame(50, 0).drop("y"), frame(50, 0)["y"])


def measure(job, n_workers, kill_after=None):
    with cluster(n_workers) as workers, distributed.Client(workers) as client:
        client.run(warm_up)
        if kill_after:
            victim = min(client.run(os.getpid).values())
            threading.Timer(kill_after, os.kill, (victim, signal.SIGKILL)).start()
        table, started = dd.read_parquet(job.folder), time.perf_counter()
        with distributed.get_task_stream(client) as stream:
            model = dk.dask.fit(job.estimator(None), table, "y")
        seconds = time.perf_counter() - started
    return seconds, error_of(model.predict), stream.data


def describe_rounds(tasks, seconds):
    rounds = [task for task in tasks if "train_round" in str(task["key"])]
    spans = [s for task in rounds for s in task["startstops"] if s["action"] == "compute"]
    count = len(rounds) / len({task["worker"] for task in rounds})
    computing = sum(span["stop"] - span["start"] for span in spans) / len(spans)
    training = max(span["stop"] for span in spans) - min(span["start"] for span in spans)
    finish = next(task for task in tasks if "finish" in str(task["key"]))["startstops"][-1]
    return (
        f"{count:.0f} rounds: {computing:.2f} s of computing, {training / count - computing:.2f} s "
        f"of waiting for a worker; {seconds - training:.1f} s outside the rounds, of which "
        f"{finish['stop'] - finish['start']:.1f} s to finish"
    )


def main(
    folder: Path,
    *,
    rows: int = 1_200_000,
    effort: str = "default",
    workers: Sequence[int] = (1, 2),
    kill: Annotated[bool, "repeat, killing a worker half-way"] = False,
    loss: Annotated[bool, "compare with the in-memory fit"] = False,
    threads: Annotated[int, "for the in-memory fit"] = 2,
):
    fill(folder, rows)
    job, times = StreamingJob(folder, effort, threads), []
    for n_workers in workers:
        seconds, error, tasks = measure(job, n_workers)
        times.append(seconds)
        print(f"{n_workers} worker(s): {seconds:.1f} s, {times[0] / seconds:.2f}x,", end=" ")
        print(f"squared error {error:.5f}\n  {describe_rounds(tasks, seconds)}", flush=True)
    if kill:
        seconds, again, _ = measure(job, n_workers, kill_after=seconds / 2)
        print(f"one killed: {seconds:.1f} s, {'the same' if again == error else 'another'} model")
    if loss:
        whole = apart(fit, job, "1TB")["error"]
        print(f"in-memory fit: squared error {whole:.5f}; Dask is {error / whole - 1:+.1%}")
