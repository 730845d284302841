"""The same arguments give scikit-learn's results."""

import inspect
import warnings

import numpy as np
import pytest
from dropin_data import TASKS, WEIGHTS, X, build, outputs, short_fits
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import neural_network

import densekit

pytestmark = short_fits
LIBRARIES = (neural_network, densekit)


def assert_alike(theirs, ours, rows=X):
    assert_allclose(outputs(ours, rows), outputs(theirs, rows), atol=1e-8)
    assert ours.predict(rows).dtype == theirs.predict(rows).dtype
    for name, expected in vars(theirs).items():
        if name.startswith("_") or not name.endswith("_"):
            continue
        found = getattr(ours, name)
        if name in ("coefs_", "intercepts_"):
            expected, found = (np.concatenate(arrays, None) for arrays in (expected, found))
        if np.asarray(expected).dtype.kind == "f":
            assert_allclose(found, expected, atol=1e-8, err_msg=name)
        else:
            assert_array_equal(found, expected, err_msg=name)
    if hasattr(theirs, "classes_"):
        assert_array_equal(ours.predict(rows), theirs.predict(rows))


def fit_both(task, rows=X, weights=None, **options):
    pairs = (build(library, task, **options) for library in LIBRARIES)
    return [model.fit(rows, y, weights) for model, y in pairs]


@pytest.mark.parametrize("name", ["MLPClassifier", "MLPRegressor"])
def test_signatures_start_with_scikit_learns(name):
    for method in ("__init__", "fit", "partial_fit"):
        theirs, ours = (
            [
                (parameter.name, parameter.kind, parameter.default)
                for parameter in inspect.signature(
                    getattr(getattr(library, name), method)
                ).parameters.values()
            ]
            for library in LIBRARIES
        )
        assert ours[: len(theirs)] == theirs


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("solver", ["adam", "sgd", "lbfgs"])
@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["unweighted", "weighted"])
def test_a_short_fit_agrees(task, solver, weights):
    assert_alike(*fit_both(task, weights=weights, solver=solver, alpha=0.3))


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["unweighted", "weighted"])
def test_early_stopping_holds_out_the_same_rows_and_keeps_the_same_epoch(task, weights):
    options = {"learning_rate_init": 0.05, "n_iter_no_change": 2, "tol": 0.01, "max_iter": 60}
    theirs, ours = fit_both(task, weights=weights, early_stopping=True, **options)
    assert ours.n_iter_ < 60
    assert_alike(theirs, ours)


@pytest.mark.parametrize(
    "options",
    [
        {"activation": "logistic"},
        {"activation": "tanh", "batch_size": 17, "shuffle": False},
        {"activation": "identity", "hidden_layer_sizes": 4},
        {"hidden_layer_sizes": ()},
        {"beta_1": 0.5, "beta_2": 0.9, "epsilon": 1e-2, "learning_rate": "adaptive"},
        {"solver": "sgd", "momentum": 0.7, "nesterovs_momentum": False},
        {"solver": "sgd", "learning_rate": "invscaling", "power_t": 0.2},
        {"solver": "sgd", "learning_rate": "adaptive", "n_iter_no_change": 1, "max_iter": 40},
        {"solver": "lbfgs", "max_iter": 100, "tol": 0.02},
        {"solver": "lbfgs", "max_iter": 100, "max_fun": 4},
    ],
    ids=str,
)
def test_each_option_agrees(options):
    assert_alike(*fit_both("multiclass", **{"tol": 0.1} | options))


@pytest.mark.parametrize("options", [{}, {"early_stopping": True}, {"solver": "lbfgs"}], ids=str)
def test_sparse_rows_agree(options):
    rows = sparse.csc_array(X * (abs(X) > 1))
    assert_alike(*fit_both("multiclass", rows, **options), rows)


def test_sparse_multilabel_targets_give_sparse_predictions():
    pairs = (build(library, "multilabel") for library in LIBRARIES)
    theirs, ours = (model.fit(X, sparse.csr_array(y)).predict(X) for model, y in pairs)
    assert_array_equal(ours.toarray(), theirs.toarray())


@pytest.mark.parametrize("task", ["binary", "multiclass", "multioutput"])
@pytest.mark.parametrize("options", [{}, {"solver": "sgd", "learning_rate": "invscaling"}], ids=str)
def test_partial_fit_agrees_over_chunks_of_changing_size(task, options):
    models = []
    for library in LIBRARIES:
        model, y = build(library, task, **options)
        extra = {"classes": np.unique(y)} if hasattr(model, "predict_proba") else {}
        for chunk in np.split(np.arange(len(X)), [1, 2, 12, 222, 225]):
            model.partial_fit(X[chunk], y[chunk], WEIGHTS[chunk], **extra)
        models.append(model)
    assert_alike(*models)


def test_a_random_state_object_is_left_where_scikit_learn_leaves_it():
    draws = []
    for library in LIBRARIES:
        stream = np.random.RandomState(1)
        model, y = build(library, "binary", random_state=stream, early_stopping=True)
        model.fit(X, y)
        draws.append(stream.rand())
    assert draws[0] == draws[1]


def test_float32_stays_float32_and_close():
    rows = X.astype(np.float32)
    theirs, ours = fit_both("multiclass", rows)
    assert ours.coefs_[0].dtype == ours.predict_proba(rows).dtype == np.float32
    for given in (rows, X, X.astype(int), X.tolist()):
        assert ours.predict_proba(given).dtype == theirs.predict_proba(given).dtype
        assert_allclose(ours.predict_proba(given), theirs.predict_proba(given), atol=1e-5)


@pytest.mark.parametrize("early_stopping", [False, True])
def test_verbose_prints_the_same_lines(capsys, early_stopping):
    options = {"solver": "sgd", "learning_rate": "adaptive", "n_iter_no_change": 1, "max_iter": 30}
    printed = []
    for library in LIBRARIES:
        model, y = build(library, "binary", verbose=True, early_stopping=early_stopping, **options)
        model.set_params(tol=1).fit(X, y)
        printed.append(capsys.readouterr().out)
    assert "Stopping" in printed[0]
    assert printed[1] == printed[0]


@pytest.mark.parametrize(
    "options", [{}, {"solver": "lbfgs"}, {"batch_size": 999}, {"tol": 9, "max_iter": 12}], ids=str
)
def test_the_same_kinds_of_warning_are_given(options):
    kinds = []
    for library in LIBRARIES:
        model, y = build(library, "regression", **options)
        with warnings.catch_warnings(record=True, action="always") as caught:
            model.fit(X, y[:, None])
        kinds.append([warning.category for warning in caught])
    assert len(kinds[1]) == len(kinds[0]) and all(map(issubclass, kinds[1], kinds[0]))


@pytest.mark.parametrize("task", ["binary", "multilabel", "poisson"])
@pytest.mark.parametrize("solver", ["adam", "sgd"])
def test_a_model_taken_over_predicts_and_trains_as_the_original(task, solver):
    theirs, y = build(neural_network, task, solver=solver, activation="tanh")
    ours = getattr(densekit, type(theirs).__name__).from_sklearn(theirs.fit(X, y))
    assert_alike(theirs, ours)
    assert_alike(theirs.partial_fit(X, y), ours.partial_fit(X, y))


def test_only_a_fitted_model_of_the_same_kind_is_taken_over():
    with pytest.raises(ValueError, match="not fitted"):
        densekit.MLPRegressor.from_sklearn(neural_network.MLPRegressor())
    with pytest.raises(ValueError, match=r"neural_network\.MLPRegressor; from"):
        densekit.MLPRegressor.from_sklearn(neural_network.MLPClassifier())
