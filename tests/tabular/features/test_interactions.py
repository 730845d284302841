import numpy as np
import pandas as pd
import pytest
from quick_fits import QUICK, regressor
from sklearn import metrics

import densekit as dk
from densekit.spec.features import Cross, Pair

DEFAULT = QUICK | {"effort": "default"}


def interactions(model):
    return {
        type(f): set(f.columns) for f in model.record_.features[::-1] if isinstance(f, Cross | Pair)
    }


@pytest.mark.slow
def test_a_cross_of_two_categories_with_no_effect_of_their_own_is_learnt():
    rng = np.random.default_rng(0)
    codes = rng.integers(40, size=(3, 7000))
    X = pd.DataFrame(
        {name: [f"{name}{n}" for n in own] for name, own in zip("abc", codes, strict=True)}
    )
    y = rng.normal(size=(40, 40))[codes[0], codes[2]] + rng.normal(0, 0.3, 7000)
    model = dk.TabularRegressor(**DEFAULT).fit(X[:6000], y[:6000])
    actual = metrics.root_mean_squared_error(y[6000:], model.predict(X[6000:]))
    assert interactions(model)[Cross] == {0, 2}
    assert actual < 0.5 and model.validation_["score"] > 0.95 * actual


@pytest.mark.slow
def test_the_difference_of_two_close_numbers_is_learnt():
    rng = np.random.default_rng(0)
    start, wait = rng.lognormal(8, 1, 1500), rng.uniform(0, 1, 1500)
    X = pd.DataFrame({"start": start, "other": rng.normal(size=1500), "end": start + wait})
    model = dk.TabularRegressor(**DEFAULT).fit(X[:1000], wait[:1000])
    assert interactions(model)[Pair] == {0, 2}
    assert model.score(X[1000:], wait[1000:]) > 0.95


def test_noise_gives_no_interaction_and_a_warning():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.lognormal(size=(600, 4))).add_prefix("x")
    X = X.assign(**{name: rng.choice(list("abcdefgh"), 600) for name in "uvw"})
    with pytest.warns(dk.DensekitWarning, match="no better than a constant"):
        model = dk.TabularRegressor(**DEFAULT).fit(X, rng.normal(size=600))
    assert not interactions(model)


def test_a_constant_column_joins_no_cross():
    rng = np.random.default_rng(0)
    codes = rng.integers(6, size=(2, 600))
    X = pd.DataFrame({"a": codes[0], "b": codes[1], "site": 0}).map("level {}".format)
    y = rng.normal(size=(6, 6))[*codes] + rng.normal(0, 0.3, 600)
    assert interactions(regressor().fit(X, y))[Cross] == {0, 1}
