"""Small seeded problems for the tests of MLPClassifier and MLPRegressor."""

import numpy as np
import pytest

short_fits = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

_rng = np.random.default_rng(0)
X = _rng.standard_normal((230, 6))
_scores = X @ _rng.standard_normal((6, 4)) / 2 + 0.3 * _rng.standard_normal((230, 4))
WEIGHTS = _rng.uniform(0.1, 3, 230)

# By name: the class, the target, and the options that it needs.
TASKS = {
    "binary": ("MLPClassifier", np.where(_scores[:, 0] > 0.3, "yes", "no"), {}),
    "multiclass": ("MLPClassifier", 10 * _scores.argmax(axis=1) - 5, {}),
    "multilabel": ("MLPClassifier", (_scores > 0).astype(int), {}),
    "regression": ("MLPRegressor", _scores[:, 0], {}),
    "multioutput": ("MLPRegressor", _scores, {}),
    "poisson": ("MLPRegressor", _rng.poisson(np.exp(_scores[:, 0] / 2)), {"loss": "poisson"}),
}
LABELS, VALUES = TASKS["multiclass"][1], TASKS["regression"][1]
SMALL = {"hidden_layer_sizes": (9, 5), "max_iter": 6, "random_state": 3}


def build(library, task, **options):
    """Return an unfitted model from densekit or sklearn.neural_network, and its target."""
    name, y, needed = TASKS[task]
    return getattr(library, name)(**SMALL | needed | options), y


def outputs(model, rows=X):
    return model.predict_proba(rows) if hasattr(model, "predict_proba") else model.predict(rows)


def by_hand(model, rows, activation=lambda z: np.maximum(z, 0)):
    """Return the raw outputs, in plain NumPy."""
    for weights, bias in zip(model.coefs_[:-1], model.intercepts_[:-1], strict=True):
        rows = activation(rows @ np.asarray(weights) + bias)
    return rows @ np.asarray(model.coefs_[-1]) + model.intercepts_[-1]
