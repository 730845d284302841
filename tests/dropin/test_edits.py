"""Whatever a user changes on a fitted model is used by the next call."""

import copy

import numpy as np
import pandas as pd
import polars as pl
import pytest
from dropin_data import SMALL, VALUES, X, build, by_hand, short_fits
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import neural_network

import densekit
from densekit import MLPRegressor

pytestmark = short_fits


def in_place(model):
    model.coefs_[1] *= 2


def one_array(model):
    model.intercepts_[0] = np.linspace(0, 1, 9)


def transposed(model):
    model.coefs_ = [np.ascontiguousarray(weights.T).T / 2 for weights in model.coefs_]


def one_layer_fewer(model):
    model.coefs_, model.intercepts_ = [np.ones((6, 1))], [np.ones(1)]


@pytest.fixture
def model():
    model = MLPRegressor(**SMALL).fit(X, VALUES).partial_fit(X, VALUES)
    model.predict(X), model.predict(X[:1])
    return model


@pytest.mark.parametrize("edit", [in_place, one_array, transposed, one_layer_fewer])
def test_edited_weights_predict_and_train(model, edit):
    for change in (edit, lambda model: model.coefs_[0].__imul__(-1)):
        change(model)
        expected = by_hand(model, X)[:, 0]
        assert_allclose(model.predict(X), expected)
        assert_allclose(model.predict(X[:1]), expected[:1])
    model.set_params(batch_size=len(X), alpha=0).partial_fit(X, VALUES)
    assert model.loss_ == pytest.approx(0.5 * np.mean((expected - VALUES) ** 2))
    assert_allclose(model.predict(X), by_hand(model, X)[:, 0])


def test_an_edit_between_partial_fits_keeps_the_optimisers_state():
    predictions = []
    for library in (neural_network, densekit):
        model, y = build(library, "regression")
        in_place(model.partial_fit(X, y))
        predictions.append(model.partial_fit(X, y).predict(X))
    assert_allclose(*predictions)


def test_weights_given_to_an_unfitted_model_start_a_warm_fit():
    model = MLPRegressor(warm_start=True, solver="sgd", momentum=0, alpha=0, max_iter=1)
    model.coefs_, model.intercepts_ = [[[1]]], [[0]]
    model.set_params(learning_rate_init=0.1).fit([[2]], [5])
    assert model.predict([[0], [1]]) == pytest.approx([0.3, 1.9])


def test_weights_that_do_not_chain_are_refused(model):
    model.coefs_[1] = np.ones((3, 5))
    with pytest.raises(ValueError, match=r"coefs_ has shapes \[\(6, 9\), \(3, 5\)"):
        model.predict(X)


def test_changed_parameters_take_effect_and_are_checked(model):
    model.set_params(activation="tanh")
    before = model.predict(X)
    assert_allclose(before, by_hand(model, X, np.tanh)[:, 0])
    model.set_params(learning_rate_init=1e-12).partial_fit(X, VALUES)
    assert_allclose(model.predict(X), before, atol=1e-9)
    with pytest.raises(ValueError, match="alpha"):
        model.set_params(alpha=-1).partial_fit(X, VALUES)


def test_a_deep_copy_trains_alike_and_apart(model):
    twin, before = copy.deepcopy(model), model.predict(X)
    twin.partial_fit(X, VALUES)
    assert_array_equal(model.predict(X), before)
    assert_array_equal(model.partial_fit(X, VALUES).predict(X), twin.predict(X))


def test_read_only_weights_are_replaced_by_training(model):
    old = model.coefs_[0]
    old.flags.writeable = False
    assert (model.partial_fit(X, VALUES).coefs_[0] != old).any()


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_the_short_way_for_one_row_still_checks_names_and_values(frame):
    columns = dict(zip("abcdef", X.T, strict=True))
    model = MLPRegressor(**SMALL).fit(frame(columns), VALUES)
    assert_allclose(model.predict(frame(columns)[:1]), by_hand(model, X[:1])[0])
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame(dict(reversed(columns.items()))))
    with pytest.raises(ValueError, match="row 0, column 2 is NaN"):
        model.predict(frame(columns | {"c": X[:, 2] * np.nan})[:1])
    with pytest.warns(UserWarning, match="feature names"):
        model.predict(X[:1])
