import gc
import weakref
from dataclasses import replace
from itertools import combinations
from math import comb
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from quick_fits import QUICK
from random_records import reference, table_record, table_rows
from scipy import sparse

import densekit as dk
from densekit.errors import InputError
from densekit.formats.model_file import check_record
from densekit.formulas.losses import IDENTITY_LINK
from densekit.prediction import Predictor, shapley
from densekit.prediction.explanation import Explanation, ImportanceTally
from densekit.prediction.marginals import fit_marginals, made_rows
from densekit.spec.details import Marginal, TabularDetails, Validation
from densekit.spec.features import Missing
from densekit.spec.record import Quantities
from densekit.spec.schema import Column, Kind, Schema
from densekit.tables import Columns, read_columns

OLD_FILES = Path(__file__).parents[1] / "saved_models" / "version-1"

rng = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "size": rng.normal(50, 10, 400),
        "town": rng.choice(["Leeds", "York", "Hull"], 400, p=[0.7, 0.2, 0.1]),
        "noise": np.where(rng.random(400) < 0.25, np.nan, rng.normal(size=400)),
        "id": [f"row{number}" for number in range(400)],
    }
)
EFFECTS = np.c_[3 * X["size"], 40.0 * (X["town"] == "York"), np.zeros((400, 2))]
Y = EFFECTS.sum(axis=1) + rng.normal(size=400)


@pytest.fixture(scope="module")
def model():
    return dk.TabularRegressor(ignore=["id"], **QUICK).fit(X, Y)


def totals(found):
    return found.base_values + found.values.sum(axis=1)


def test_the_values_are_the_effects_that_the_target_was_made_with(model):
    found, expected = model.explain(X[:60]), (EFFECTS - EFFECTS.mean(axis=0))[:60]
    assert found.feature_names == list(X)
    assert np.linalg.norm(found.values - expected) < 0.08 * np.linalg.norm(expected)
    assert not found.values[:, 3].any()
    np.testing.assert_allclose(totals(found), model.predict(X[:60]), rtol=1e-12)
    assert found.data[0, :2].tolist() == X.iloc[0, :2].tolist()
    shares = np.abs(EFFECTS - EFFECTS.mean(axis=0)).mean(axis=0)
    np.testing.assert_allclose(model.feature_importances_, shares / shares.sum(), atol=0.04)


def test_a_row_is_explained_alike_alone_from_a_file_on_threads_and_after_loading(model, tmp_path):
    together = model.explain(X[:20]).values
    X[:20].to_csv(tmp_path / "rows.csv", index=False)
    dk.save(model, tmp_path / "model.safetensors")
    loaded = dk.load(tmp_path / "model.safetensors").set_params(n_jobs=3)
    np.testing.assert_allclose(loaded.explain(tmp_path / "rows.csv").values, together, atol=1e-4)
    np.testing.assert_allclose(model.explain(X.iloc[7].to_dict()).values, together[7:8], atol=1e-4)
    np.testing.assert_array_equal(loaded.feature_importances_, model.feature_importances_)
    assert model.explain(X[:0]).values.shape == (0, 4)
    predictor = weakref.ref(loaded._predictor)
    del loaded
    gc.collect()
    assert predictor() is None


@pytest.mark.parametrize("block", [shapley._BLOCK_VALUES, 500])
def test_features_of_several_columns_match_exact_enumeration(block, monkeypatch):
    monkeypatch.setattr(shapley, "_BLOCK_VALUES", block)
    record = table_record(2, IDENTITY_LINK, Quantities(np.array([5.0, 0]), np.array([2.0, 1])))
    rows = table_rows(record, 200)
    columns = read_columns(rows, record.schema)
    counts = {2: np.bincount(columns.values[2], minlength=record.schema.columns[2].n_codes)}
    marginals, _ = fit_marginals(columns, np.arange(200), counts, record.features)
    details = TabularDetails(Validation("rmse", 0, 0, "", 0), marginals=marginals)
    explainer = shapley.Explainer(Predictor(replace(record, details=details)))
    found = Explanation.of(explainer, [columns.take(slice(3))])
    others = explainer.background.values
    background = dict(zip(rows, [others[0], None, others[3], others[4]], strict=True))
    levels = np.array(["", "mauve", *record.schema.columns[2].levels], object)
    background[list(rows)[1]] = levels[others[2]]

    def worth(row, names):
        own = {name: rows[name][[row] * len(others[0])] for name in names}
        return reference(record, background | own).mean(axis=0)

    def exact(row, name):
        subsets = (s for size in range(4) for s in combinations(rows.keys() - {name}, size))
        return sum((worth(row, [*s, name]) - worth(row, s)) / 4 / comb(3, len(s)) for s in subsets)

    expected = np.array([[exact(row, name) for name in rows] for row in range(3)])
    errors = np.delete(found.values, 1, axis=1) - expected
    assert np.linalg.norm(errors) < 0.03 * np.linalg.norm(expected)


@pytest.mark.slow
def test_the_positive_class_is_explained_and_with_more_classes_each():
    labels = np.where(np.median(Y) < Y, "high", "low")
    model = dk.TabularClassifier(pos_label="high", **QUICK).fit(X[["size"]], labels)
    found = model.explain(X[:9])
    assert found.output_names == ["probability_high"]
    np.testing.assert_allclose(totals(found), model.predict_proba(X[:9])[:, 0], atol=1e-12)
    model = dk.TabularClassifier(**QUICK).fit(X[["size", "noise"]], np.digitize(Y, [140, 170]))
    found, chances = model.explain(X[:9]), model.predict_proba(X)
    np.testing.assert_allclose(totals(found), chances[:9], atol=1e-12)
    np.testing.assert_allclose(found.base_values[0], chances.mean(axis=0), atol=0.005)
    np.testing.assert_allclose(model.explain(X[:1], X).base_values[0], chances.mean(axis=0), 1e-6)


@pytest.mark.slow
def test_a_text_column_gets_the_credit_for_its_words(tmp_path):
    words = [f"{a}{b}x" for a in "abcdefgh" for b in "aeiou"]
    is_good = rng.random(400) < 0.5
    reviews = [" ".join([*rng.choice(words, 4), "great" if g else "awful"]) for g in is_good]
    table = X[["size"]].assign(review=reviews)
    model = dk.TabularRegressor(text=["review"], **QUICK).fit(table, X["size"] + 40 * is_good)
    dk.save(model, tmp_path / "model.safetensors")
    model = dk.load(tmp_path / "model.safetensors")
    found = model.explain(table[:20])
    assert np.abs(found.values[:, 1] - 40 * (is_good[:20] - is_good.mean())).mean() < 4
    assert found.data[0, 1] == reviews[0]
    assert model.feature_importances_[1] == pytest.approx(20 / 28, abs=0.1)


def test_a_wide_sparse_matrix_is_explained_as_one_column():
    matrix = sparse.random_array((200, 400), density=0.02, format="csr", random_state=0)
    model = dk.TabularRegressor(**QUICK).fit(matrix, matrix[:, :50].sum(axis=1))
    found = model.explain(matrix[:5])
    assert found.feature_names == ["x0 to x399"] and not hasattr(model, "feature_importances_")
    np.testing.assert_allclose(totals(found), model.predict(matrix[:5]), atol=1e-12)
    base = model.explain(matrix[:1], matrix).base_values[0]
    assert base == pytest.approx(model.predict(matrix).mean())


@pytest.mark.parametrize("kind", ["TabularClassifier", "TabularRegressor-default"])
def test_a_file_of_version_1_is_explained_within_its_training_ranges(kind):
    model = dk.load(OLD_FILES / f"{kind}.safetensors")
    rows = pl.read_parquet(OLD_FILES / f"{kind}.parquet")
    found = model.explain(rows.drop("expected"))
    np.testing.assert_allclose(totals(found), rows["expected"].to_numpy(), atol=1e-4)
    drawn = made_rows(model.record_, np.arange(64))[0]
    assert drawn.notices() == [] and all(np.ptp(values) > 0 for values in drawn.values)
    assert model.feature_importances_.sum() == pytest.approx(1)


@pytest.mark.parametrize("has_marginals", [True, False])
def test_the_background_follows_the_training_columns(model, has_marginals):
    record = model.record_
    if not has_marginals:
        record = replace(record, details=replace(record.details, marginals=()))
    size, town, noise, _ = made_rows(record, np.arange(256))[0].values
    np.testing.assert_allclose(np.quantile(size, [0.1, 0.9]), X["size"].quantile([0.1, 0.9]), 0.03)
    leeds = 2 + record.schema.columns[1].levels.index("Leeds")
    assert np.mean(town == leeds) == pytest.approx(0.7, abs=0.04 if has_marginals else 0.2)
    assert np.isnan(noise).mean() == pytest.approx(X["noise"].isna().mean() * has_marginals, 0.02)
    assert abs(np.corrcoef(size, town == leeds)[0, 1]) < 0.1


def related_table(kind, n=400):
    """Return columns that are far from independent, one more with no effect, and a target."""
    rng = np.random.default_rng(1)
    amount, town, is_gap = rng.lognormal(5, 1.5, n), rng.integers(0, 12, n), rng.random(n) < 0.3
    a, b = rng.normal(size=(2, n))
    table, y = {
        "ratio": ({"a": amount, "b": amount * np.exp(2 + b / 5)}, np.exp(2 + b / 5)),
        "difference": ({"a": 30 * a, "b": 30 * a + 4 * b}, b > 1.5),
        "regions": (
            {"town": town.astype(str) + "x", "region": (town % 3).astype(str) + "x"},
            town + a,
        ),
        "gaps": (
            {"a": np.where(is_gap, np.nan, a), "b": np.where(is_gap, np.nan, b)},
            1.0 * is_gap,
        ),
    }[kind]
    return pd.DataFrame(table).assign(noise=rng.normal(size=n)), y


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["ratio", "difference", "regions", "gaps"])
def test_related_columns_are_explained_as_against_the_training_rows(kind):
    table, y = related_table(kind)
    model = (dk.TabularClassifier if y.dtype == bool else dk.TabularRegressor)(**QUICK).fit(
        table, y
    )
    predicted = model.predict_proba(table)[:, 1] if y.dtype == bool else model.predict(table)
    found, expected = model.explain(table[:40]), model.explain(table[:40], table).values
    assert found.base_values[0] == pytest.approx(predicted.mean(), abs=0.02 * predicted.std())
    np.testing.assert_allclose(totals(found), predicted[:40], atol=1e-9)
    assert np.linalg.norm(found.values - expected) < 0.15 * np.linalg.norm(expected)
    assert found.importances.shares[2] < 0.05


@pytest.mark.slow
def test_a_forecasts_base_value_includes_its_trend():
    days = pd.DataFrame({"day": pd.date_range("2022-01-01", periods=300)})
    y = np.exp(np.arange(300) / 100 + rng.normal(0, 0.05, 300))
    model = dk.TabularRegressor(**QUICK).fit(days, y)
    assert model.explain(days[:1]).base_values[0] == pytest.approx(model.predict(days).mean(), 0.01)


def made_from(table):
    """Return the table's columns as a model reads them, and the rows that it makes up."""
    record = (
        dk.TabularRegressor(**QUICK)
        .fit(table, table["noise"] + rng.normal(size=len(table)))
        .record_
    )
    return read_columns(table, record.schema).values, made_rows(record, np.arange(256))[0].values


def test_made_up_rows_keep_towns_in_their_regions_and_gaps_together():
    real, made = made_from(related_table("regions")[0].join(related_table("gaps")[0][["a", "b"]]))
    pairs = set(zip(*real[:2], strict=True))
    assert np.mean([pair in pairs for pair in zip(*made[:2], strict=True)]) > 0.7  # By chance, 1/3.
    np.testing.assert_array_equal(np.isnan(made[3]), np.isnan(made[4]))


@pytest.mark.slow
def test_no_made_up_row_follows_a_real_one():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 60))).add_prefix("x")
    real, made = made_from(table.rename(columns={"x0": "noise"}))
    assert np.corrcoef(np.transpose(real), np.transpose(made))[:100, 100:].max() < 0.8


@pytest.mark.parametrize("n_rows", [1, 30, 400])
def test_the_base_value_is_the_mean_prediction_of_a_given_background(model, n_rows):
    rows = np.argsort(-Y)[:n_rows]
    found, expected = model.explain(X[:40], X.iloc[rows]), EFFECTS[:40] - EFFECTS[rows].mean(axis=0)
    assert found.base_values[0] == pytest.approx(model.predict(X.iloc[rows]).mean(), rel=1e-9)
    np.testing.assert_allclose(totals(found), model.predict(X[:40]), rtol=1e-12)
    assert np.linalg.norm(found.values - expected) < 0.1 * np.linalg.norm(expected)


def test_a_background_may_be_several_files_but_not_empty(model, tmp_path):
    X[:100].to_csv(tmp_path / "a.csv", index=False)
    X[100:].to_csv(tmp_path / "b.csv", index=False)
    found = model.explain(X[:1], background=tmp_path)
    assert found.base_values[0] == pytest.approx(model.predict(X).mean())
    with pytest.raises(InputError, match="background has no rows"):
        model.explain(X[:1], background=X[:0])


@pytest.mark.parametrize("kind", ["Classifier-text", "Regressor-forecast"])
def test_a_file_of_version_2_is_explained(kind):
    path = OLD_FILES.with_name("version-2") / f"Tabular{kind}.safetensors"
    model, rows = dk.load(path), pl.read_parquet(path.with_suffix(".parquet"))
    found = model.explain(rows.drop("expected"))
    expected = rows["expected"].to_numpy().reshape(len(rows), -1)[:, -1]
    np.testing.assert_allclose(totals(found), expected, rtol=1e-4, atol=1e-4)


def marginal_of(x, kind=Kind.NUMBER):
    columns = Columns([x], len(x), Schema((Column("x", kind),)))
    return fit_marginals(columns, rng.permutation(len(x)), {}, [Missing(0)])[0][0].values


@pytest.mark.parametrize("n_rows", [2, 7, 50, 3_000])
def test_a_marginal_holds_no_rows_own_value_but_keeps_a_common_one(n_rows):
    x = rng.lognormal(size=n_rows)
    assert not np.isin(marginal_of(x), x).any()
    values = marginal_of(np.append(x, np.full(3 * n_rows, 1.0)))
    assert not np.isin(values, x).any() and np.mean(values == 1) >= 0.74


def test_dates_keep_their_weekdays_and_hours():
    days = np.arange(7 * 256)
    seconds = 86_400.0 * days[days % 7 < 5] + 9 * 3_600
    values = marginal_of(seconds, Kind.DATE)
    assert set(values % 86_400) == {9 * 3_600} and set(values // 86_400 % 7) == set(range(5))
    assert values.mean() == pytest.approx(seconds.mean(), rel=0.01)


def test_the_error_bars_match_the_spread_of_the_shares_over_samples(model):
    draws = rng.standard_t(5, size=(300, 80, 4, 1)) * np.array([3, 2, 1, 0])[:, None]
    results = [ImportanceTally(model.record_).add(d[:30]).add(d[30:]).result() for d in draws]
    shares, margins = (np.array([each[field] for each in results]) for field in (1, 2))
    np.testing.assert_allclose(shares.mean(axis=0), [3 / 6, 2 / 6, 1 / 6, 0], atol=0.01)
    np.testing.assert_allclose(margins.mean(axis=0), 1.96 * shares.std(axis=0), rtol=0.15)


@pytest.mark.parametrize(
    ("column", "values", "ranks"),
    [(1, [99], None), (0, [], None), (3, [0], None), (9, [0], None), (0, [0], np.arange(5))],
)
def test_a_marginal_that_does_not_fit_its_column_is_refused(model, column, values, ranks):
    marginal = Marginal(column, np.array(values), ranks=ranks)
    details = replace(model.record_.details, marginals=(marginal,))
    with pytest.raises(ValueError, match="marginals"):
        check_record(replace(model.record_, details=details))


def test_a_row_that_equals_the_whole_background_gets_no_effects(model):
    one = read_columns(X[:1], model.record_.schema).values
    marginals = tuple(Marginal(place, one[place]) for place in (0, 1))
    details = replace(model.record_.details, marginals=marginals, mean_outputs=None)
    explainer = shapley.Explainer(Predictor(replace(model.record_, details=details)))
    values = explainer(read_columns(X[:1].assign(noise=np.nan), model.record_.schema))
    np.testing.assert_allclose(values, 0, atol=1e-3)
