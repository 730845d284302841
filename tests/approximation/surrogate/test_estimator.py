import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from safetensors.numpy import load_file
from sklearn.utils.estimator_checks import parametrize_with_checks

import densekit as dk
from densekit.errors import DensekitWarning, InputError, ModelFileError
from densekit.formats.model_file import write_record

LOW, HIGH = np.array([1, 1e3, -2, 0]), np.array([4, 9e3, 2, 1])
NAMES = ["width", "load", "angle", "unused"]


def simulate(X):
    """A power law that spans decades, and a wave that crosses zero."""
    width, load, angle, _ = X.T
    return np.column_stack([1e-6 * load**1.5 / width**3, np.sin(2 * angle) * width + 1e6])


def draw(n_runs, seed=0):
    return np.random.default_rng(seed).uniform(LOW, HIGH, (n_runs, 4))


def surrogate(**options):
    return dk.SurrogateRegressor(n_jobs=1, **options)


@pytest.fixture(scope="module")
def model():
    X = draw(70)
    return surrogate().fit(pd.DataFrame(X, columns=NAMES), simulate(X))


# The time limit leaves only a linear model, which keeps fifty fits quick.
@pytest.mark.filterwarnings("ignore::densekit.errors.DensekitWarning")
@parametrize_with_checks([surrogate(time_limit=1e-9)])
@pytest.mark.slow
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.slow
def test_outputs_of_very_different_kinds_are_each_accurate(model):
    X = draw(500, 1)
    errors = model.predict(X) - simulate(X)
    assert np.sqrt(np.mean((errors[:, 0] / simulate(X)[:, 0]) ** 2)) < 1e-3
    assert errors[:, 1].std() < 0.01 * simulate(X)[:, 1].std()


def test_an_input_that_does_nothing_has_no_importance(model):
    assert model.feature_importances_.sum() == pytest.approx(1)
    assert model.feature_importances_[3] < 1e-4 < 0.02 < model.feature_importances_[:3].min()


def test_the_network_predicts_and_differentiates_in_the_users_units(model):
    X = (draw(50, 2) + (LOW + HIGH) / 2) / 2
    np.testing.assert_allclose(model.network_(X), model.predict(X), rtol=1e-9)
    by_load = model.network_.jacobian(X)[:, 0, 1]
    np.testing.assert_allclose(by_load, 1.5 * simulate(X)[:, 0] / X[:, 1], rtol=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("in_proportion", [False, True])
def test_noise_is_found_and_intervals_cover_new_runs(in_proportion):
    rng, X = np.random.default_rng(0), draw(1150)
    exact = np.exp(X[:, 2] / 2) * X[:, 0] + 1
    noise = 0.05 * (exact / np.median(exact) if in_proportion else np.ones(len(X)))
    y = rng.normal(exact, noise)
    fitted = surrogate().fit(X[:150], y[:150])
    mean, std = fitted.predict(X[150:], return_std=True)
    assert fitted.noise_std_ == pytest.approx([0.05], rel=0.25)
    assert 0.9 < np.mean(abs(mean - y[150:]) < 1.96 * std) < 0.995
    assert np.median(abs(np.log(std / noise[150:]))) < 0.25


@pytest.mark.slow
def test_error_bars_widen_away_from_the_runs():
    x = np.append(np.linspace(0, 1, 12), np.linspace(4, 5, 12))[:, None]
    std = surrogate().fit(x, np.sin(3 * x[:, 0])).predict([[0.5], [2.5]], return_std=True)[1]
    assert std[1] > 30 * std[0]


@pytest.mark.slow
def test_many_runs_are_fitted_too():
    X = draw(1300)[:, [0, 2]]
    y = np.random.default_rng(1).normal(X.prod(axis=1), 0.3)
    fitted = surrogate().fit(X[:1100], y[:1100])
    assert (fitted.predict(X[1100:]) - X[1100:].prod(axis=1)).std() < 0.06


@pytest.mark.slow
def test_constant_columns_repeated_runs_and_far_offsets_do_no_harm():
    x = np.linspace(0, 1, 15).repeat(2)
    X = np.column_stack([1e9 + x, np.full(30, 7.0)])
    fitted = surrogate().fit(X, np.column_stack([1e-30 * np.sin(3 * x), np.full(30, 2.5)]))
    mean, std = fitted.predict([[1e9 + 0.25, 7]], return_std=True)
    assert mean[0] * [1e30, 1] == pytest.approx([np.sin(0.75), 2.5], abs=1e-3)
    assert std[0, 1] < 1e-9 and fitted.noise_std_[1] == 0


def test_columns_are_matched_by_name(model):
    X = draw(5, 3)
    frame = pd.DataFrame(X, columns=NAMES).assign(remark="new")
    expected = model.predict(X)
    for table in frame.iloc[:, ::-1], pl.DataFrame(frame.to_dict("list")), frame.to_dict("records"):
        np.testing.assert_allclose(model.predict(table), expected, rtol=1e-9)
    with pytest.raises(InputError, match='needs "load"'):
        model.predict(frame.drop(columns="load"))
    with pytest.raises(InputError, match='Row 2, column "angle"'):
        model.predict(frame.assign(angle=[0, 0, None, 0, 0]))


@pytest.mark.parametrize("form", [np.asarray, lambda X: pd.DataFrame(X, columns=NAMES)])
def test_far_extrapolation_warns(model, form):
    with pytest.warns(DensekitWarning, match='"width" has 1 row far outside'):
        model.predict(form([[40, 2e3, 0, 0]]))


@pytest.mark.slow
def test_a_frame_and_a_file_give_the_same_model(tmp_path):
    X = draw(25)
    frame = pd.DataFrame({"Run": range(25), "width": X[:, 0], "flap": X[:, 3] > 0.5})
    frame["drag"] = (frame.width**2 + frame.flap).where(frame.Run != 3)
    frame["solver"] = "v2"
    frame.to_csv(tmp_path / "runs.csv", index=False)
    for table in frame, tmp_path / "runs.csv":
        fitted = surrogate().fit(table, "drag")
        assert "Left out 1 row" in fitted.notices_[0] and "Run" in fitted.notices_[1]
        assert list(fitted.feature_names_in_) == ["width", "flap"]
        expected = frame.width**2 + frame.flap
        np.testing.assert_allclose(fitted.predict(tmp_path / "runs.csv"), expected, atol=0.02)


@pytest.mark.parametrize(
    ("column", "words"),
    [
        (["fine", "coarse"] * 9 + ["fine", "corase"], 'Row 19, column "b": no other run has'),
        (["fine", "coarse"] * 9 + ["fine", None], 'Row 19, column "b": the value is missing'),
        ([*range(19), None], 'Row 19, column "b": the value is missing'),
        (pd.date_range("2020", periods=20), "no dates"),
    ],
)
def test_cells_that_cannot_be_inputs_are_named(column, words):
    with pytest.raises(InputError, match=words):
        surrogate().fit(pd.DataFrame({"a": np.arange(20.0), "b": column}), np.arange(20.0))


@pytest.mark.parametrize(
    ("shape", "words"), [((10_001, 1), "10,000 runs"), ((5, 201), "200 inputs")]
)
def test_tables_past_the_limits_are_refused(shape, words):
    with pytest.raises(InputError, match=words):
        surrogate().fit(np.random.default_rng(0).random(shape), np.zeros(shape[0]))


def test_files_and_pickles_keep_the_error_bars(model, tmp_path):
    dk.save(model, tmp_path / "model")
    X = draw(20, 4)
    for restored in dk.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        np.testing.assert_array_equal(restored.predict(X, True), model.predict(X, True))
        assert list(restored.feature_names_in_) == NAMES
        assert restored.get_params() == model.get_params()


def test_a_surrogate_of_0_2_with_radial_units_keeps_its_error_bars(tmp_path):
    stem = Path(__file__).parents[2] / "saved_models" / "version-2" / "SurrogateRegressor-radial"
    X = pl.read_parquet(f"{stem}.parquet").drop("expected").to_numpy()
    dk.save(old := dk.load(f"{stem}.safetensors"), tmp_path / "model")
    for each in old, dk.load(tmp_path / "model"):
        expected = pl.read_parquet(f"{stem}-std.parquet")["std"]
        np.testing.assert_allclose(each.predict(X, return_std=True)[1], expected, rtol=1e-5)


def test_no_array_in_a_file_has_an_entry_for_each_run(tmp_path):
    """A Gaussian process beats every network on these runs."""
    X = np.random.default_rng(0).uniform(-1, 1, (37, 3))
    dk.save(surrogate().fit(X, np.cos(3 * X).prod(axis=1)), tmp_path / "model")
    assert not any({37, 2 * 37} & set(a.shape) for a in load_file(tmp_path / "model").values())


def test_error_bars_hold_far_from_runs_that_crowd_around_a_peak():
    def peaks(X):
        return np.exp(-8 * ((X[:, None] - [[0.3] * 4, [0.8, 0.2, 0.7, 0.9]]) ** 2).sum(2)) @ [3, 2]

    rng = np.random.default_rng(0)
    near = 0.3 + rng.normal(size=(40, 4)) * np.geomspace(0.1, 0.005, 40)[:, None]
    X, new = np.vstack([rng.random((20, 4)), near]), rng.random((2000, 4))
    fitted = surrogate().fit(X, peaks(X))
    mean, std = fitted.predict(new, return_std=True)
    assert np.mean(abs(mean - peaks(new)) < 1.96 * std) > 0.9
    assert fitted.predict([[0.3] * 4], return_std=True)[1] < 0.05 * np.median(std)


def test_a_percentage_means_the_same_after_an_array_and_a_frame():
    X, new = 40 * draw(20)[:, 2:], pd.DataFrame({"a": ["25%"], "b": [5]})
    for table in X, pd.DataFrame(X, columns=["a", "b"]):
        assert surrogate().fit(table, X @ [10, 1]).predict(new) == pytest.approx([255], rel=1e-3)


def beams(n_runs, seed):
    rng = np.random.default_rng(seed)
    span, load = rng.uniform(1, 2, (2, n_runs))
    metal = rng.choice(["steel", "brass", "Zinc"], n_runs)
    stiffness = np.select([metal == "steel", metal == "brass"], [2.0, 1.0], 1.2)
    return pd.DataFrame({"span": span, "metal": metal, "load": load}), load * span**2 / stiffness


def test_categories_are_one_hot_in_their_columns_place_and_in_sorted_order(tmp_path):
    dk.save(surrogate().fit(*beams(50, 0)), tmp_path / "model")
    fitted, (new, expected) = dk.load(tmp_path / "model"), beams(30, 1)
    assert fitted.categories_ == {"metal": ["brass", "steel", "Zinc"]}
    one_hot = new.metal.to_numpy()[:, None] == np.array(["brass", "steel", "Zinc"])
    predicted = fitted.network_(np.c_[new.span, one_hot, new.load])[:, 0]
    np.testing.assert_allclose(predicted, expected, rtol=0.02)
    for table in new, new.to_numpy(), new.to_numpy().tolist():
        mean, std = fitted.predict(table, return_std=True)
        assert (abs(mean - expected) < 6 * std).all() and std.max() < 0.2
    assert fitted.feature_importances_.shape == (3,) and fitted.feature_importances_.min() > 0.1
    with pytest.raises(InputError, match='Row 0, column "metal": training had no such category'):
        fitted.predict(new.assign(metal="lead"))


def test_numbers_are_categories_if_named_so():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.random(30), rng.integers(1, 4, 30)])
    fitted = surrogate(categorical=[1]).fit(X, X[:, 0] + (X[:, 1] == 2))
    assert fitted.network_.n_inputs == 4 and list(fitted.categories_) == [1]
    assert fitted.predict([[0.5, 2], [0.5, 3]]) == pytest.approx([1.5, 0.5], abs=0.01)


def test_a_file_whose_posterior_is_damaged_is_refused(model, tmp_path):
    record = model._to_record()
    posterior = [{**each, "columns": each["columns"] + 9} for each in record.details.posterior]
    details = replace(record.details, posterior=posterior)
    write_record(replace(record, details=details), tmp_path / "model")
    with pytest.raises(ModelFileError):
        dk.load(tmp_path / "model")
