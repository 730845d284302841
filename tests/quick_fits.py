"""Tabular estimators that fit quickly, and a way to follow or to interrupt a fit."""

import time

import densekit as dk
from densekit.tables.io.sources import is_source, open_source
from densekit.tables.preparation.roles import Roles
from densekit.tabular.fit import prepare_source, prepare_table, train
from densekit.tabular.options import TabularOptions
from densekit.tabular.portfolio import EFFORTS

FAST = EFFORTS["fast"]
QUICK = {"effort": "fast", "random_state": 0, "n_jobs": 1}


def regressor(**options):
    return dk.TabularRegressor(**QUICK | options)


def classifier(**options):
    return dk.TabularClassifier(**QUICK | options)


def fit_with_progress(model, X, y, on_progress, checkpoint=None):
    """Fit as `model.fit` does. `on_progress` is called with the share of the work that is done."""
    options, roles = TabularOptions(**model.get_params()), Roles.of(y, {})
    if is_source(X):
        fit = prepare_source(open_source(X, roles.texts), roles, model.task, options, checkpoint)
    else:
        fit = prepare_table(X, roles, model.task, options)
    return model.adopt(train(fit, options, roles, time.monotonic(), on_progress))
