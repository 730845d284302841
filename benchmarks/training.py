"""Microseconds per training step through `MLP.fit`, beside scikit-learn, PyTorch and JAX."""

import argparse
from functools import partial
from pathlib import Path

from peak import peak_gflops
from peers import PEERS, Job, use_cores, with_densekit
from shapes import SHAPES, best_seconds, geometric_mean, random_shapes


def measure(shape, jobs, threads):
    """Return seconds per step. A timed call is 4 epochs, of fewer steps for the slow peers."""
    n_steps = min(max(round(5e9 / shape.step_flops), 8), 2000)
    contenders, steps = {}, {}
    for name, job in jobs.items():
        per_epoch = n_steps if name.startswith(("densekit", "jax")) else min(n_steps, 50)
        contenders[name] = job(Job(shape, *shape.data(per_epoch * shape.batch), 4, threads))
        steps[name] = 4 * per_epoch
    return {name: seconds / steps[name] for name, seconds in best_seconds(contenders, 3).items()}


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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--random", type=int, default=0, help="use this many random shapes instead")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--peers", nargs="*", default=list(PEERS), choices=PEERS)
    parser.add_argument("--bfloat16", action="store_true", help="let the peers use bfloat16 too")
    parser.add_argument("--chart", type=Path, help="also draw the figures in this PNG file")
    options = parser.parse_args()
    use_cores(options.threads)
    jobs = {"densekit": with_densekit} | {name: PEERS[name] for name in options.peers}
    if options.bfloat16:
        jobs |= {
            f"{name} bf16": partial(jobs[name], bfloat16=True)
            for name in ("torch", "jax")
            if name in jobs
        }

    peak = peak_gflops() * options.threads
    print(f"Peak {peak:.0f} GFLOP/s on {options.threads} thread(s); µs per step")
    print(f"{'shape':26}", *(f"{name:>10}" for name in jobs), "speed-up  of peak")
    results, ratios = {}, []
    for shape in random_shapes(options.random, options.seed) if options.random else SHAPES:
        seconds = results[shape.name] = measure(shape, jobs, options.threads)
        ours, *others = seconds.values()
        ratios.append(min(others, default=ours) / ours)
        times = (f"{value * 1e6:10.1f}" for value in seconds.values())
        share = shape.step_flops / ours / 1e9 / peak
        print(f"{shape.name:26}", *times, f"{ratios[-1]:7.2f}x {share:8.0%}", flush=True)
    print(
        f"Geometric mean {geometric_mean(ratios):.2f}x the fastest peer; least {min(ratios):.2f}x"
    )
    if options.chart:
        draw(results, options.chart)


if __name__ == "__main__":
    main()
