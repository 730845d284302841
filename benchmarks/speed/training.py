"""Microseconds per training step through `MLP.fit`, beside scikit-learn, PyTorch and JAX."""

from functools import partial
from pathlib import Path
from typing import Annotated

from scipy.stats import gmean

from benchmarks.options import RandomShapes
from benchmarks.processes import use_cores
from benchmarks.shapes import chosen_shapes
from benchmarks.speed.peak import peak_gflops, processor_name
from benchmarks.speed.peers import PEERS, Job, PeerNames, with_densekit, with_drop_in
from benchmarks.timing import best_seconds


def measure(shape, jobs, threads, activation):
    """Return seconds per step. A timed call is 4 epochs, of fewer steps for the slow peers."""
    n_steps = min(max(round(5e9 / shape.step_flops), 8), 2000)
    contenders, steps = {}, {}
    for name, job in jobs.items():
        per_epoch = n_steps if name.startswith(("densekit", "jax")) else min(n_steps, 50)
        data = shape.data(per_epoch * shape.batch)
        contenders[name] = job(Job(shape, *data, 4, threads, activation=activation))
        steps[name] = 4 * per_epoch
    return {name: seconds / steps[name] for name, seconds in best_seconds(contenders, 3).items()}


def speed_up(seconds):
    """Return the fastest peer's time over densekit's best."""
    ours = min(value for name, value in seconds.items() if name.startswith("densekit"))
    peers = [value for name, value in seconds.items() if not name.startswith("densekit")]
    return min(peers, default=ours) / ours


def in_float32(seconds):
    return {name: value for name, value in seconds.items() if not name.endswith("bf16")}


def draw(results, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.4), layout="constrained")
    axes = figure.subplots()
    names = list(next(iter(results.values())))
    for number, name in enumerate(names):
        speeds = [min(list(row.values())[1:]) / row[name] for row in results.values()]
        places = [
            i + (number - (len(names) - 1) / 2) / (len(names) + 1) for i in range(len(speeds))
        ]
        colour = str(0.85 - 0.6 * number / len(names)) if number else "#d95f0e"
        bars = axes.bar(places, speeds, 1 / (len(names) + 1), label=name, color=colour)
        if not number:
            axes.bar_label(bars, fmt="%.1fx")
    axes.set_xticks(range(len(results)), results)
    axes.set(
        ylabel="speed relative to the fastest peer", title="Training in float32, by network shape"
    )
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(ncols=len(names), frameon=False)
    figure.savefig(path, dpi=100)


def main(
    *,
    threads: int = 1,
    random: RandomShapes = 0,
    seed: int = 0,
    peers: PeerNames = tuple(PEERS),
    drop_in: Annotated[bool, "time MLPRegressor.fit in place of MLP.fit"] = False,
    bfloat16: Annotated[bool, "time bfloat16 too, on each side"] = False,
    chart: Annotated[Path | None, "also draw the figures in this PNG file"] = None,
    activation: Annotated[str, "any other is timed without peers"] = "relu",
):
    use_cores(threads)
    peers = peers if activation == "relu" else []
    jobs = {"densekit": with_drop_in if drop_in else with_densekit}
    jobs |= {name: PEERS[name] for name in peers}
    if bfloat16:
        jobs |= {
            f"{name} bf16": partial(jobs[name], bfloat16=True)
            for name in ("densekit", "torch", "jax")
            if name in jobs
        }

    peak = peak_gflops() * threads
    print(f"{processor_name()}, {threads} thread(s), peak {peak:.0f} GFLOP/s; µs per step")
    print(f"{'shape':26}", *(f"{name:>13}" for name in jobs), " of peak  float32     best")
    results = {}
    for shape in chosen_shapes(random, seed):
        seconds = results[shape.name] = measure(shape, jobs, threads, activation)
        times = (f"{value * 1e6:13.2f}" for value in seconds.values())
        share = shape.step_flops / seconds["densekit"] / 1e9 / peak
        ratios = (f"{speed_up(row):7.2f}x" for row in (in_float32(seconds), seconds))
        print(f"{shape.name:26}", *times, f"{share:8.0%}", *ratios, flush=True)
    float32 = {name: in_float32(seconds) for name, seconds in results.items()}
    for title, rows in {"In float32": float32, "Each side at its best": results}.items():
        ratios = [speed_up(seconds) for seconds in rows.values()]
        print(f"{title}: geometric mean {gmean(ratios):.2f}x, least {min(ratios):.2f}x")
    if chart:
        draw(float32, chart)
