"""Microseconds per training step through `MLP.fit`, beside scikit-learn, PyTorch and JAX."""

import argparse
import json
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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--random", type=int, default=0, help="use this many random shapes instead")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--peers", nargs="*", default=list(PEERS), choices=PEERS)
    parser.add_argument("--bfloat16", action="store_true", help="let the peers use bfloat16 too")
    parser.add_argument("--json", type=Path, help="also write the figures here")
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
    if options.json:
        options.json.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
