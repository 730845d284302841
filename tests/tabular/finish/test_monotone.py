"""Monotone constraints hold by construction, and the scores describe the constrained model."""

import numpy as np
import pandas as pd
import pytest
from exported import Compiled, run_onnx
from quick_fits import classifier, fit_with_progress, regressor
from scipy import sparse
from sklearn.metrics import log_loss, root_mean_squared_error

import densekit as dk
from densekit.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore::densekit.DensekitWarning")
DIRECTIONS = {"debt": 1, "income": -1, "owner": -1}


def loans(n_rows, seed=0):
    """The risk waves with the debt, so its constraint is false in places."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"debt": rng.uniform(0, 10, n_rows), "income": rng.lognormal(size=n_rows)})
    X["owner"], X["age"] = rng.integers(2, size=n_rows) * 1.0, rng.uniform(-1, 1, n_rows)
    X["kind"] = rng.choice(["a", "b", "c"], n_rows)
    risk = 0.3 * X.debt + np.sin(2 * X.debt) - np.log(X.income) * (1 + X.age) + 2 * X.age**2
    X.loc[rng.random(n_rows) < 0.05, "income"] = np.nan
    return X, risk + (X.kind == "a") + rng.normal(0, 0.3, n_rows)


def assert_monotone(predict, directions=DIRECTIONS):
    values = np.r_[-1e12, -1e3, np.linspace(-2, 12, 300), 1e3, 1e12]
    rows = loans(30, 1)[0].loc[np.arange(30).repeat(len(values))]
    for name, direction in directions.items():
        curves = predict(rows.assign(**{name: np.resize(values, len(rows))})).reshape(30, -1)
        assert (direction * np.diff(curves)).min() >= -1e-5 * abs(curves).max(), name
        assert name == "owner" or np.ptp(curves, axis=1).max() > 0.1 * curves.std()


@pytest.fixture(scope="module")
def model():
    return regressor(monotonic_cst=DIRECTIONS).fit(*loans(3000))


def test_constraints_hold_beyond_the_training_range_and_leave_other_columns_free(model):
    assert_monotone(model.predict)
    X = loans(100, 1)[0].assign(income=1.0)
    left, middle, right = (model.predict(X.assign(age=age)).mean() for age in (-0.9, 0, 0.9))
    assert min(left, right) - middle == pytest.approx(1.62, abs=0.4)


def test_scores_and_intervals_are_those_of_the_constrained_model(model):
    X, y = loans(4000, 2)
    error = root_mean_squared_error(y, model.predict(X))
    assert model.validation_["score"] == pytest.approx(error, rel=0.08)
    assert regressor().fit(*loans(3000)).validation_["score"] < 0.8 * error
    lower, upper = model.predict_interval(X).T
    assert 0.87 < np.mean((lower <= y) & (y <= upper)) < 0.95


def test_constraints_hold_in_files_and_exports(model, tmp_path):
    dk.save(model, tmp_path / "m")
    assert dk.load(tmp_path / "m").get_params()["monotonic_cst"] == DIRECTIONS
    for name in "m.onnx", "m.c":
        dk.export(model, tmp_path / name)
    compiled = Compiled(tmp_path / "m.c")
    assert_monotone(lambda X: compiled.predict({k: X[k].to_numpy() for k in X})[0])

    def by_onnx(X):
        return run_onnx(tmp_path / "m.onnx", {k: X[k].to_numpy() for k in X})["prediction"]

    assert_monotone(by_onnx)


@pytest.mark.slow
@pytest.mark.parametrize("positive", ["bad", "good"])
def test_the_direction_is_that_of_the_positive_class(positive):
    (X, risk), sign = loans(1500), 1 if positive == "bad" else -1
    directions = {name: sign * direction for name, direction in DIRECTIONS.items()}
    model = classifier(monotonic_cst=directions, pos_label=positive, threshold="f1")
    model.fit(X, np.where(risk > 2, "bad", "good"))
    assert_monotone(lambda rows: model.predict_proba(rows)[:, 0])
    X, risk = loans(3000, 2)
    loss = log_loss(risk <= 2, model.predict_proba(X)[:, 1])
    assert loss < 0.6 * model.validation_["constant"]
    assert model.validation_["score"] == pytest.approx(loss, rel=0.15)


@pytest.mark.slow
def test_a_constraint_against_the_truth_is_scored_as_such():
    X, _ = loans(1000)
    model = regressor(monotonic_cst=[-1, 0, 0, 0, 0]).fit(X, X.debt + X.age / 10)
    assert model.validation_["score"] > 0.95 * model.validation_["constant"]


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["gamma", "absolute_error"])
def test_constraints_hold_on_other_scales(loss):
    X, risk = loans(800)
    assert_monotone(regressor(monotonic_cst=DIRECTIONS, loss=loss).fit(X, np.exp(risk)).predict)


@pytest.mark.slow
def test_constraints_hold_when_streamed(tmp_path):
    X, y = loans(20_000)
    X.assign(y=y).to_parquet(tmp_path / "t.parquet")
    model = regressor(monotonic_cst=DIRECTIONS, memory_limit="1MB").fit(tmp_path / "t.parquet", "y")
    assert "at random" in model.validation_["method"]
    assert_monotone(model.predict)
    X, y = loans(4000, 2)
    error = root_mean_squared_error(y, model.predict(X))
    assert model.validation_["score"] == pytest.approx(error, rel=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("is_amount", [False, True])
def test_constraints_hold_in_a_forecast(is_amount):
    X, y = loans(500)
    X["day"], y = pd.date_range("2020", periods=500), y + np.arange(500) / 100
    model = regressor(monotonic_cst=DIRECTIONS).fit(
        X, np.exp(y / 2) if is_amount else y, time="day"
    )
    assert_monotone(lambda rows: model.predict(rows.assign(day=pd.Timestamp("2021-06-01"))))


def test_constraints_hold_after_ctrl_c_and_when_time_runs_out():
    def interrupt(done):
        if 0.3 < done < 0.7:
            raise KeyboardInterrupt

    model = fit_with_progress(regressor(monotonic_cst=DIRECTIONS), *loans(3000), interrupt)
    assert model.interrupted_
    assert_monotone(model.predict)
    X, y = loans(300)
    hurried = regressor(monotonic_cst=DIRECTIONS, time_limit=1e-6).fit(X, y)
    assert (hurried.predict(X.assign(debt=X.debt + 1)) >= hurried.predict(X) - 1e-5).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"monotonic_cst": {"kind": 1}}, '"kind".*read as a category'),
        ({"monotonic_cst": {"incme": 1}}, 'no column "incme".*Did you mean "income"'),
        ({"monotonic_cst": {0: 1}}, 'no column "0"'),
        ({"monotonic_cst": {"debt": 2}}, "1 for increasing"),
        ({"monotonic_cst": "debt"}, "1 for increasing"),
        ({"monotonic_cst": [1, 0]}, "2 values for 5 columns"),
        ({"monotonic_cst": DIRECTIONS, "loss": "quantile", "quantile": [0.1, 0.9]}, "one quantile"),
    ],
)
def test_a_bad_constraint_is_named(options, message):
    with pytest.raises(InputError, match=message):
        regressor(**options).fit(*loans(100))


def test_what_cannot_be_constrained_is_refused():
    X, y = loans(100)
    with pytest.raises(InputError, match="monotonic_cst is for a quantity or two classes"):
        classifier(monotonic_cst={"debt": 1}).fit(X, "kind")
    with pytest.raises(InputError, match="forecast's time"):
        regressor(monotonic_cst={"t": 1}).fit(X.assign(t=range(100)), y, time="t")
    with pytest.raises(InputError, match="wide sparse"):
        regressor(monotonic_cst={"x0": 1}).fit(sparse.eye_array(100, 300), y)


@pytest.mark.slow
def test_a_constraint_does_not_flatter_the_score_on_noise():
    def score(seed, **options):
        y = np.random.default_rng(seed).integers(2, size=100)
        return classifier(**options).fit(loans(100, seed)[0], y).validation_["score"]

    changes = [score(seed, monotonic_cst={"debt": 1}) - score(seed) for seed in range(6)]
    assert np.mean(changes) > -0.004


def test_a_series_of_directions_is_matched_by_name():
    directions = pd.Series({"income": -1, "debt": 1, "owner": 0, "age": 0, "kind": 0})
    model = regressor(monotonic_cst=directions).fit(*loans(300))
    assert_monotone(model.predict, {"debt": 1, "income": -1})
