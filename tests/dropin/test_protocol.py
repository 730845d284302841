"""The estimators inside scikit-learn's own machinery."""

import tracemalloc

import numpy as np
import pytest
import sklearn
from dropin_data import LABELS, SMALL, VALUES, WEIGHTS, X, short_fits
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import neural_network
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import densekit
from densekit import MLPClassifier, MLPRegressor

pytestmark = short_fits


@parametrize_with_checks([MLPClassifier(), MLPRegressor()])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_a_search_over_a_pipeline_routes_weights_and_scores_as_scikit_learns_does():
    scores = []
    with sklearn.config_context(enable_metadata_routing=True):
        for library in (neural_network, densekit):
            model = library.MLPClassifier(**SMALL).set_fit_request(sample_weight=True)
            scaler = StandardScaler().set_fit_request(sample_weight=False)
            pipeline = make_pipeline(scaler, model.set_score_request(sample_weight=True))
            search = GridSearchCV(pipeline, {"mlpclassifier__alpha": [0, 9]}, cv=2)
            scores.append(search.fit(X, LABELS, sample_weight=WEIGHTS).cv_results_)
    assert_allclose(scores[1]["mean_test_score"], scores[0]["mean_test_score"])


def test_a_pipeline_can_transform_the_validation_rows():
    rows, held = 50 * X[:200], 50 * X[200:]
    with sklearn.config_context(enable_metadata_routing=True):
        model = MLPRegressor(**SMALL).set_fit_request(X_val=True, y_val=True)
        pipeline = make_pipeline(StandardScaler(), model, transform_input=["X_val"])
        pipeline.fit(rows, VALUES[:200], X_val=held, y_val=VALUES[200:])
        assert model.best_validation_score_ == pytest.approx(pipeline.score(held, VALUES[200:]))


@pytest.mark.parametrize("options", [{"early_stopping": True}, {"solver": "lbfgs"}], ids=str)
def test_sparse_rows_are_never_made_dense(options):
    rows, y = sparse.eye_array(4000, 20_000, format="csr"), np.arange(4000) % 2
    model = MLPClassifier(2, max_iter=1, **options).fit(rows[:40], y[:40])  # Compiles.
    tracemalloc.start()
    try:
        assert_array_equal(model.fit(rows, y).predict(rows).shape, y.shape)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 4000 * 20_000 * 8 / 12
