"""An untidy table means the same as a frame, as a file, as a stream and on a cluster."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from quick_fits import QUICK, classifier

import densekit as dk
from densekit.dask.training import chunks_of, preprocessor_of
from densekit.tables.io.sources import open_source
from densekit.tables.preparation.roles import Roles
from densekit.tabular.fit import prepare_source, prepare_table
from densekit.tabular.options import TabularOptions
from densekit.tabular.problem.splits import choose_folds
from densekit.tabular.streaming.checkpoint import Checkpoint
from densekit.tabular.streaming.job import StreamedJob

dd = pytest.importorskip("dask.dataframe")
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::densekit.DensekitWarning")]

LABELS = [["1", "2"], ["Yes", "yes", "no"], ["ham", "missing", "NA"], [0.0, 1.0], ["01", "1", "a"]]
SPELLINGS = [
    (lambda n: f"{n:05}", str, lambda n: f"{n}.0"),
    (lambda n: f"Shop {n}", lambda n: f"shop  {n} ", lambda n: f"SHOP {n}."),
    (lambda n: f"ID{n}", lambda n: f"id{n}", lambda n: f" ID{n}"),
]


def untidy(seed):
    """Return a table of noise, and each row's true unit: its group, or else its original."""
    rng = np.random.default_rng(seed)
    labels, spellings, n_rows = LABELS[seed % 5], SPELLINGS[seed % 3], 400
    shop = rng.integers(1, 80, n_rows)
    has_shop = rng.random(n_rows) < 0.8
    table = pd.DataFrame(rng.normal(size=(n_rows, 2)), columns=["a", "b"])
    table["town"] = rng.choice(["Ayr", "ayr", "Bath", None], n_rows)
    table["y"] = pd.Series(rng.choice(labels, n_rows)).where(rng.random(n_rows) < 0.9)
    table["w"] = rng.integers(0, 6, n_rows)
    originals = rng.permutation(np.arange(n_rows).repeat(rng.integers(1, 5, n_rows)))
    table = table.iloc[originals].reset_index(drop=True)
    if seed % 2:
        return table, originals, {"sample_weight": "w"}
    table["shop"] = [
        spellings[rng.integers(3)](shop[n]) if has_shop[n] else rng.choice(["", "n/a", None])
        for n in originals
    ]
    units = np.where(has_shop[originals], -shop[originals], originals)
    return table, units, {"sample_weight": "w", "groups": "shop"}


def parts_of(table, folder):
    for number, rows in enumerate(np.array_split(np.arange(len(table)), 3)):
        table.iloc[rows].to_parquet(folder / f"part-{number}.parquet")
    return folder


def dealt_in_memory(fit):
    """Return the rows that are learnt from, with the unit and the fold of each."""
    problem = fit.problem
    folds = choose_folds(problem, 5, np.random.default_rng(0))
    numbers = np.full(len(problem.weights), -1)
    numbers[folds.rows] = folds.numbers
    numbers = numbers[problem.originals]
    units = problem.originals if problem.groups is None else problem.groups
    used = numbers >= 0
    return np.flatnonzero(fit.data.present)[used], units[used], numbers[used]


def dealt_in_chunks(split, chunks):
    starts = np.cumsum([0, *map(len, chunks)])
    read = [split.read(chunk, number) for number, chunk in enumerate(chunks)]
    parts = [
        (start + r.rows, r.groups, split.folds(r)) for start, r in zip(starts, read, strict=False)
    ]
    return tuple(map(np.concatenate, zip(*parts, strict=True)))


def n_pairs(first, second):
    return len(set(zip(first.tolist(), second.tolist(), strict=True)))


@pytest.mark.parametrize("seed", range(10))
def test_every_way_finds_the_same_rows_and_keeps_groups_and_copies_whole(seed, tmp_path, client):
    table, units, arguments = untidy(seed)
    roles, options = Roles.of("y", {}, **arguments), TabularOptions(**QUICK)
    source = open_source(parts_of(table, tmp_path), roles.texts)
    whole, streamed = (
        prepare_source(source, roles, "classification", options, Checkpoint(path, False))
        for path in (None, tmp_path / "checkpoint")
    )
    job = StreamedJob("", roles, "classification", options, None)
    tasks = chunks_of(dd.from_pandas(table, 4), job)
    on_cluster = preprocessor_of(client, tasks, job).result().split
    for rows, found, folds in (
        dealt_in_memory(prepare_table(table, roles, "classification", options)),
        dealt_in_memory(whole),
        dealt_in_chunks(streamed.split, [chunk for _, chunk in streamed.chunks()]),
        dealt_in_chunks(on_cluster, client.gather(client.compute(tasks))),
    ):
        np.testing.assert_array_equal(rows, np.flatnonzero(table.y.notna() & (table.w > 0)))
        n_units = len(set(units[rows]))
        assert len(set(found)) == n_pairs(units[rows], found) == n_units
        assert n_pairs(units[rows], folds) == n_units
        assert len(set(folds)) >= 5


@pytest.mark.parametrize("seed", range(5))
def test_every_way_trains_the_same_classes_and_finds_no_skill_in_noise(seed, tmp_path, client):
    table, _, arguments = untidy(seed)
    folder, saved = parts_of(table, tmp_path), {"checkpoint": tmp_path / "checkpoint"}
    model, partitions = classifier(), dd.from_pandas(table, 4)
    for fit in (
        lambda: model.fit(table, "y", **arguments),
        lambda: model.fit(pl.from_pandas(table).lazy(), "y", **arguments),
        lambda: model.fit(folder, "y", **arguments),
        lambda: model.fit(folder, "y", **arguments, **saved),
        lambda: dk.dask.fit(model, partitions, "y", **arguments),
    ):
        fit()
        assert list(map(repr, model.classes_.tolist())) == list(map(repr, sorted(LABELS[seed])))
        assert f"Left out {table.y.isna().sum()} rows with no target." in model.notices_
        assert model.validation_["score"] > 0.85 * model.validation_["constant"]


def test_numbered_labels_that_are_declared_a_category_stay_numbers(client):
    table = pd.DataFrame({"x": np.arange(90.0), "y": pd.Categorical([10, 2, 3] * 30)})
    model = dk.dask.fit(classifier(), dd.from_pandas(table, 2), "y")
    assert model.classes_.tolist() == [2, 3, 10]
