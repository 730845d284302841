"""A fit on one Dask worker and on two, on partitions sorted by the target, and with one killed.

python benchmarks/cluster.py FOLDER [--rows 1200000] [--effort default] [--kill] [--loss]

FOLDER is as for streaming.py. The workers are one-thread processes on the loopback address.
"""

import argparse
import os
import signal
import threading
import time
from pathlib import Path

import dask.dataframe as dd
import distributed
from streaming import apart, error_of, estimator, fit, frame, write_files

import densekit as dk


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


def measure(options, n_workers, kill_after=None):
    with cluster(n_workers) as workers, distributed.Client(workers) as client:
        client.run(warm_up)
        if kill_after:
            victim = min(client.run(os.getpid).values())
            threading.Timer(kill_after, os.kill, (victim, signal.SIGKILL)).start()
        table, started = dd.read_parquet(options.folder), time.perf_counter()
        with distributed.get_task_stream(client) as stream:
            model = dk.dask.fit(estimator(options, None), table, "y")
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


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=1_200_000)
    parser.add_argument("--effort", default="default")
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--kill", action="store_true", help="repeat, killing a worker half-way")
    parser.add_argument("--loss", action="store_true", help="compare with the in-memory fit")
    parser.add_argument("--threads", type=int, default=2, help="for the in-memory fit")
    options = parser.parse_args()
    if not any(options.folder.glob("*.parquet")):
        apart(write_files, options.folder, options.rows)

    times = []
    for n_workers in options.workers:
        seconds, error, tasks = measure(options, n_workers)
        times.append(seconds)
        print(f"{n_workers} worker(s): {seconds:.1f} s, {times[0] / seconds:.2f}x,", end=" ")
        print(f"squared error {error:.5f}\n  {describe_rounds(tasks, seconds)}", flush=True)
    if options.kill:
        seconds, again, _ = measure(options, n_workers, kill_after=seconds / 2)
        print(f"one killed: {seconds:.1f} s, {'the same' if again == error else 'another'} model")
    if options.loss:
        whole = apart(fit, options, "1TB")["error"]
        print(f"in-memory fit: squared error {whole:.5f}; Dask is {error / whole - 1:+.1%}")


if __name__ == "__main__":
    main()
