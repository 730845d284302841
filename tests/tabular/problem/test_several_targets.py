"""Several targets with gaps, and several labels for a row."""

import copy

import numpy as np
import pandas as pd
import pytest
from exported import Compiled, run_onnx
from quick_fits import classifier, regressor
from scipy import sparse
from scipy.special import expit
from sklearn.metrics import f1_score, log_loss

import densekit as dk
from densekit.errors import InputError
from densekit.report import write_report

pytestmark = pytest.mark.filterwarnings("ignore::densekit.DensekitWarning")


def features(n_rows, seed=0):
    return pd.DataFrame(np.random.default_rng(seed).uniform(-1, 1, (n_rows, 3))).add_prefix("x")


def means(X):
    return pd.DataFrame({"u": 10 + 3 * X.x0 + X.x1, "v": 500 * np.exp(X.x1 - X.x2)})


def noisy(X):
    return means(X) * np.random.default_rng(1).normal(1, 0.05, (len(X), 2))


def with_gaps(X):
    """No row has both, and `u` is measured more often where it is high."""
    Y, has_u = noisy(X), np.random.default_rng(2).random(len(X)) < 0.5 + 0.4 * X.x0
    return Y.assign(u=Y.u.where(has_u), v=Y.v.where(~has_u))


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["squared_error", "gamma", "absolute_error"])
def test_targets_that_share_no_row_are_both_learnt_with_honest_scores_and_intervals(loss):
    X, new = features(2000), features(3000, 1)
    model = regressor(loss=loss).fit(X, with_gaps(X))
    assert not any("Left out" in notice for notice in model.notices_)
    errors = model.predict(new) / means(new) - 1
    assert (errors.abs().mean() < 0.05).all() and (errors.mean().abs() < 0.01).all()
    lower, upper = np.moveaxis(model.predict_interval(new), 2, 0)
    covered = ((lower <= noisy(new)) & (noisy(new) <= upper)).mean()
    assert covered.between(0.85, 0.96).all()
    if loss == "squared_error":
        found = np.sqrt(((model.predict(new) - with_gaps(new)) ** 2).mean()).mean()
        assert model.validation_["score"] == pytest.approx(found, rel=0.15)


@pytest.mark.slow
def test_gaps_are_masked_in_a_stream_and_in_a_report(tmp_path):
    X = features(30_000)
    (table := X.join(with_gaps(X))).to_parquet(tmp_path / "t.parquet")
    model = regressor(memory_limit="1MB").fit(tmp_path / "t.parquet", ["u", "v"])
    assert "at random" in model.validation_["method"]
    assert ((model.predict(X) / means(X) - 1).abs().mean() < 0.04).all()
    write_report(model, table[:500], ["u", "v"], tmp_path / "r.html")
    assert ">nan" not in (tmp_path / "r.html").read_text()


@pytest.mark.slow
def test_a_forecast_and_a_surrogate_take_only_whole_rows():
    X = features(200).assign(t=range(200))
    Y = means(X).add(X.t, axis=0)
    Y.loc[::10, "u"] = np.nan
    model = regressor().fit(X, Y, time="t")
    assert any("Left out 20 rows" in notice for notice in model.notices_)
    assert model.predict(X.assign(t=250))[:, 0].mean() == pytest.approx(260, rel=0.1)
    with pytest.raises(InputError, match="A surrogate needs rows that have every target"):
        dk.SurrogateRegressor().fit(X, with_gaps(X))
    with pytest.raises(InputError, match='target "u" is known in under 2 rows'):
        regressor().fit(X, Y.assign(u=np.nan))


def chances(X):
    return expit(pd.DataFrame({"rare": 4 * X.x0 - 4, "common": 1 + 3 * X.x1 * np.sign(X.x2)}))


def labels(X):
    return chances(X) > np.random.default_rng(3).random((len(X), 2))


@pytest.fixture(scope="module")
def tagger():
    return classifier(threshold="f1").fit(X := features(3000), labels(X))


def test_each_label_gets_its_own_probability_and_threshold(tagger):
    X = features(3000, 1)
    found, Y = tagger.predict_proba(X), labels(X).to_numpy()
    assert tagger.classes_.tolist() == ["rare", "common"]
    assert (abs(found - chances(X)).mean() < 0.05).all()
    loss = np.mean([log_loss(*pair) for pair in zip(Y.T, found.T, strict=True)])
    assert tagger.validation_["score"] == pytest.approx(loss, rel=0.1)
    np.testing.assert_array_equal(tagger.predict(X), found > tagger.threshold_)
    assert f1_score(Y[:, 0], tagger.predict(X)[:, 0]) > f1_score(Y[:, 0], found[:, 0] > 0.5) + 0.1
    assert tagger.score(X, Y) == (tagger.predict(X) == Y).all(axis=1).mean()
    explained = tagger.explain(X[:5])
    np.testing.assert_allclose(
        explained.base_values + explained.values.sum(1), found[:5], atol=1e-5
    )


def test_assigned_thresholds_reach_the_file_and_the_exports(tagger, tmp_path):
    dk.save(tagger, tmp_path / "m")
    model, X = dk.load(tmp_path / "m"), features(200, 1)
    model.threshold_ = [0.125, 0.75]
    expected = model.predict_proba(X) > [0.125, 0.75]
    dk.save(model, tmp_path / "m")
    np.testing.assert_array_equal(dk.load(tmp_path / "m").predict(X), expected)
    for name in "m.onnx", "m.c":
        dk.export(model, tmp_path / name)
    columns = {name: X[name].to_numpy() for name in X}
    np.testing.assert_array_equal(run_onnx(tmp_path / "m.onnx", columns)["prediction"], expected)
    compiled = Compiled(tmp_path / "m.c")
    np.testing.assert_allclose(compiled.predict(columns)[0], model.predict_proba(X), atol=1e-5)
    assert "_THRESHOLDS {0.125, 0.75}" in compiled.header
    with pytest.raises(InputError, match="Give one, or 2"):
        model.threshold_ = [0.1, 0.2, 0.3]


@pytest.mark.slow
def test_labels_may_be_sparse_streamed_or_unknown(tmp_path):
    X = features(20_000)
    model = classifier().fit(X[:300], sparse.csr_array(labels(X[:300]).to_numpy()))
    assert model.classes_.tolist() == [0, 1] and model.predict(X[:1]).shape == (1, 2)
    Y = labels(X).astype(float).mask(np.random.default_rng(0).random((len(X), 2)) < 0.3)
    X.join(Y).to_csv(tmp_path / "t.csv", index=False)
    model = classifier(memory_limit="1MB").fit(tmp_path / "t.csv", ["rare", "common"])
    assert (abs(model.predict_proba(X) - chances(X)).mean() < 0.04).all()


def test_what_several_labels_cannot_do_is_refused(tagger, tmp_path):
    X = features(100)
    with pytest.raises(InputError, match=r'"rare".*0 and 1 or true and false'):
        classifier().fit(X, labels(X) * 2)
    with pytest.raises(InputError, match="class_weight is for one class for a row"):
        classifier(class_weight="balanced").fit(X, labels(X))
    with pytest.raises(InputError, match="use densekit evaluate"):
        write_report(tagger, X, labels(X), tmp_path / "r.html")


def test_named_targets_and_thresholds_are_matched_by_name(tagger):
    X, new = features(400), features(300, 1)
    Y = with_gaps(new)
    first, second = (
        regressor().fit(X, noisy(X), X_val=new, y_val=Y[order])
        for order in (["u", "v"], ["v", "u"])
    )
    assert first.validation_ == second.validation_
    assert first.score(new, Y[["v", "u"]]) == first.score(new, Y) > 0.9
    assert tagger.score(new, labels(new).iloc[:, ::-1]) == tagger.score(new, labels(new))
    other = copy.deepcopy(tagger)
    other.threshold_ = pd.Series({"common": 0.8, "rare": 0.3})
    assert other.threshold_.tolist() == [0.3, 0.8]
