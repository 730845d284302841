import numpy as np
import pytest
from scipy.special import expit

from densekit.formulas.losses import LOGISTIC_LINK
from densekit.tables import read_target
from densekit.tabular.blending import Entry, Jury
from densekit.tabular.goals import choose_goal

N_ROWS = 20_000


def jury_for(y, task):
    target, weights = read_target(y, task), np.ones(len(y))
    goal = choose_goal(target, np.arange(len(y)), weights)
    return Jury(goal, goal.values(target.values), weights)


def test_independent_errors_are_weighed_by_their_inverse_variances():
    rng = np.random.default_rng(0)
    jury = jury_for(rng.normal(size=N_ROWS), "regression")
    guesses = [jury.values + rng.normal(0, size, (N_ROWS, 1)) for size in (0.01, 0.02, 0.3)]
    np.testing.assert_allclose(jury.shares(guesses), [0.8, 0.2, 0], atol=0.02)


def test_a_mixture_of_probabilities_is_recovered():
    rng = np.random.default_rng(0)
    first, second = rng.random((2, N_ROWS, 1))
    jury = jury_for(rng.random(N_ROWS) < (0.7 * first + 0.3 * second)[:, 0], "classification")
    np.testing.assert_allclose(jury.shares([first, second]), [0.7, 0.3], atol=0.03)


def test_overconfident_logits_are_scaled_back():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (N_ROWS, 1))
    jury = jury_for(rng.random(N_ROWS) < expit(logits[:, 0]), "classification")
    entry = Entry(LOGISTIC_LINK, 2 * logits)
    assert jury.sharpness(entry.predictions) == pytest.approx(0.5, abs=0.02)
