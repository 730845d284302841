"""Leaving Python whole: pipelines in `save` and `export`, and `to_sklearn`."""

import shutil

import numpy as np
import pandas as pd
import pytest
from exported import Compiled, relative_error, run_onnx
from scipy import sparse
from sklearn import neural_network
from sklearn.decomposition import PCA
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler

import densekit as dk
from densekit.cli import main

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.ConvergenceWarning", "error:.*feature names"
)

Z = np.random.default_rng(0).normal(size=(200, 3))
X = Z * [2, 300, 1e-3] + [2000, 1e5, 0]
Y = Z[:, 0] + Z[:, 1] * Z[:, 2]
LABELS = np.array(["low", "middle", "high"])[np.digitize(Y, [-0.5, 0.5])]
BRIEF = {"hidden_layer_sizes": (8,), "max_iter": 9, "learning_rate_init": 0.05, "random_state": 0}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "scalers",
    [
        [StandardScaler()],
        [RobustScaler(), "passthrough", MaxAbsScaler(clip=True)],
        [StandardScaler(with_std=False), MinMaxScaler((-1, 2), clip=True)],
        [RobustScaler(with_scaling=False), StandardScaler(with_mean=False)],
    ],
    ids=str,
)
def test_a_pipeline_predicts_the_same_saved_and_exported(scalers, dtype, tmp_path):
    rows = X.astype(dtype)
    pipeline = make_pipeline(*scalers, dk.MLPRegressor(**BRIEF)).fit(rows[:20], Y[:20])
    expected, tolerance = pipeline.predict(rows), 1e-5 if dtype == "float32" else 1e-11
    dk.save(pipeline, tmp_path / "model")
    loaded = dk.load(tmp_path / "model")
    assert repr(loaded) == repr(pipeline)
    np.testing.assert_equal(loaded.predict(rows), expected)
    dk.export(loaded, tmp_path / "model.onnx")
    found = run_onnx(tmp_path / "model.onnx", rows)["prediction"]
    assert relative_error(found, expected) < tolerance
    if not shutil.which("gcc"):
        pytest.skip("The C export needs gcc.")
    dk.export(pipeline, tmp_path / "model.c")
    assert (
        relative_error(Compiled(tmp_path / "model.c").predict(rows)[0][:, 0], expected) < tolerance
    )


@pytest.mark.parametrize("output", [None, "pandas"])
def test_a_saved_pipeline_keeps_its_columns_for_python_and_the_command(output, tmp_path):
    frame = pd.DataFrame(X, columns=["year", "pressure", "gap"])
    steps = [("scale", StandardScaler()), ("net", dk.MLPClassifier(**BRIEF))]
    pipeline = Pipeline(steps).set_output(transform=output).fit(frame, LABELS)
    model, new, out = (str(tmp_path / name) for name in ("model", "new.csv", "out.csv"))
    dk.save(pipeline, model)
    np.testing.assert_equal(dk.load(model).predict_proba(frame), pipeline.predict_proba(frame))
    frame[["gap", "year", "pressure"]].to_csv(new, index=False)
    with pytest.raises(SystemExit, match="0"):
        main(["predict", model, new, "--out", out])
    assert pd.read_csv(out)["prediction"].tolist() == pipeline.predict(frame).tolist()


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([PCA(), dk.MLPRegressor(**BRIEF)], "step 'pca' is a PCA"),
        ([StandardScaler(), neural_network.MLPRegressor(**BRIEF)], "from_sklearn"),
    ],
)
def test_any_other_step_is_refused_by_name(steps, message, tmp_path):
    with pytest.raises(dk.DensekitError, match=message):
        dk.save(make_pipeline(*steps).fit(Z, Y), tmp_path / "model")


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (dk.MLPClassifier(dropout=0.1, **BRIEF), LABELS),
        (dk.MLPClassifier(activation="tanh", solver="lbfgs", **BRIEF), Y > 0),
        (dk.MLPClassifier(**BRIEF), (Z > 0).astype(int)),
        (dk.MLPClassifier(**BRIEF), sparse.csr_matrix(Z > 0, dtype=int)),
        (dk.MLPRegressor(loss="huber", solver="lm", **BRIEF), Z[:, :2]),
        (dk.MLPRegressor(loss="poisson", **BRIEF), np.exp(Z[:, 0])),
    ],
)
def test_to_sklearn_gives_an_independent_model_that_predicts_the_same(model, y):
    theirs = model.fit(Z, y).to_sklearn()
    assert type(theirs) is getattr(neural_network, type(model).__name__)
    assert abs(theirs.score(Z, y) - model.score(Z, y)) < 1e-9
    assert type(theirs.predict(Z)) is type(model.predict(Z))
    method = "predict_proba" if hasattr(model, "classes_") else "predict"
    expected = getattr(model, method)(Z)
    np.testing.assert_allclose(getattr(theirs, method)(Z), expected, atol=1e-12)
    theirs.set_params(warm_start=True).fit(Z, y)
    np.testing.assert_equal(getattr(model, method)(Z), expected)


def test_to_sklearn_refuses_an_activation_that_it_lacks():
    with pytest.raises(dk.DensekitError, match="no activation 'gelu'"):
        dk.MLPRegressor(activation="gelu", **BRIEF).fit(Z, Y).to_sklearn()
