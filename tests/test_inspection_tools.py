"""Other libraries' tools work on the estimators, and find what the data was made with."""

import numpy as np
import pandas as pd
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import StackingRegressor
from sklearn.inspection import partial_dependence, permutation_importance

import densekit as dk

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

rng = np.random.default_rng(0)
NUMBERS = pd.DataFrame(rng.uniform(-1, 1, size=(120, 2)), columns=["signal", "noise"])
TABLE = NUMBERS.assign(town=rng.choice(["Leeds", "York", "Hull"], 120))
Y = 3 * NUMBERS["signal"]


@pytest.fixture(scope="module", params=["MLP", pytest.param("Tabular", marks=pytest.mark.slow)])
def family(request):
    """Return a way to make an estimator of this family, and the table that it takes."""
    small = {"hidden_layer_sizes": (8,), "learning_rate_init": 0.05}
    options, X = (small, NUMBERS) if request.param == "MLP" else ({"effort": "fast"}, TABLE)
    return lambda task: getattr(dk, request.param + task)(random_state=0, **options), X


@pytest.fixture(scope="module")
def regression(family):
    make, X = family
    return make("Regressor").fit(X, Y), X


def test_permutation_importance_finds_the_signal(regression):
    signal, *others = permutation_importance(*regression, Y, random_state=0).importances_mean
    assert signal > 1 and max(others) < 0.05


def test_partial_dependence_recovers_the_slope(regression):
    found = partial_dependence(*regression, ["signal"], grid_resolution=5)
    np.testing.assert_allclose(found.average[0], 3 * found.grid_values[0], atol=0.3)


@pytest.mark.slow
def test_shap_credits_the_signal(regression):
    shap = pytest.importorskip("shap")
    model, X = regression
    background = X[:20]

    def masker(kept, row):
        return background.assign(**dict(zip(X.columns[kept], row[kept], strict=True)))

    values = shap.Explainer(model.predict, masker)(X[20:24]).values
    np.testing.assert_allclose(values[:, 0], Y[20:24] - Y[:20].mean(), atol=0.3)


def test_a_calibrated_classifier_separates_the_classes(family):
    make, X = family
    labels = np.where(Y > 0, "up", "down")
    assert CalibratedClassifierCV(make("Classifier"), cv=2).fit(X, labels).score(X, labels) > 0.9


def test_a_stack_learns_the_target(family):
    make, X = family
    assert StackingRegressor([("net", make("Regressor"))], cv=2).fit(X, Y).score(X, Y) > 0.95
