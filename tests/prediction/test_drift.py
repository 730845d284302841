import warnings

import numpy as np
import pandas as pd
import pytest
from quick_fits import regressor

from densekit.errors import DensekitWarning


def rows(count, seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "rate": rng.uniform(5, 30, count),
            "sales": rng.lognormal(5, 2, count),
            "refund": rng.uniform(1, 9, count) * (rng.random(count) < 0.1),
            "town": rng.choice(["Leeds", "York", "Hull"], count, p=[0.6, 0.3, 0.1]),
        }
    )


@pytest.fixture(scope="module")
def model():
    table = rows(3_000, 0)
    return regressor().fit(table, table.rate + table.refund)


def index(old, new):
    old, new = np.maximum([old, new], 0.001)
    return (new - old) @ np.log(new / old)


def test_rows_like_those_of_training_are_stable_and_get_no_warning_at_any_size(model):
    assert max(model.drift(rows(5_000, 1)).values()) < 0.02
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*has shifted")
        for seed, count in enumerate([17, 20, 25, 40, 100, 2_000] * 10):
            model.predict(rows(count, seed + 1))


def test_the_index_counts_a_shift_gaps_and_unseen_levels(model):
    new = rows(20_000, 1)
    new["rate"] = np.where(new.rate > 17.5, new.rate, np.nan)
    new["town"] = new.town.replace("Hull", "Bath")
    found = model.drift(new)
    assert found["rate"] == pytest.approx(index([0, *[0.1] * 10], [0.5, *[0] * 5, *[0.1] * 5]), 0.1)
    assert found["town"] == pytest.approx(index([0.1, 0], [0, 0.1]), 0.1)
    assert found["sales"] < 0.02


@pytest.mark.parametrize("factor", [0.01, 100])
@pytest.mark.parametrize("name", ["rate", "sales", "refund"])
def test_a_change_of_unit_is_named_even_in_a_skewed_or_mostly_zero_column(model, name, factor):
    new = rows(400, 1)
    new[name] *= factor
    [notice] = [text for text in model.notices(new) if "has shifted" in text]
    assert f'"{name}"' in notice


def test_predict_warns_of_a_shift_and_of_new_codes_but_not_of_a_what_if(model):
    new = rows(400, 1)
    with pytest.warns(DensekitWarning, match='"rate" has shifted'):
        model.predict(new.assign(rate=new.rate / 100))
    with pytest.warns(DensekitWarning, match="unseen in training"):
        model.predict(new.assign(town=new.town.str[0]))
    assert not [text for text in model.notices(new.assign(rate=29.9)) if "shifted" in text]


def test_a_file_in_chunks_has_the_indices_of_the_frame(model, tmp_path):
    new = rows(30_000, 1)
    new.to_parquet(tmp_path / "new.parquet")
    expected = model.drift(new)
    try:
        assert model.set_params(memory_limit="20MB").drift(tmp_path / "new.parquet") == expected
    finally:
        model.set_params(memory_limit=None)
    with pytest.raises(ValueError, match="no rows"):
        model.drift(new[:0])


def test_a_newly_empty_column_is_noticed_in_a_long_batch():
    X = pd.DataFrame({"a": np.random.default_rng(0).normal(size=20_000)})
    model = regressor().fit(X[:300], X.a[:300] + np.sin(np.arange(300)))
    with pytest.warns(DensekitWarning, match='"a" is empty in 15,000 rows'):
        model.predict(X.where(X.index.to_series() < 5000))


def test_a_few_dates_are_stable_and_a_constant_column_can_shift():
    rng = np.random.default_rng(0)
    months = pd.to_datetime(rng.choice(["2018-01-01", "2018-02-01", "2018-03-01"], 900))
    X = pd.DataFrame({"month": months, "late": 0, "x": rng.normal(size=900)})
    model = regressor().fit(X, X.x + rng.normal(size=900))
    assert max(model.drift(X).values()) < 0.01
    assert model.drift(X.assign(late=2))["late"] > 1
