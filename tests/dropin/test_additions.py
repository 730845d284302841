"""The options and attributes that scikit-learn's estimators lack."""

import numpy as np
import pytest
from dropin_data import LABELS, SMALL, TASKS, VALUES, WEIGHTS, X, by_hand, short_fits
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import brentq
from scipy.special import expit, softmax
from sklearn import neural_network
from sklearn.utils import compute_sample_weight

from densekit import MLPClassifier, MLPRegressor
from densekit.errors import InputError
from densekit.formulas import sigmoid, tanh

pytestmark = short_fits
SKEWED = np.random.default_rng(0).exponential(1, 400)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"loss": "quantile", "quantile": 0.9}, np.quantile(SKEWED, 0.9)),
        (
            {"loss": "huber", "delta": 0.5},
            brentq(lambda centre: np.clip(SKEWED - centre, -0.5, 0.5).sum(), 0, 2),
        ),
        ({"loss": lambda guess, y: y * (guess - y) ** 2}, SKEWED @ SKEWED / SKEWED.sum()),
    ],
    ids=["quantile", "huber", "own"],
)
def test_each_loss_finds_its_own_constant(options, expected):
    model = MLPRegressor(**options, solver="lbfgs", random_state=0).fit(np.ones((400, 1)), SKEWED)
    assert model.predict([[1]]) == pytest.approx(expected, abs=0.03)


def test_a_users_activation_trains_as_the_built_in_one_does():
    ours = MLPClassifier(**SMALL, activation=lambda z: tanh(z)).fit(X, LABELS)
    theirs = neural_network.MLPClassifier(**SMALL, activation="tanh").fit(X, LABELS)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-9)


@pytest.mark.parametrize("activation", ["silu", lambda z: z * sigmoid(z)])
def test_further_activations_are_applied(activation):
    model = MLPRegressor(**SMALL, activation=activation).fit(X, VALUES)
    assert_allclose(model.predict(X), by_hand(model, X, lambda z: z * expit(z))[:, 0])


def test_dropout_hinders_training_and_is_off_in_prediction():
    plain, dropped = (
        MLPRegressor(dropout=share, max_iter=100, random_state=0).fit(X, VALUES)
        for share in (0, 0.6)
    )
    assert dropped.loss_ > 1.5 * plain.loss_
    assert_allclose(dropped.predict(X), by_hand(dropped, X)[:, 0])


@pytest.mark.parametrize("class_weight", ["balanced", {5: 4.0, 25: 0.0}], ids=str)
def test_class_weights_are_sample_weights_in_a_whole_batch(class_weight):
    options = {**SMALL, "batch_size": len(X), "alpha": 1}
    ours = MLPClassifier(**options, class_weight=class_weight).fit(X, LABELS)
    weights = compute_sample_weight(class_weight, LABELS)
    theirs = neural_network.MLPClassifier(**options).fit(X, LABELS, weights)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-9)


def test_validation_rows_are_scored_with_their_weights():
    held = {"X_val": X[:40], "y_val": LABELS[:40], "sample_weight_val": WEIGHTS[:40]}
    model = MLPClassifier(**SMALL).fit(X[40:], LABELS[40:], **held)
    assert model.best_validation_score_ == pytest.approx(model.score(*held.values()))


@pytest.mark.parametrize(("given", "precision"), [("float64", "float32"), ("float32", "float64")])
@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_precision_overrides_the_inputs_dtype(given, precision, solver):
    model = MLPRegressor(**SMALL, solver=solver, precision=precision).fit(X.astype(given), VALUES)
    predictions = model.predict(X.astype(given))
    assert model.coefs_[0].dtype == predictions.dtype == precision
    usual = MLPRegressor(**SMALL, solver=solver).fit(X, VALUES)
    assert_allclose(predictions, usual.predict(X), atol=1e-4)


@pytest.mark.slow
def test_two_threads_give_the_same_bits():
    one, two = (
        MLPClassifier((256, 256), max_iter=2, random_state=0, n_jobs=n).fit(X, LABELS)
        for n in (1, 2)
    )
    assert_array_equal(one.predict_proba(X), two.predict_proba(X))


def test_the_network_gives_logits_and_their_jacobian():
    model = MLPClassifier(**SMALL, activation="tanh").fit(X, LABELS)
    assert_allclose(softmax(model.network_(X), axis=1), model.predict_proba(X))
    step = 1e-6 * np.eye(6)
    slopes = (by_hand(model, X[0] + step, np.tanh) - by_hand(model, X[0] - step, np.tanh)) / 2e-6
    assert_allclose(model.network_.jacobian(X[:1])[0], slopes.T, atol=1e-8)
    assert not hasattr(MLPClassifier(), "network_")


def test_levenberg_marquardt_beats_lbfgs_on_a_smooth_target():
    rows = X[:, :2] / 2
    y = np.column_stack([np.sin(rows[:, 0]), rows[:, 0] * rows[:, 1]])
    options = {"activation": "tanh", "hidden_layer_sizes": 12, "alpha": 0, "max_iter": 60}
    lm, lbfgs = (
        MLPRegressor(solver=solver, **options, random_state=0).fit(rows, y)
        for solver in ("lm", "lbfgs")
    )
    assert abs(lm.predict(rows) - y).max() < abs(lbfgs.predict(rows) - y).max() / 20
    assert lm.loss_ == pytest.approx(0.5 * ((lm.predict(rows) - y) ** 2).sum(axis=1).mean())
    assert lm.n_iter_ == 60


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({"dropout": 1}, {}, "dropout"),
        ({"precision": "half"}, {}, "precision"),
        ({"n_jobs": 0}, {}, "n_jobs=0"),
        ({"device": "abacus"}, {}, "abacus"),
        ({"hidden_layer_sizes": (4, 0)}, {}, "hidden_layer_sizes=0"),
        ({"hidden_layer_sizes": (10**6, 10**6)}, {}, "limit"),
        ({"activation": np.arctan}, {}, "activation could not be read"),
        ({"solver": "lbfgs", "dropout": 0.1}, {}, "no dropout"),
        ({"solver": "lbfgs"}, {"X_val": X, "y_val": LABELS}, "no X_val"),
        ({"class_weight": {"5": 2}}, {}, "class_weight names"),
        ({"class_weight": {5: -1}}, {}, "0 or more"),
        ({"class_weight": {5: 0}}, {"sample_weight": LABELS == 5}, "sum to zero"),
        ({"class_weight": "balanced"}, {"y": TASKS["multilabel"][1]}, "one label per row"),
        ({}, {"y": np.column_stack([LABELS, LABELS])}, "Multioutput"),
        ({}, {"X": np.ones((10_001, 1)), "y": np.arange(10_001)}, "limit is 10,000"),
        ({}, {"X_val": X}, "both X_val and y_val"),
        ({}, {"X_val": X[:, :3], "y_val": LABELS}, "3 features"),
        ({}, {"X_val": X, "y_val": LABELS + 1}, "classes not in"),
        ({}, {"X_val": X, "y_val": LABELS.astype(str)}, "classes not in"),
        ({}, {"X_val": X * np.nan, "y_val": LABELS}, "X_val"),
    ],
)
@pytest.mark.filterwarnings("ignore:The number of unique classes")
def test_mistakes_are_named(options, arguments, message):
    with pytest.raises(ValueError, match=message):
        MLPClassifier(**options).fit(**{"X": X, "y": LABELS} | arguments)


def test_poisson_refuses_a_negative_target():
    with pytest.raises(InputError, match="row 1 is negative"):
        MLPRegressor("poisson").fit(X[:3], [1, -1, 2])


def test_partial_fit_refuses_to_balance_a_few_rows():
    with pytest.raises(InputError, match="dictionary"):
        MLPClassifier(class_weight="balanced").partial_fit(X, LABELS, classes=LABELS)


@pytest.mark.parametrize("own_rows", [False, True])
def test_levenberg_marquardt_stops_early_and_keeps_its_best_step(own_rows):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(300, 3))
    noisy = rows[:, 0] + rng.normal(size=300)
    validation = {"X_val": rows, "y_val": rows[:, 0]} if own_rows else {}
    model = MLPRegressor(hidden_layer_sizes=24, solver="lm", early_stopping=True, random_state=0)
    scores = model.fit(rows, noisy, **validation).validation_scores_
    assert len(scores) == len(model.validation_loss_curve_) == model.n_iter_ < 30
    assert model.best_validation_score_ == max(scores) > scores[-1]
    assert model.score(rows, rows[:, 0]) > 0.8
    if own_rows:
        assert model.score(rows, rows[:, 0]) == pytest.approx(max(scores))


def test_weights_that_are_not_finite_are_refused():
    model = MLPRegressor(hidden_layer_sizes=4, max_iter=2).fit(np.eye(3), [1, 2, 3])
    model.coefs_ = [model.coefs_[0], np.full((4, 1), np.nan)]
    with pytest.raises(ValueError, match=r"coefs_\[1\], row 0, column 0 is NaN"):
        model.predict(np.eye(3))
