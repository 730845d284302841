import numpy as np
import polars as pl
import pytest
from quick_fits import regressor

import densekit as dk
from densekit.tables.preparation.roles import Roles
from densekit.tabular.fit import prepare_table
from densekit.tabular.options import TabularOptions

RNG = np.random.default_rng(0)
FIVE_TIMES = np.arange(300).repeat(5)


def n_rows_learnt(X, y, **arguments):
    fit = prepare_table(X, Roles.of(y, {}, **arguments), "regression", TabularOptions())
    assert fit.problem.weights.sum() == len(y)
    return len(fit.problem.rows)


@pytest.mark.parametrize(
    "X",
    [
        RNG.normal(size=(300, 2)),
        RNG.integers(1, 6, (300, 20)),
        pl.DataFrame({"text": [f"note {n} of many words" for n in range(300)]}),
    ],
    ids=["two measurements", "many coarse answers", "a text"],
)
def test_copies_are_merged(X):
    assert n_rows_learnt(X[FIVE_TIMES], (np.arange(300) % 2)[FIVE_TIMES]) == 300


def test_a_rare_class_that_is_copied_a_hundred_times_is_merged():
    rows = np.append(np.arange(6000), np.arange(60).repeat(99))
    assert n_rows_learnt(RNG.normal(size=(6000, 4))[rows], rows < 60) == 6000


def test_rows_of_different_groups_or_times_are_not_copies():
    X, y = RNG.normal(size=(300, 3))[FIVE_TIMES], RNG.normal(size=300)[FIVE_TIMES]
    for role in "groups", "time":
        assert n_rows_learnt(X, y, **{role: FIVE_TIMES}) == 300
        assert n_rows_learnt(X, y, **{role: np.arange(1500)}) == 1500


def test_rows_that_agree_on_a_few_coarse_columns_stay_apart():
    X = RNG.integers(0, 6, (2000, 3))
    assert n_rows_learnt(X, X.sum(axis=1)) == 2000


@pytest.mark.parametrize("n_rare", [12, 150])
def test_an_oversampled_class_is_merged_however_coarse_the_columns(n_rare):
    X = np.random.default_rng(0).integers(0, 6, (1200, 4))
    is_rare = np.arange(1200) < n_rare

    def rows_learnt(rows):
        fit = prepare_table(
            X[rows], Roles.of(is_rare[rows], {}), "classification", TabularOptions()
        )
        return np.bincount(fit.problem.target.values[fit.problem.rows]).tolist()

    assert rows_learnt(np.arange(1200)) == [1200 - n_rare, n_rare]
    copies = np.random.default_rng(1).integers(0, n_rare, 1200 - 2 * n_rare)
    n_different = len(np.unique(X[is_rare], axis=0))
    assert rows_learnt(np.append(np.arange(1200), copies)) == [1200 - n_rare, n_different]


def test_people_who_share_the_figures_of_their_town_stay_apart():
    assert n_rows_learnt(RNG.normal(size=(300, 4))[FIVE_TIMES], RNG.random(1500) < 0.1) == 1500


def test_a_usual_row_of_zeros_stays_apart():
    X = np.vstack([RNG.normal(size=(1000, 4)), np.zeros((500, 4))])
    assert n_rows_learnt(X, X[:, 0]) == 1500


def test_copies_flatter_neither_the_score_nor_the_intervals_of_a_streamed_fit():
    table, new = (pl.DataFrame(RNG.normal(size=(600, 4)), list("abcy")) for _ in range(2))
    copied = table[RNG.permutation(np.arange(600).repeat(5))].lazy()
    model = regressor(memory_limit="1MB")
    with pytest.warns(dk.DensekitWarning, match="no better than a constant"):
        model.fit(copied, "y")
    assert "held out at random" in model.validation_["method"]
    assert model.validation_["score"] > 0.8
    lower, upper = model.predict_interval(new).T
    assert new["y"].is_between(pl.Series(lower), pl.Series(upper)).mean() > 0.8
