"""Training on a GPU: speed beside PyTorch and JAX, or the tabular losses beside the CPU's.

`--peers` offers two more variants, which are slower.
"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from scipy.stats import gmean

from benchmarks.options import RandomShapes
from benchmarks.processes import limit_threads, process_pool
from benchmarks.shapes import SHAPES, random_shapes
from benchmarks.speed.gpu_peers import STEPS_AT_ONCE, densekit_job, jax_job, torch_job
from benchmarks.table_folder import read_index
from benchmarks.timing import best_seconds
from densekit.engine.cuda.gpu import current_gpu

PEERS = {
    "torch": torch_job,
    "torch-fused": partial(torch_job, fused=True),
    "jax": jax_job,
    "jax-rolled": partial(jax_job, unroll=1),
}
LEAST_STEPS, LEAST_ROWS = 256, 32_768  # In an epoch.


def measure(shape, jobs, n_networks):
    """Return microseconds per step of the whole ensemble, over 20 epochs or about 200 TFLOP."""
    n_steps = max(LEAST_STEPS, LEAST_ROWS // shape.batch // STEPS_AT_ONCE * STEPS_AT_ONCE)
    X, y = shape.data(n_steps * shape.batch)
    n_epochs = int(np.clip(2e14 / (shape.step_flops * n_steps * n_networks), 2, 20))
    contenders = {name: job(shape, X, y, n_epochs, n_networks) for name, job in jobs.items()}

    def checked(name):
        # The targets are noise, on which a constant guess scores half the number of outputs.
        assert 0 < contenders[name]() < 0.75 * shape.sizes[-1], f"{name} does not learn."

    seconds = best_seconds({name: partial(checked, name) for name in contenders}, 2)
    return {name: value / (n_epochs * n_steps) * 1e6 for name, value in seconds.items()}


def compare_speed(shapes, jobs, n_networks):
    print(f"\n{n_networks} network(s) on the {current_gpu().name}; µs per step")
    print(f"{'shape':26}", *(f"{name:>12}" for name in jobs), "speed-up")
    ratios = []
    for shape in shapes:
        ours, *others = times = measure(shape, jobs, n_networks).values()
        ratios.append(min(others, default=ours) / ours)
        print(f"{shape.name:26}", *(f"{t:12.1f}" for t in times), f"{ratios[-1]:7.2f}x", flush=True)
    mean = gmean(ratios)
    print(f"Geometric mean {mean:.2f}x the fastest peer; least {min(ratios):.2f}x")


def compare_tables(folder, seed):
    """The CPU's fits run side by side, with one thread each."""
    limit_threads()
    from benchmarks.accuracy.accuracy import measure

    tables = read_index(folder)
    print(f"{'table':16}{'CPU loss':>12}{'GPU loss':>12}   ratio  CPU s  GPU s")
    ratios = []
    with process_pool() as pool:
        futures = [pool.submit(measure, folder, table, "default", seed) for table in tables]
        fitted = [measure(folder, table, "default", seed, device="cuda") for table in tables]
        for gpu, future in zip(fitted, futures, strict=True):
            cpu = future.result()
            ratios.append(gpu["loss"] / cpu["loss"])
            print(
                f"{gpu['table']:16}{cpu['loss']:12.5g}{gpu['loss']:12.5g}{ratios[-1]:8.4f}"
                f"{cpu['seconds']:7.1f}{gpu['seconds']:7.1f}"
            )
    print(f"The GPU's loss is {gmean(ratios):.4f} of the CPU's in geometric mean")


def main(
    *,
    networks: Annotated[Sequence[int], "numbers of networks"] = (1, 32),
    shapes: Sequence[str] = tuple(shape.name for shape in SHAPES),
    random: RandomShapes = 0,
    peers: Sequence[Literal[*PEERS]] = ("torch", "jax"),
    tables: Annotated[Path | None, "compare losses on this folder's tables"] = None,
    seed: int = 0,
):
    if tables:
        return compare_tables(tables, seed)
    chosen = list(random_shapes(random, seed)) or [each for each in SHAPES if each.name in shapes]
    jobs = {"densekit": densekit_job} | {name: PEERS[name] for name in peers}
    for n_networks in networks:
        compare_speed(chosen, jobs, n_networks)
    return None
