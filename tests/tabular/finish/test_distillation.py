from dataclasses import replace

import numpy as np
import pytest
from quick_fits import FAST, regressor
from sklearn.metrics import r2_score

from densekit.engine.samples import Samples
from densekit.tables.preparation.roles import Roles
from densekit.tabular.fit import prepare_table
from densekit.tabular.members.mixing import cut_mix, mix_rows
from densekit.tabular.members.training import is_overfitting
from densekit.tabular.options import TabularOptions
from densekit.tabular.search.data import TrainingData

X = np.random.default_rng(0).uniform(-1, 1, (1200, 4))
MEAN = np.sin(3 * X[:, 0]) + X[:, 1] * X[:, 2]
Y = MEAN + np.random.default_rng(1).normal(0, 0.2, len(X))


def fitted(**options):
    return regressor(**options).fit(X[:600], Y[:600])


@pytest.fixture(scope="module")
def data():
    options = TabularOptions()
    problem = prepare_table(X, Roles.of(Y, {}), "regression", options).problem
    return TrainingData.of(problem, options, np.random.default_rng(0))


def test_the_model_is_one_network_that_keeps_the_teachers_score():
    model = fitted()
    assert len(model.record_.members) == 1
    error = np.sqrt(np.mean((model.predict(X[600:]) - Y[600:]) ** 2))
    assert error < 1.1 * model.validation_["score"]
    assert r2_score(MEAN[600:], model.predict(X[600:])) > 0.97


def test_the_teachers_networks_are_kept_if_the_student_cannot_follow():
    model = fitted(effort=FAST._replace(student=replace(FAST.student, rate=1e-9)))
    assert len(model.record_.members) > 1
    assert r2_score(MEAN[600:], model.predict(X[600:])) > 0.95


def test_all_of_a_columns_inputs_come_from_one_row(data):
    own, other = np.arange(500), np.arange(500, 1000)
    rng = np.random.default_rng(0)
    inputs, swapped = mix_rows(data.layout, data.inputs, (own, other), [0.3], rng)
    for place, feature in enumerate(data.layout.features):
        rows = np.where(swapped[:, feature.column], other, own)
        np.testing.assert_array_equal(inputs[:, place], data.inputs[rows, place])
    assert swapped.mean() == pytest.approx(0.3, abs=0.04)


def test_a_mixed_target_follows_the_relevant_column_and_only_the_given_rows(data):
    first = np.flatnonzero(data.layout.sources == 0)
    relevance = np.isin(np.arange(data.layout.n_inputs), first) * 1.0
    rows, targets = np.arange(600), data.inputs[:, first[:1]].copy()
    targets[600:] = 1e6
    samples = Samples.of(data.inputs, targets, None, data.inputs.dtype)
    mixed = cut_mix(data.layout, samples, rows, relevance, np.random.default_rng(0))
    assert len(np.unique(mixed.inputs, axis=0)) > 5 * len(rows)
    np.testing.assert_allclose(mixed.targets, mixed.inputs[:, first[:1]], atol=0.01)


def test_a_network_stops_only_when_its_loss_has_long_risen():
    rising = [1.0, *np.linspace(1.1, 1.5, 5)]
    assert is_overfitting(rising)
    assert not is_overfitting(rising[:-1])
    assert not is_overfitting([1.0, *rising[:0:-1]])
    assert not is_overfitting([1.0, *np.linspace(1.001, 1.01, 10)])
    # A lucky early round is no reason to stop while a high learning rate makes the loss jump.
    assert not is_overfitting([0.2, 0.1, 0.04, 0.06, 0.05, 0.06, 0.05, 0.06])


@pytest.mark.slow
def test_the_student_of_a_wide_table_reads_the_numbers_that_matter():
    wide = np.hstack([np.random.default_rng(2).normal(size=(600, 296)), X[:600]])
    model = regressor().fit(wide[:200], MEAN[:200])
    read = {feature.column for feature in model.record_.features if hasattr(feature, "column")}
    assert len(read) == 256 and 296 in read
    assert model.score(wide[200:], MEAN[200:600]) > 0.6
