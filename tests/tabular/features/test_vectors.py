"""A column of vectors, such as embeddings."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from quick_fits import regressor

import densekit as dk
from densekit.errors import InputError


def embedded(n_rows, length, seed=0):
    """The vectors lie far from zero, and vary along a few hidden directions."""
    rng, mixing = np.random.default_rng(seed), np.random.default_rng(9).normal(size=(4, length))
    hidden, size = rng.normal(size=(n_rows, 4)), rng.normal(size=n_rows)
    vectors = 1000 + hidden @ mixing + rng.normal(0, 0.05, (n_rows, length))
    y = 2 * hidden[:, 0] + 2 * abs(hidden[:, 1]) + size / 2 + rng.normal(0, 0.1, n_rows)
    return pd.DataFrame({"size": size, "text": list(vectors)}), y


@pytest.fixture(scope="module")
def model():
    return regressor().fit(*embedded(1500, 100))


@pytest.mark.parametrize("length", [8, 100])
def test_a_curved_effect_of_vectors_is_learnt_and_scored_honestly(length, model):
    model = model if length == 100 else regressor().fit(*embedded(1500, length))
    X, y = embedded(2000, length, 1)
    error = (model.predict(X) - y).std()
    assert error < 0.4 and model.validation_["score"] == pytest.approx(error, rel=0.3)


def test_vectors_are_explained_as_one_column(model):
    X = embedded(20, 100, 1)[0]
    found = model.explain(X)
    assert found.feature_names == ["size", "text"] and model.feature_importances_[1] > 0.7
    np.testing.assert_allclose(found.base_values + found.values.sum(1), model.predict(X), atol=1e-4)
    assert np.corrcoef(model.explain(X, background=X).values[:, 0], X["size"])[0, 1] > 0.9


def test_every_kind_of_table_gives_the_same_predictions(model, tmp_path):
    X = embedded(40, 100, 1)[0]
    X.to_parquet(tmp_path / "t.parquet")
    X.to_json(tmp_path / "t.jsonl", orient="records", lines=True, double_precision=15)
    dk.save(model, tmp_path / "m")
    expected, loaded, frame = model.predict(X), dk.load(tmp_path / "m"), pl.from_pandas(X)
    tables = frame, frame.cast({"text": pl.Array(pl.Float64, 100)}), pa.Table.from_pandas(X)
    for table in *tables, frame.to_dicts(), tmp_path / "t.parquet", tmp_path / "t.jsonl":
        np.testing.assert_allclose(loaded.predict(table), expected, atol=1e-5)
    assert loaded.predict(frame.row(3, named=True)) == expected[3]


def test_a_missing_vector_is_noticed_and_can_be_learnt_from(model):
    X, y = embedded(600, 100)
    with pytest.warns(dk.DensekitWarning, match='"text" is empty'):
        wide = np.diff(model.predict_interval(X[:1].assign(text=None)))
    assert wide > 3 * np.diff(model.predict_interval(X[:1]))
    X["text"], y = X.text.mask(gaps := X.index % 5 == 0), np.where(gaps, 20, y)
    assert regressor().fit(X, y).predict(X[gaps]).mean() == pytest.approx(20, abs=1)


@pytest.mark.slow
def test_vectors_are_streamed(tmp_path):
    X, y = embedded(8000, 30)
    X.assign(y=y).to_parquet(tmp_path / "t.parquet", row_group_size=500)
    model = regressor(memory_limit="2MB").fit(tmp_path / "t.parquet", "y")
    assert "at random" in model.validation_["method"]
    X, y = embedded(1000, 30, 1)
    assert (model.predict(X) - y).std() < 0.4


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ([1.0, 2.0], "2 numbers, not 100"),
        ("a", "list of numbers"),
        ([np.inf] * 100, "infinite"),
    ],
)
def test_a_bad_vector_is_named(model, cell, message):
    X = embedded(30, 100)[0]
    X.at[7, "text"] = cell
    with pytest.raises(InputError, match=f'Row 7, column "text".*{message}'):
        model.predict(X)
    if not isinstance(cell, str):
        with pytest.raises(InputError, match=f'Row 7, column "text".*{message}'):
            regressor().fit(X, X["size"])


def test_an_export_is_refused_and_other_lists_are_ignored(model, tmp_path):
    with pytest.raises(InputError, match='vectors, as in "text"'):
        dk.export(model, tmp_path / "m.onnx")
    X, y = embedded(100, 3)
    X["tags"], X["ragged"] = [["a", "b"]] * 100, [[1.0] * (1 + n % 2) for n in range(100)]
    assert sum("not single values" in notice for notice in regressor().fit(X, y).notices_) == 2
