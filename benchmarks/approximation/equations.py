"""`solve` beside DeepXDE: how much sooner it reaches DeepXDE's error, and its error in that time.

Times are processor seconds on one thread, and errors are relative L2 errors. `solve` runs once on
each problem, with a tolerance that it cannot meet, for DeepXDE's time or its own default limit if
that is shorter. After each round it is judged on the network that Ctrl-C would have returned.
"""

import json
import math
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import Annotated

import numpy as np

import densekit as dk
from benchmarks.approximation import deepxde_equations
from benchmarks.approximation.equation_problems import PROBLEMS, SET_ASIDE

TOL, DEFAULT_SECONDS = 1e-9, 60


def peer_result(name, steps, cache):
    known = json.loads(cache.read_text()) if cache and cache.exists() else {}
    if (key := f"{name} {steps}") not in known:
        known[key] = deepxde_equations.solve(name, steps)
        if cache:
            cache.write_text(json.dumps(known, indent=1))
    return known[key]


def compare(name, seconds, peer_seconds, peer_error, peer_constants):
    """Return how many times sooner, and how many times lower."""
    problem, rounds = PROBLEMS[name], []
    arguments, began = problem.arguments(), time.process_time()
    found = dk.solve(
        **arguments,
        tol=TOL,
        time_limit=min(seconds, peer_seconds),
        n_jobs=1,
        _clock=time.process_time,
        _on_round=lambda best: rounds.append((time.process_time() - began, best)),
    )
    used, error = time.process_time() - began, problem.error(found.network)
    reached = (at for at, best in rounds if problem.error(best.mlp()) <= peer_error)
    first = next(reached, math.inf)
    print(
        f"{name + '*' * (name in SET_ASIDE):16} {peer_seconds:7.0f} {peer_error:8.1e} "
        f"{first:10.2f} {peer_seconds / first:7.0f} {used:7.0f} {error:8.1e} "
        f"{peer_error / error:8.3g}",
        flush=True,
    )
    for constant, truth in problem.truth.items():
        print(
            f"  {constant} = {truth:.5g}: DeepXDE {peer_constants[constant]:.5g}, solve "
            f"{found.constants[constant]:.5g} ± {found.standard_errors[constant]:.2g}"
        )
    return peer_seconds / first, peer_error / error


def main(
    *,
    only: Annotated[Sequence[str], "names of problems; all by default"] = (),
    steps: Annotated[int, "DeepXDE's most steps of L-BFGS"] = 4000,
    seconds: float = DEFAULT_SECONDS,
    cache: Annotated[Path | None, "a JSON file that keeps DeepXDE's results"] = None,
):
    names = only or list(PROBLEMS)
    peers = {name: peer_result(name, steps, cache) for name in names}
    dk.solve(**PROBLEMS["oscillator"].arguments(), tol=1, time_limit=0.1)  # Imports are not timed.
    print("(* set aside)    DeepXDE    error  reached at  sooner   solve    error    lower")
    ratios = {name: compare(name, seconds, *peers[name]) for name in names}
    groups = {
        "all": names,
        "set aside": [name for name in names if name in SET_ASIDE],
        "without noisy data": [name for name in names if not PROBLEMS[name].noise],
    }
    for label, group in groups.items():
        if group:
            sooner, lower = np.transpose([ratios[name] for name in group])
            print(
                f"Geometric mean, {label}: {geometric_mean(np.maximum(sooner, 1)):.0f}x sooner, "
                f"{geometric_mean(lower):.0f}x lower. Never reached: {(sooner == 0).sum()}, "
                "which count as 1x."
            )
