import numpy as np
import pytest
from scipy.special import expit

from densekit.formulas.losses import LOGISTIC_LINK
from densekit.tables import read_target
from densekit.tabular.options import TabularOptions
from densekit.tabular.problem.regression import choose_task
from densekit.tabular.search.ensemble import HeldOutOutputs, ValidationSet

N_ROWS = 20_000


def validation_for(y, kind):
    target, weights = read_target(y, kind), np.ones(len(y))
    task = choose_task(target, np.arange(len(y)), weights, True, TabularOptions())
    return ValidationSet(task, task.values(target.values), weights)


def test_independent_errors_are_weighed_by_their_inverse_variances():
    rng = np.random.default_rng(0)
    validation = validation_for(rng.normal(size=N_ROWS), "regression")
    guesses = [validation.values + rng.normal(0, size, (N_ROWS, 1)) for size in (0.01, 0.02, 0.3)]
    np.testing.assert_allclose(validation.blend_weights(guesses), [0.8, 0.2, 0], atol=0.02)


def test_a_mixture_of_probabilities_is_recovered():
    rng = np.random.default_rng(0)
    first, second = rng.random((2, N_ROWS, 1))
    validation = validation_for(
        rng.random(N_ROWS) < (0.7 * first + 0.3 * second)[:, 0], "classification"
    )
    np.testing.assert_allclose(validation.blend_weights([first, second]), [0.7, 0.3], atol=0.03)


def test_overconfident_logits_are_scaled_back():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (N_ROWS, 1))
    validation = validation_for(rng.random(N_ROWS) < expit(logits[:, 0]), "classification")
    member = HeldOutOutputs(LOGISTIC_LINK, 2 * logits)
    assert validation.blend([member]).inverse_temperatures[0] == pytest.approx(0.5, abs=0.02)


def test_a_rows_own_target_has_no_say_in_the_blend_that_scores_it():
    rng = np.random.default_rng(0)
    y, members = (
        rng.random(40) < 0.5,
        [HeldOutOutputs(LOGISTIC_LINK, z) for z in rng.normal(size=(2, 40, 1))],
    )
    before = validation_for(y, "classification").cross_fitted(members)
    y[0] = not y[0]
    after = validation_for(y, "classification").cross_fitted(members)
    assert after[0] == before[0]
    assert after[1] != before[1]
