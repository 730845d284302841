"""Training on files that exceed the memory limit: peak memory, speed and loss.

The folder is filled with Parquet files, sorted by the target, unless it has some. Every fit has
its own process. "memory" compares a streamed fit with the same networks trained for as many steps
on the same rows held in memory. "loss" compares it with the estimator's in-memory fit.
"""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
import polars as pl

import densekit as dk
from benchmarks.processes import apart
from benchmarks.speed.scaling import NOISE, peak_megabytes, table

N_COLUMNS = 30
FILE_ROWS = 1_000_000


class StreamingJob(NamedTuple):
    folder: Path
    effort: str
    threads: int

    def estimator(self, memory_limit):
        settings = {"effort": self.effort, "n_jobs": self.threads, "random_state": 0}
        return dk.TabularRegressor(memory_limit=memory_limit, **settings)


def frame(n_rows, seed):
    X, y = table(n_rows, N_COLUMNS, seed)
    return pl.DataFrame(X, [f"x{n}" for n in range(N_COLUMNS)]).with_columns(y=y)


def write_files(folder, n_rows):
    """Each file holds one range of the target, in order."""
    n_files = max(n_rows // FILE_ROWS, 4)
    edges = np.quantile(frame(200_000, 0)["y"], np.arange(1, n_files) / n_files)
    folder.mkdir(parents=True, exist_ok=True)
    for seed in range(n_files):
        rows = frame(n_rows // n_files, 10 + seed)
        for number in range(n_files):
            own = rows.filter(np.digitize(rows["y"], edges) == number)
            own.write_ipc(folder / f"{number}-{seed}.ipc")
    for number in range(n_files):
        parts = sorted(folder.glob(f"{number}-*.ipc"))
        pl.concat(map(pl.read_ipc, parts)).sort("y").write_parquet(folder / f"{number}.parquet")
        for part in parts:
            part.unlink()


def fill(folder, n_rows):
    if not any(folder.glob("*.parquet")):
        apart(write_files, folder, n_rows)


def error_of(predict):
    """The mean squared error on new rows."""
    test = frame(200_000, 1)
    return float(np.mean((predict(test.drop("y")) - test["y"].to_numpy()) ** 2))


def fit(job, memory_limit):
    model, started = job.estimator(memory_limit), time.perf_counter()
    model.fit(job.folder, "y")
    seconds, peak = time.perf_counter() - started, peak_megabytes()
    return {"seconds": seconds, "peak": peak, "error": error_of(model.predict), "model": model}


def preparation(job, n_rows):
    """The task, features and configs of a streamed fit, from a sample."""
    from densekit.tables import infer_schema, read_columns, read_target
    from densekit.tabular.features.layout import choose_features
    from densekit.tabular.members.plan import streamed_configs
    from densekit.tabular.options import TabularOptions
    from densekit.tabular.problem.regression import choose_task

    sample, rows = frame(100_000, 2), np.arange(100_000)
    target, schema = read_target(sample["y"]), infer_schema(sample.drop("y"))
    task = choose_task(target, rows, np.ones(len(rows)), True, TabularOptions())
    layout = choose_features(read_columns(sample, schema), rows, {}, n_rows, {}).layout
    portfolio = TabularOptions(effort=job.effort).portfolio
    return schema, task, layout, streamed_configs(portfolio, layout, task, n_rows)


def in_memory(job, n_rows, peer_share):
    """Read and encode everything once, then train with nothing else going on."""
    from densekit.engine.cpu.inference.encoder import Encoder
    from densekit.engine.cpu.training.shuffling import shuffled
    from densekit.engine.samples import Samples
    from densekit.tables import read_columns
    from densekit.tabular.members.network import initial_network, recipe_of
    from densekit.training.driver import run
    from densekit.training.loop import Fit
    from densekit.training.trainer import Trainer

    schema, task, layout, configs = preparation(job, n_rows)
    started, rng = time.perf_counter(), np.random.default_rng(0)
    rows = pl.read_parquet(job.folder / "*.parquet")
    inputs = Encoder(layout.features)(
        read_columns(rows, schema).values, range(n_rows), np.dtype("f4")
    )
    transform = task.transforms["plain"]
    samples = Samples.of(
        inputs, transform.targets(task.values(rows["y"].to_numpy()[:, None])), None, inputs.dtype
    )
    del rows
    encoded = time.perf_counter()

    def work(config, rng):
        network = initial_network(config, layout, transform, rng)
        recipe = recipe_of(config, network.architecture, transform)
        n_jobs = max(job.threads // len(configs), 1)
        n_steps = int(peer_share * config.n_steps)
        n_seen = n_steps * config.batch_size
        orders = (
            shuffled(np.arange(n_rows), rng)[: n_seen - start] for start in range(0, n_seen, n_rows)
        )
        rounds = ((samples, order) for order in orders)
        return Fit(lambda: Trainer(network, recipe, n_steps=n_steps, n_jobs=n_jobs), rounds)

    fits = list(map(work, configs, rng.spawn(len(configs))))
    run([fit.work() for fit in fits], n_jobs=job.threads)
    training = (time.perf_counter() - encoded) / peer_share
    return {"seconds": encoded - started + training, "training": training, "peak": peak_megabytes()}


def scikit_learn(job, n_rows, peer_rows, dtype):
    """Reading, scaling and `partial_fit` are timed on some rows, and scaled to all the passes."""
    from sklearn.neural_network import MLPRegressor
    from sklearn.preprocessing import StandardScaler
    from threadpoolctl import threadpool_limits

    configs = preparation(job, n_rows)[-1]
    models = [MLPRegressor(hidden_layer_sizes=d.hidden, batch_size=d.batch_size) for d in configs]
    started = time.perf_counter()
    rows = pl.read_parquet(job.folder / "0.parquet", n_rows=peer_rows)
    X, y = rows.drop("y").to_numpy(order="c").astype(dtype), rows["y"].to_numpy().astype(dtype)
    scaler = StandardScaler().partial_fit(X)
    X = scaler.transform(X)
    per_row = (time.perf_counter() - started) / len(X)
    passes = [config.n_steps * config.batch_size / n_rows for config in configs]
    seconds = per_row * n_rows * max(passes)
    for model, own in zip(models, passes, strict=True):
        timings = []
        for threads in {1, job.threads}:
            with threadpool_limits(threads):
                started = time.perf_counter()
                model.partial_fit(X, y)
                timings.append(time.perf_counter() - started)
        seconds += min(timings) / len(X) * n_rows * own
    return {
        "seconds": seconds,
        "rows": len(X),
        "networks": [d.hidden for d in configs],
        "passes": max(passes),
    }


def main(
    folder: Path,
    comparisons: Annotated[Sequence[str], "memory, scikit-learn or loss"] = (),
    *,
    rows: int = 20_000_000,
    limit: str = "1GB",
    effort: str = "default",
    threads: int = 2,
    peer_rows: Annotated[int, "that scikit-learn is timed on"] = 200_000,
    peer_share: Annotated[float, "of the steps timed in memory"] = 1,
):
    fill(folder, rows)
    job = StreamingJob(folder, effort, threads)
    n_rows = pl.scan_parquet(folder / "*.parquet").select(pl.len()).collect().item()

    ours = apart(fit, job, limit)
    print(f"{n_rows:,} rows, {ours['model'].validation_['method']}")
    print(f"streamed: {ours['seconds']:.1f} s, peak {ours['peak']:.0f} MB,", end=" ")
    print(f"squared error {ours['error']:.4f} (the noise gives {NOISE**2})", flush=True)
    if "memory" in comparisons:
        peer = apart(in_memory, job, n_rows, peer_share)
        print(f"in memory: {peer['seconds']:.1f} s, peak {peer['peak']:.0f} MB;", end=" ")
        print(f"streamed runs at {peer['seconds'] / ours['seconds']:.0%} of its rate", end=" ")
        print(f"({peer['training'] / ours['seconds']:.0%} of its training alone)", flush=True)
    for dtype in ("float64", "float32") if "scikit-learn" in comparisons else ():
        peer = apart(scikit_learn, job, n_rows, peer_rows, dtype)
        print(f"partial_fit, {dtype}, {peer['networks']}, {peer['passes']:.1f} passes:", end=" ")
        print(f"{peer['seconds']:.0f} s, going by {peer['rows']:,} rows;", end=" ")
        print(f"streamed is {peer['seconds'] / ours['seconds']:.1f}x as fast", flush=True)
    if "loss" in comparisons:
        peer = apart(fit, job, "1TB")
        print(f"in-memory fit: {peer['seconds']:.1f} s,", end=" ")
        print(f"squared error {peer['error']:.4f};", end=" ")
        print(f"streamed is {ours['error'] / peer['error'] - 1:+.1%}")
