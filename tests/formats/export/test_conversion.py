"""Exports in another type: their rows, their stated loss, and their refusal."""

import re
import shutil

import numpy as np
import pandas as pd
import polars as pl
import pytest
from exported import Compiled, relative_error, run_onnx
from fitted_models import fitted, inputs, numbers_from
from scipy import sparse
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import densekit as dk
from densekit.errors import DensekitWarning, InputError

pytestmark = [
    pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc"),
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
]
X = np.random.default_rng(0).normal(size=(400, 3))


def stated(code, pattern):
    return float(re.search(pattern, " ".join(code.header.split()))[1])


def cancelling(size):
    """Return a network whose output is x₁, as the difference of two large sums."""
    first = dk.Dense.from_weights([[size, size], [1.0, 0], [0, 0]], [9.0 * size] * 2, "relu")
    return dk.MLP.from_layers([first, dk.Dense.from_weights([[1.0], [-1.0]])])


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["MLP", "MLPClassifier", "MLPRegressor", "SurrogateRegressor"])
def test_float32_has_no_doubles_and_matches_the_model(kind, tmp_path):
    model, rows = fitted(kind), inputs(kind)
    expected = numbers_from(model, rows)
    source, header = dk.export(model, tmp_path / "net.c", np.float32)
    assert "double" not in source.read_text() + header.read_text()
    assert (
        relative_error(Compiled(source).predict(rows)[0].reshape(expected.shape), expected) < 1e-3
    )
    outputs = run_onnx(dk.export(model, tmp_path / "net.onnx", "float32")[0], rows.astype("f"))
    assert relative_error(outputs.get("probabilities", outputs["prediction"]), expected) < 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("is_numeric", [False, True])
def test_a_tabular_model_runs_in_float32_alone(is_numeric, tmp_path):
    size = np.where(X[:, 2] > 1.5, np.nan, 100 + 20 * X[:, 0])
    columns = {"size": size, "town": np.where(X[:, 1] > 0, "York", "Hull").astype(object)}
    table, y = pl.DataFrame(columns), 50 * X[:, 0] + 30 * (X[:, 1] > 0)
    kind = dk.TabularRegressor if is_numeric else dk.TabularClassifier
    model = kind(effort="fast", random_state=0).fit(table, y if is_numeric else y > 0)
    expected = model.predict(table) if is_numeric else model.predict_proba(table)
    source, header = dk.export(model, tmp_path / "net.c", "float32")
    assert "double" not in source.read_text() + header.read_text()
    found = Compiled(source).predict(columns)[0]
    assert relative_error(found.reshape(expected.shape), expected) < 1e-4
    [path] = dk.export(model, tmp_path / "net.onnx", "float32", table)
    outputs = run_onnx(path, columns | {"size": size.astype(np.float32)})
    found = outputs.get("probabilities", outputs["prediction"])
    assert found.dtype == np.float32 and relative_error(found, expected) < 1e-4
    with pytest.raises(InputError, match=f"int8 is for plain networks.*{kind.__name__}"):
        dk.export(model, tmp_path / "net.c", "int8", table)


def test_a_model_of_text_runs_in_float32_alone(tmp_path):
    words = np.random.default_rng(0).choice(["good", "bad", "slow", "late", "kind"], (400, 5))
    texts = list(map(" ".join, words))
    table, y = pl.DataFrame({"review": texts}), (words == "good").any(axis=1) + X[:, 0]
    model = dk.TabularRegressor(effort="fast", text=["review"], random_state=0).fit(table, y)
    source, _ = dk.export(model, tmp_path / "net.c", "float32", table)
    assert "net_scan" in source.read_text() and "double" not in source.read_text()
    found = Compiled(source).predict({"review": texts})[0][:, 0]
    assert relative_error(found, model.predict(table)) < 1e-4


@pytest.mark.filterwarnings("ignore:.*gives the target away")
@pytest.mark.parametrize("is_tabular", [False, True])
def test_float32_is_refused_for_a_column_whose_detail_it_cannot_hold(is_tabular, tmp_path):
    rows = X + np.array([1e9, 0, 0])
    model = make_pipeline(StandardScaler(), dk.MLPRegressor(random_state=0))
    model = dk.TabularRegressor(effort="fast", random_state=0) if is_tabular else model
    with pytest.raises(InputError, match=r"made up to resemble.*Leave dtype out"):
        dk.export(model.fit(rows, X[:, 0]), tmp_path / "net.c", "float32")


@pytest.mark.filterwarnings("ignore:.*outliers")
@pytest.mark.parametrize(("activation", "rows"), [("tanh", X), ("relu", np.exp(1.5 * X))])
def test_the_stated_loss_is_that_of_the_compiled_code(activation, rows, tmp_path):
    net = dk.MLP([3, 20, 2], activation, random_state=0)
    code = Compiled(dk.export(net, tmp_path / "net.c", "int8", rows)[0])
    changes = code.predict(rows)[0] - net(rows)
    share = (np.sqrt((changes**2).mean(axis=0)) / net(rows).std(axis=0)).max()
    assert stated(code, r"by (\S+)% of their spread") == pytest.approx(100 * share, rel=0.01)
    assert stated(code, r"largest change is (\S+)\.") == pytest.approx(abs(changes).max(), rel=0.01)


def test_a_log_softmax_is_named_and_measured_as_probabilities(tmp_path):
    net = dk.MLP([3, 20, 4], output_activation="log_softmax", random_state=0)
    code = Compiled(dk.export(net, tmp_path / "net.c", "int8", X)[0])
    largest = abs(np.exp(code.predict(X)[0]) - np.exp(net(X))).max()
    assert stated(code, r"largest change is (\S+)\.") == pytest.approx(largest, rel=0.01)
    assert "a logit, before the log-softmax" in code.header


def test_a_logistic_network_states_its_changed_labels(tmp_path):
    net = dk.MLP([3, 20, 1], "tanh", output_activation="logistic", random_state=0)
    rows = np.random.default_rng(0).normal(size=(2000, 3))
    code = Compiled(dk.export(net, tmp_path / "net.c", "int8", rows)[0])
    changed = 100 * np.mean((code.predict(rows)[0] > 0.5) != (net(rows) > 0.5))
    assert 0 < stated(code, r"(\S+)% of the labels") == pytest.approx(changed, rel=0.01)


@pytest.mark.filterwarnings("error::densekit.DensekitWarning")
@pytest.mark.parametrize("scaler", [StandardScaler(), MinMaxScaler(), None], ids=str)
def test_rows_that_are_scaled_already_or_out_of_order_are_doubted(scaler, tmp_path):
    raw, y = X * [1000, 5, 1] + [0, 70, 0], X.sum(axis=1)
    model = dk.MLP([3, 8, 1], random_state=0)
    if scaler:
        model = make_pipeline(scaler, dk.MLPRegressor(solver="lbfgs", random_state=0))
    _, header = dk.export(model.fit(raw, y), tmp_path / "net.c", "int8", raw)
    assert "warned" not in header.read_text()
    for rows, column in (X, "0"), (raw[:, [0, 2, 1]], "[12]"):
        with pytest.warns(DensekitWarning, match=rf"unlike training's in .x\[{column}\]"):
            dk.export(model, tmp_path / "net.c", "int8", rows)
        assert "warned" in header.read_text()


@pytest.mark.filterwarnings("error::densekit.DensekitWarning")
def test_a_scaler_that_does_not_centre_casts_no_doubt(tmp_path):
    model = make_pipeline(StandardScaler(with_mean=False), dk.MLPRegressor(random_state=0))
    dk.export(model.fit(X + 5, X[:, 0]), tmp_path / "net.c", "int8", X + 5)


def test_the_warning_names_a_frames_columns_one_label_for_all_and_the_users_line(tmp_path):
    frame = pd.DataFrame(X, columns=list("abc"))
    model = dk.MLPClassifier(solver="lbfgs", random_state=0).fit(frame, frame.a > 0)
    with pytest.warns(DensekitWarning, match='never vary in "a".*the same answer') as caught:
        dk.export(model, tmp_path / "net.c", "int8", frame.assign(a=3.0))
    assert caught[0].filename == __file__


def test_the_stated_share_of_labels_is_that_of_the_compiled_code(tmp_path):
    rows = np.random.default_rng(0).normal(size=(2000, 3))
    model = dk.MLPClassifier(max_iter=20, random_state=0).fit(rows, rows.argmax(axis=1))
    code = Compiled(dk.export(model, tmp_path / "net.c", "int8", rows)[0])
    changed = 100 * np.mean(code.predict(rows)[1] != model.predict(rows))
    assert 0 < stated(code, r"(\S+)% of the labels") == pytest.approx(changed, rel=0.01)


@pytest.mark.parametrize(("dtype", "served", "refused"), [("int8", 1, 100), ("float32", 100, 1e8)])
def test_weights_that_cancel_are_refused_and_nothing_is_written(dtype, served, refused, tmp_path):
    with pytest.raises(InputError, match=rf"On 400 rows .* {dtype} changes the outputs .* cancel"):
        dk.export(cancelling(refused), tmp_path / "net.c", dtype, X)
    assert not list(tmp_path.iterdir())
    assert dk.export(cancelling(served), tmp_path / "net.c", dtype, X)


def test_a_conversion_that_changes_many_labels_but_little_else_is_refused(tmp_path):
    weights = [[1.0, 1.0], [1e-4, 0], [0, 0]]  # The label hangs on a tiny difference.
    net = dk.Dense.from_weights(weights, activation="softmax")
    with pytest.raises(InputError, match=r"changes [45]\d\S*% of the labels, .* by 0\."):
        dk.export(net, tmp_path / "net.c", "int8", X)


def test_an_approximation_is_calibrated_on_its_domain(tmp_path):
    net = dk.approximate(np.sqrt, (100, 400), tol=0.05, activation="relu").network
    code, x = Compiled(dk.export(net, tmp_path / "f.c", "int8")[0]), np.linspace(100, 400, 99)
    assert abs(code.predict(x[:, None])[0][:, 0] - np.sqrt(x)).max() < 0.2
    assert "drawn from the domain" in code.header and "measured in float64" in code.header


def test_rows_in_any_form_give_the_same_export(tmp_path):
    frame = pd.DataFrame(X, columns=list("abc"))
    model = dk.MLPRegressor(max_iter=20, random_state=0).fit(frame, X.sum(axis=1))
    shuffled = frame[list("cab")].assign(target=1)
    shuffled.to_parquet(tmp_path / "rows.parquet")
    forms = X, X.tolist(), sparse.csr_array(X), pl.from_pandas(shuffled), tmp_path / "rows.parquet"
    files = {dk.export(model, tmp_path / "n.onnx", "int8", rows)[0].read_bytes() for rows in forms}
    assert len(files) == 1


def test_few_rows_give_a_warning(tmp_path):
    with pytest.warns(DensekitWarning, match="only 20 rows"):
        dk.export(dk.MLP([3, 8, 1], random_state=0), tmp_path / "net.c", "int8", X[:20])


@pytest.mark.parametrize(
    ("dtype", "rows", "message"),
    [
        ("float16", X, "Use one of float32, int8"),
        (None, X, "Give dtype too"),
        ("int8", None, "needs to know the range of each input"),
        ("int8", X[:, :2], r"shape \(400, 2\).*\(n, 3\)"),
        ("int8", X[:0], "has no rows"),
        ("int8", np.ones((99, 3)), "all the same"),
        ("int8", np.where(X[7, 1] == X, np.nan, X), "calibration, row 7, column 1 is NaN"),
        ("float32", 1e300 * X, "too large for float32"),
    ],
)
def test_a_mistake_is_explained(dtype, rows, message, tmp_path):
    with pytest.raises(InputError, match=message):
        dk.export(dk.MLP([3, 4, 1]), tmp_path / "net.c", dtype, rows)


def test_a_surrogate_with_a_category_is_measured_on_its_levels(tmp_path):
    runs = pd.DataFrame({"metal": ["01", "1", "2b"] * 8, "span": np.linspace(1, 2, 24)})
    model = dk.SurrogateRegressor(categorical=["metal"]).fit(runs, runs.span + [0, 5, 9] * 8)
    runs[runs.metal != "2b"].to_csv(tmp_path / "runs.csv", index=False)
    for rows, count in (None, "2,000"), (tmp_path / "runs.csv", "16"):
        _, header = dk.export(model, tmp_path / "net.c", "float32", rows)
        assert f"On {count} rows" in header.read_text()
