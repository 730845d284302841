"""Inputs on which scikit-learn's estimators fail, or give a wrong result."""

import contextlib
import io
import pickle

import numpy as np
import pytest
from dropin_data import LABELS, SMALL, VALUES, X, build, outputs, short_fits
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_wine
from sklearn.exceptions import ConvergenceWarning, NotFittedError

import densekit
from densekit import MLPClassifier, MLPRegressor
from densekit.errors import DivergenceError

pytestmark = short_fits


@pytest.mark.parametrize(
    "options",
    [{}, {"solver": "lbfgs"}, {"batch_size": 4, "learning_rate_init": 1e-4, "max_iter": 40}],
    ids=str,
)
def test_balanced_weights_give_even_odds_on_a_constant_feature(options):
    rows, y = np.ones((1000, 1)), np.repeat([0, 1], [900, 100])
    model = MLPClassifier(class_weight="balanced", random_state=0, **options).fit(rows, y)
    assert_allclose(model.predict_proba(rows[:1]), 0.5, atol=0.03)


def test_class_weights_count_in_a_one_row_partial_fit():
    model = MLPClassifier((), solver="sgd", class_weight={1: 3}, random_state=0)
    model.set_params(learning_rate_init=0.02, momentum=0)
    for label in [0, 1] * 200:
        model.partial_fit([[2.0]], [label], classes=[0, 1])
    assert_allclose(model.predict_proba([[2.0]]), [[0.25, 0.75]], atol=0.02)


def test_absolute_error_finds_the_median():
    model = MLPRegressor("absolute_error", random_state=0).fit(np.ones((5, 1)), [0, 0, 0, 0, 100])
    assert abs(model.predict([[1]])[0]) < 0.1


@pytest.mark.parametrize("early_stopping", [True, False])
def test_a_contrary_validation_set_takes_no_training_rows_and_restores_an_early_epoch(
    early_stopping,
):
    options = {"early_stopping": early_stopping, "max_iter": 40, "learning_rate_init": 0.01}
    model = MLPRegressor(**options, random_state=0).fit(X, VALUES, X_val=X, y_val=-VALUES)
    assert model.n_iter_ == (12 if early_stopping else 40)
    assert model.t_ == model.n_iter_ * len(X)
    first = MLPRegressor(max_iter=1, learning_rate_init=0.01, random_state=0).fit(X, VALUES)
    assert_array_equal(model.predict(X), first.predict(X))
    assert model.best_validation_score_ == pytest.approx(first.score(X, -VALUES))
    expected = 0.5 * np.mean((first.predict(X) + VALUES) ** 2)
    assert model.validation_loss_curve_[0] == pytest.approx(expected)
    assert len(model.validation_loss_curve_) == len(model.validation_scores_) == model.n_iter_


@pytest.mark.parametrize(
    "options", [{}, {"dropout": 0.2}, {"solver": "sgd", "learning_rate": "invscaling"}], ids=str
)
def test_five_warm_epochs_pickled_in_between_equal_one_fit(options):
    options = {**SMALL, "shuffle": False, "batch_size": 50, **options}
    whole = MLPClassifier(**options | {"max_iter": 5}).fit(X, LABELS)
    model = MLPClassifier(**options | {"max_iter": 1}, warm_start=True)
    for _ in range(5):
        model = pickle.loads(pickle.dumps(model.fit(X, LABELS)))
    assert_array_equal(model.predict_proba(X), whole.predict_proba(X))
    assert model.loss_curve_ == whole.loss_curve_


@pytest.mark.parametrize(
    ("first", "then"),
    [
        ({"warm_start": True}, {}),
        ({"early_stopping": True}, {"early_stopping": False}),
        ({"solver": "lbfgs"}, {"solver": "adam"}),
        ({"solver": "adam"}, {"solver": "sgd"}),
    ],
    ids=str,
)
def test_partial_fit_on_one_row_trains_after_any_fit(first, then):
    model = MLPClassifier(**SMALL, **first).fit(X, LABELS).set_params(**then)
    column = list(model.classes_).index(LABELS[0])
    before = model.predict_proba(X[:1])[0, column]
    for _ in range(20):
        model.partial_fit(X[:1], LABELS[:1])
    assert model.predict_proba(X[:1])[0, column] > before


def test_early_stopping_can_be_switched_on_for_a_warm_fit():
    model = MLPClassifier(**SMALL, warm_start=True).fit(X, LABELS)
    model.set_params(early_stopping=True).fit(X, LABELS)
    assert len(model.validation_scores_) == 6


def test_a_warm_fit_on_harder_rows_is_not_undone_by_the_old_validation_score():
    options = {"early_stopping": True, "warm_start": True, "learning_rate_init": 0.02}
    model = MLPRegressor(**options, random_state=0).fit(X, X[:, 0])
    assert model.fit(X, VALUES).score(X, VALUES) > 0.8


def test_a_whole_batch_of_zero_weight_trains():
    weights = np.repeat([0, 1], [50, 180])
    spoilt = np.where(weights, VALUES, 1000)
    model = MLPRegressor(batch_size=50, shuffle=False, max_iter=60, random_state=0)
    model.fit(X, spoilt, weights).partial_fit(X[:50], spoilt[:50], weights[:50])
    assert model.score(X, VALUES) > 0.8


def test_one_class_has_one_probability_column():
    model = MLPClassifier(**SMALL).fit(X, ["only"] * len(X))
    assert_allclose(model.predict_proba(X), np.ones((len(X), 1)), rtol=1e-15, strict=True)
    assert set(model.predict(X)) == {"only"}


@pytest.mark.parametrize("task", ["regression", "binary", "multiclass"])
@pytest.mark.parametrize("early_stopping", [False, True])
@pytest.mark.parametrize(
    ("rows", "options", "cause"),
    [
        (X, {"learning_rate_init": 1e4}, "learning rate"),
        (X, {"learning_rate_init": 1e4, "solver": "sgd"}, "learning rate"),
        (1e9 * (1 + X / 10), {}, "scale them"),
    ],
    ids=["adam's rate", "sgd's rate", "huge features"],
)
def test_a_full_fit_that_blew_up_names_the_cause(task, early_stopping, rows, options, cause):
    options |= {"max_iter": 200, "hidden_layer_sizes": 100, "early_stopping": early_stopping}
    model, y = build(densekit, task, **options)
    with pytest.raises(DivergenceError, match=cause):
        model.fit(rows, y)
    with pytest.raises(NotFittedError):
        model.predict(rows)


def test_a_blow_up_is_caught_when_the_first_step_is_the_best_epoch():
    model = MLPRegressor(solver="sgd", learning_rate_init=1e4, early_stopping=True, random_state=0)
    with pytest.raises(DivergenceError, match="learning rate"):
        model.fit(X[:100], VALUES[:100])


def test_lbfgs_learns_from_a_start_whose_probabilities_are_saturated():
    rows, y = load_wine(return_X_y=True)
    assert MLPClassifier(solver="lbfgs", random_state=0).fit(rows, y).score(rows, y) > 0.85


def test_short_runs_are_left_alone():
    model = MLPRegressor(**SMALL).fit(1e9 * X, VALUES).partial_fit(1e9 * X, VALUES)
    assert model.loss_ > 1e9


def test_a_strong_penalty_is_not_taken_for_a_blow_up():
    model = MLPRegressor(alpha=1e5, max_iter=50, random_state=0).fit(X, VALUES)
    assert model.loss_ > 1000
    assert model.score(X, VALUES) > -1


def test_dead_units_leave_no_subnormal_state():
    rows = abs(X).astype(np.float32)
    model = MLPRegressor(**SMALL, alpha=0, batch_size=2, beta_2=0.9, warm_start=True)
    model.fit(rows, VALUES).intercepts_[0][:5] = -100
    model.set_params(max_iter=30, n_iter_no_change=np.inf).fit(rows, VALUES)
    state = pickle.loads(pickle.dumps(model))._optimizer.state()
    sizes = abs(np.concatenate([v for moment in state.moments for v in moment.values()], None))
    assert state.step > 4000
    assert (sizes == 0).any()
    assert sizes[sizes > 0].min() >= np.finfo(np.float32).tiny


@pytest.mark.parametrize("warm_start", [False, True])
def test_a_failed_fit_leaves_the_earlier_one_in_place(warm_start):
    model = MLPRegressor(**SMALL, warm_start=warm_start).fit(X, VALUES)
    before, curve = model.predict(X), list(model.loss_curve_)
    for train in (model.fit, model.partial_fit):
        with pytest.raises(ValueError, match="NaN"):
            train(X * [1, 1, 1, 1, 1, np.nan], VALUES)
        with pytest.raises(DivergenceError, match="non-finite"):
            train(X * 1e300, VALUES)
    assert_array_equal(model.predict(X), before)
    assert model.loss_curve_ == curve
    assert model.partial_fit(X, VALUES).loss_ < curve[0]


def test_divergence_after_a_validated_epoch_keeps_that_epoch_and_says_so():
    model = MLPRegressor(solver="sgd", max_iter=20, warm_start=True, random_state=0)
    before = model.fit(X[:100], VALUES[:100], X_val=X, y_val=VALUES).score(X, VALUES)
    with pytest.warns(ConvergenceWarning, match="diverged"):
        model.set_params(learning_rate_init=1e4).fit(X[:100], VALUES[:100], X_val=X, y_val=VALUES)
    assert model.score(X, VALUES) == pytest.approx(before)
    assert model.best_validation_score_ == pytest.approx(before)


def test_a_short_fit_that_blows_up_under_early_stopping_only_warns():
    model = MLPRegressor(solver="sgd", learning_rate_init=1e4, early_stopping=True, max_iter=20)
    with pytest.warns(densekit.DensekitWarning, match="worse than a constant guess"):
        model.set_params(random_state=0).fit(X[:100], VALUES[:100])
    assert np.isnan(model.validation_scores_[-1])


@pytest.mark.parametrize("rate", [50, 1e4, 1e12])
def test_a_fit_whose_best_epoch_had_already_blown_up_is_an_error(rate):
    model = MLPRegressor(solver="sgd", learning_rate_init=rate, max_iter=40, random_state=0)
    with pytest.raises(ValueError, match="learning rate"):
        model.fit(X[:100], VALUES[:100], X_val=X, y_val=VALUES)


def test_ctrl_c_keeps_a_fit_but_ends_a_loop_of_partial_fits():
    class InterruptFromTheThirdEpoch(io.StringIO):
        def write(self, text):
            super().write(text)
            if self.getvalue().count("Iteration") >= 3:
                raise KeyboardInterrupt

    expected = MLPClassifier(**SMALL | {"max_iter": 3}).fit(X, LABELS)
    with contextlib.redirect_stdout(InterruptFromTheThirdEpoch()):
        with pytest.warns(UserWarning, match="interrupted"):
            model = MLPClassifier(**SMALL, verbose=True).fit(X, LABELS)
        assert_array_equal(outputs(model), outputs(expected))
        with pytest.raises(KeyboardInterrupt):
            model.partial_fit(X, LABELS)
    assert_array_equal(outputs(model), outputs(expected.partial_fit(X, LABELS)))
