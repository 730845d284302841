"""Time read_table beside polars.read_csv on clean CSV files, which are made in a given folder."""

import datetime as dt
import time
from pathlib import Path

import numpy as np
import polars as pl

import densekit as dk

BLOCK_ROWS = 100_000


def numbers(random: np.random.Generator, start: int) -> pl.DataFrame:
    return pl.DataFrame(random.normal(size=(BLOCK_ROWS, 20)).round(6))


def mixed(random: np.random.Generator, start: int) -> pl.DataFrame:
    n = BLOCK_ROWS
    days = pl.Series(random.integers(0, 3000, n)) * dt.timedelta(days=1)
    return pl.DataFrame(
        {
            "id": np.arange(start, start + n),
            "day": days + dt.date(2015, 1, 1),
            "city": random.choice(["Oslo", "Paris", "Buenos Aires", "Kuala Lumpur"], n),
            "product": pl.Series(random.integers(0, 5000, n)).cast(pl.String) + "-A",
            "member": random.random(n) < 0.5,
            "year": random.integers(1950, 2020, n),
            "count": random.integers(0, 500, n),
            **{f"x{k}": random.normal(100, 30, n).round(4) for k in range(8)},
        }
    )


def write(path: Path, make, size: int) -> None:
    random, start = np.random.default_rng(0), 0
    with path.open("wb") as file:
        while path.stat().st_size < size:
            make(random, start).write_csv(file, include_header=start == 0)
            start += BLOCK_ROWS


def seconds(read, path: Path) -> float:
    start = time.perf_counter()
    read(path)
    return time.perf_counter() - start


def main(folder: Path, *, megabytes: int = 1000, repeats: int = 3):
    folder.mkdir(parents=True, exist_ok=True)
    print(f"{'file':20}{'polars, s':>10}{'densekit, s':>13}{'ratio':>7}")
    for make in (numbers, mixed):
        path = folder / f"{make.__name__}-{megabytes}.csv"
        if not path.exists():
            write(path, make, megabytes * 10**6)
        readers = pl.read_csv, dk.read_table
        times = [[seconds(read, path) for read in readers] for _ in range(repeats)]
        peer, ours = np.min(times, axis=0)
        print(f"{path.name:20}{peer:10.2f}{ours:13.2f}{ours / peer:7.2f}")
