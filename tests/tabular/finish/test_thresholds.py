import numpy as np
import pandas as pd
import polars as pl
import pytest
from quick_fits import classifier
from sklearn import metrics

import densekit as dk
from densekit.errors import InputError


def loans(n_rows, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"debt": rng.normal(size=n_rows), "age": rng.normal(size=n_rows)})
    is_bad = rng.random(n_rows) < 1 / (1 + np.exp(3.3 - X["debt"]))
    return X, np.where(is_bad, "bad", "good")


def test_a_class_that_is_never_predicted_is_explained():
    [notice] = classifier().fit(*loans(3000, 0)).notices_
    assert notice.startswith('"bad" is') and "threshold" in notice


def test_a_given_threshold_applies_to_the_positive_label_also_after_saving(tmp_path):
    X, y = loans(2000, 0)
    dk.save(classifier(threshold=0.1, pos_label="bad").fit(X, y), tmp_path / "m")
    model = dk.load(tmp_path / "m")
    np.testing.assert_array_equal(model.predict(X) == "bad", model.predict_proba(X)[:, 0] > 0.1)
    assert model.threshold_ == 0.1 and 0.05 < np.mean(model.predict(X) == "bad") < 0.3


@pytest.mark.slow
@pytest.mark.parametrize("name", ["f1", "balanced_accuracy"])
def test_a_chosen_threshold_is_the_best_on_the_held_out_rows(name):
    X, y = loans(2000, 0)
    model = classifier(threshold=name, pos_label="bad").fit(X, y)
    chances, score = model.held_out_predictions_[:, 0], getattr(metrics, f"{name}_score")
    others = [score(y == "bad", chances > t) for t in np.linspace(0.02, 0.5, 25)]
    assert score(y == "bad", chances > model.threshold_) >= max(others)
    assert np.mean(model.predict(X)[y == "bad"] == "bad") > 0.15


def test_held_out_predictions_follow_the_rows_and_give_the_score():
    X, y = loans(500, 0)
    y = np.where(np.arange(500) == 3, None, y)
    model = classifier().fit(X, y)
    found = model.held_out_predictions_
    assert np.isnan(found).any(axis=1).tolist() == [n == 3 for n in range(500)]
    loss = metrics.log_loss(np.delete(y, 3), np.delete(found, 3, axis=0))
    assert loss == pytest.approx(model.validation_["score"])


@pytest.mark.parametrize(
    ("options", "y", "message"),
    [
        ({"threshold": 1.5}, "abab", "threshold=1.5"),
        ({"threshold": "f2"}, "abab", "threshold='f2'"),
        ({"pos_label": "c"}, "abab", '"c" is not one of the classes'),
        ({"threshold": "f1"}, "abca", "two classes, but the target has 3"),
    ],
)
def test_bad_options_are_named(options, y, message):
    with pytest.raises(InputError, match=message):
        classifier(**options).fit(np.eye(4), list(y))


@pytest.mark.slow
@pytest.mark.parametrize("memory_limit", [None, "1MB"])
def test_the_best_f1_is_that_of_the_rows_and_not_of_the_class_weights(memory_limit):
    (X, y), (new, truth) = loans(6000, 0), loans(20_000, 1)
    options = {"class_weight": "balanced", "threshold": "f1", "memory_limit": memory_limit}
    model = classifier(**options).fit(pl.from_pandas(X.assign(y=y)).lazy(), "y")
    chances = model.predict_proba(new)[:, 0]
    best = max(metrics.f1_score(truth == "bad", chances > t) for t in np.linspace(0.3, 0.9, 13))
    assert metrics.f1_score(truth, model.predict(new), pos_label="bad") > 0.85 * best


def test_a_threshold_for_the_wrong_class_is_warned_of():
    with pytest.warns(dk.DensekitWarning, match='finds 0% of the rows of "bad".*pos_label'):
        classifier(threshold=0.1).fit(*loans(1000, 0))


@pytest.mark.slow
@pytest.mark.parametrize("memory_limit", [None, "5MB"])
def test_enough_cases_of_a_rare_class_are_held_out(memory_limit):
    rng = np.random.default_rng(0)
    x = rng.normal(size=60_000)
    y = rng.random(len(x)) < 1 / (1 + np.exp(5.7 - 0.7 * x))
    model = classifier(memory_limit=memory_limit).fit(pl.LazyFrame({"x": x, "y": y}), "y")
    assert model.validation_["rows"] * y.mean() > 80
    assert not any("constant" in notice for notice in model.notices_)
