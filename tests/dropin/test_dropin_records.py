"""A saved or pickled estimator comes back whole, and its record predicts as it does."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from dropin_data import SMALL, TASKS, VALUES, X, build, outputs, short_fits
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

import densekit
from densekit.errors import ModelFileError
from densekit.formats.model_file import write_record
from densekit.formulas import tanh
from densekit.prediction import Predictor

pytestmark = short_fits
FRAME = pd.DataFrame(X, columns=list("abcdef"))


@pytest.fixture
def reload(tmp_path):
    def reload(model):
        densekit.save(model, tmp_path / "model")
        return densekit.load(tmp_path / "model")

    return reload


def public(model):
    return {name: value for name, value in vars(model).items() if not name.startswith("_")}


@pytest.mark.parametrize("task", TASKS)
def test_a_loaded_model_is_whole_and_trains_on(reload, task):
    model, y = build(densekit, task, dropout=0.1, n_iter_no_change=np.inf)
    loaded = reload(model.fit(FRAME, y, X_val=FRAME, y_val=y))
    assert type(loaded) is type(model)
    assert_equal(public(loaded), public(model))
    assert_equal(public(loaded.partial_fit(FRAME, y)), public(model.partial_fit(FRAME, y)))


@pytest.mark.parametrize("task", [*TASKS, "one class"])
def test_the_record_alone_predicts_as_the_model_does(task):
    model, y = build(densekit, task if task in TASKS else "binary")
    model.fit(X, y if task in TASKS else np.full(len(X), 7))
    predictor = Predictor(model._to_record())
    assert_array_equal(predictor.predict(X), model.predict(X), strict=True)
    if hasattr(model, "predict_proba"):
        assert_allclose(predictor.probabilities(X), model.predict_proba(X), strict=True)


def test_a_users_functions_and_random_state_survive_saving_and_pickling(reload):
    model = densekit.MLPRegressor(
        lambda guess, y: (guess - y) ** 4,
        range(4, 6),
        lambda z: z + tanh(z),
        max_iter=2,
        random_state=np.random.RandomState(0),
    ).fit(X, VALUES)
    copies = [reload(model), pickle.loads(pickle.dumps(model))]
    expected = outputs(model.partial_fit(X, VALUES))
    for twin in copies:
        assert_array_equal(outputs(twin.partial_fit(X, VALUES)), expected)


def test_a_file_whose_parameters_contradict_its_network_is_refused(tmp_path):
    record = densekit.MLPRegressor(**SMALL).fit(X, VALUES)._to_record()
    details = replace(record.details, parameters={"activation": "tanh"})
    write_record(replace(record, details=details), tmp_path / "model")
    with pytest.raises(ModelFileError, match="does not match"):
        densekit.load(tmp_path / "model")
