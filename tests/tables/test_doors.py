"""A row's prediction is the same in any company, through every door, and in the exports."""

import shutil

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from exported import Compiled, run_onnx
from hypothesis import given, settings
from hypothesis import strategies as st

import densekit as dk
from densekit.prediction import Predictor
from densekit.spec.schema import Kind
from densekit.tables import read_columns

pytestmark = pytest.mark.filterwarnings("error::densekit.errors.DensekitWarning")

N_ROWS = 600
FIRMS = [
    "Acme Inc",
    "Acme Inc.",
    " acme  inc",
    "ＡＣＭＥ INC",
    "Zoë's",
    "Zoe\u0308's\t",
    " N/a ",
    "",
]


def untidy_table():
    random = np.random.default_rng(0)
    days = pd.Series(pd.to_datetime(random.integers(-4000, 2000, N_ROWS), unit="D"))
    hours = pd.Series(pd.to_datetime(random.integers(400_000, 409_000, N_ROWS), unit="h", utc=True))
    amounts = random.integers(0, 5000, N_ROWS)
    X = pd.DataFrame(
        {
            "firm": random.choice(FIRMS, N_ROWS),
            "zip": random.choice(["00123", "0123", "'00123", "04567", "4567.0"], N_ROWS),
            "member": random.choice(["Yes", "yes.", " Y", "NO", "false"], N_ROWS),
            "amount": [f"{n:,} €".replace(",", ".") for n in amounts],
            "rate": [f"{value:.1f}%" for value in random.exponential(20, N_ROWS)],
            "born": days.dt.strftime("%d/%m/%y"),
            "quarter": days.dt.to_period("Q").astype(str),
            "seen": hours.dt.tz_convert("America/Denver").astype(str),
            "wait": pd.to_timedelta(random.integers(0, 5000, N_ROWS), "min").astype(str),
            "size": np.where(random.random(N_ROWS) < 0.1, np.nan, random.normal(size=N_ROWS)),
        }
    )
    effects = [X[name].rank(pct=True).fillna(0) for name in X]
    return X, sum(effects) + amounts / 2000


X, Y = untidy_table()


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.safetensors"
    dk.save(dk.TabularRegressor(effort="fast", random_state=0, n_jobs=1).fit(X, Y), path)
    return dk.load(path)


@pytest.fixture(scope="module")
def expected(model):
    kinds = [column.kind for column in model.record_.schema.columns]
    assert kinds == ["category"] * 3 + ["number"] * 2 + ["date"] * 3 + ["number"] * 2
    predictions = model.predict(X)
    assert np.corrcoef(predictions, Y)[0, 1] > 0.7
    return predictions


DOORS = {
    "pandas": lambda rows: rows,
    "objects": lambda rows: rows.astype(object),
    "categories": lambda rows: rows.astype("category"),
    "polars": pl.from_pandas,
    "arrow": pa.Table.from_pandas,
    "array": lambda rows: rows.to_numpy(),
    "records": lambda rows: rows.to_dict("records"),
    "lists": lambda rows: rows.to_dict("list"),
}


@pytest.mark.slow
@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.sampled_from([1, 2, 5, 17, 250, 2500]), st.integers(0, 999), st.sampled_from([*DOORS]))
def test_any_rows_in_any_order_through_any_door(model, expected, count, seed, door):
    rows = np.random.default_rng(seed).integers(0, N_ROWS, count)
    columns = read_columns(DOORS[door](X.iloc[rows]), model.record_.schema)
    whole = read_columns(X, model.record_.schema).take(rows)
    np.testing.assert_array_equal(columns.values, whole.values)
    assert columns.unseen == {}
    found = Predictor(model.record_).predict(columns)
    np.testing.assert_allclose(found, expected[rows], atol=1e-4)


def test_each_row_as_a_record(model, expected):
    found = [model.predict(record)[0] for record in X.to_dict("records")]
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_files_and_what_read_table_makes_of_them(model, expected, tmp_path):
    X.to_csv(tmp_path / "table.csv", index=False)
    X.to_parquet(tmp_path / "table.parquet")
    for path in (tmp_path / "table.csv", tmp_path / "table.parquet"):
        for new in (path, dk.read_table(path)):
            np.testing.assert_allclose(model.predict(new), expected, atol=1e-4)


def export_inputs(model):
    schema = model.record_.schema
    return {
        column.name: X[column.name].to_numpy(object) if column.kind is Kind.CATEGORY else values
        for column, values in zip(schema.columns, read_columns(X, schema).values, strict=True)
    }


@pytest.mark.slow
def test_onnx_agrees_on_every_training_row(model, expected, tmp_path):
    dk.export(model, tmp_path / "model.onnx")
    found = run_onnx(tmp_path / "model.onnx", export_inputs(model))["prediction"]
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
def test_c_agrees_on_every_training_row(model, expected, tmp_path):
    dk.export(model, tmp_path / "model.c")
    found, _ = Compiled(tmp_path / "model.c").predict(export_inputs(model))
    np.testing.assert_allclose(found[:, 0], expected, atol=1e-4)
