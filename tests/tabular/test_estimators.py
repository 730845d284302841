import pickle
from dataclasses import replace
from statistics import NormalDist

import numpy as np
import pandas as pd
import polars as pl
import pytest
from quick_fits import FAST, classifier, fit_with_progress, regressor
from sklearn.metrics import log_loss, r2_score, roc_auc_score, root_mean_squared_error
from sklearn.utils.estimator_checks import parametrize_with_checks

import densekit as dk
from densekit.errors import InputError
from densekit.tabular.portfolio import NetworkConfig

# scikit-learn's checks make hundreds of fits, so each gets one small network and one refit.
SMALLEST = FAST._replace(
    networks=(NetworkConfig("small", (32,), pieces=4),),
    trees=(),
    final_rows=0,
    n_refits=1,
    student=replace(FAST.student, hidden=(32,), pieces=4),
)


def linear(n_rows, seed=0, noise=0.1):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 3))
    return X, X[:, 0] - 2 * X[:, 1] + rng.normal(0, noise, n_rows)


def shop(n_rows, seed):
    """Every kind of column has an effect, and the noise is larger at weekends."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "size": rng.uniform(0, 3, n_rows),
            "town": rng.choice(["Ayr", "Bath", "Cork", None], n_rows),
            "open": rng.random(n_rows) < 0.5,
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, n_rows), "D"),
            "same": 7,
        }
    )
    weekend, unknown = X["day"].dt.day_of_week >= 5, rng.random(n_rows) < 0.1
    mean = np.where(unknown, -2, X["size"]) + 2 * (X["town"] == "Bath") + X["open"] + 6 * weekend
    X.loc[unknown, "size"] = np.nan
    return X, mean + rng.normal(0, np.where(weekend, 1, 0.2)), mean


@pytest.fixture(scope="module")
def shop_model():
    return regressor().fit(*shop(1000, 0)[:2])


@pytest.mark.slow
@parametrize_with_checks([regressor(effort=SMALLEST), classifier(effort=SMALLEST)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_a_row_gets_the_same_bits_alone_and_in_a_batch():
    X, y = linear(40)
    model = regressor(effort=SMALLEST).fit(X, y)
    np.testing.assert_array_equal([model.predict(row[None])[0] for row in X], model.predict(X))


def test_numbers_text_booleans_weekdays_and_gaps_are_all_learnt(shop_model):
    X, _, mean = shop(1000, 1)
    assert r2_score(mean, shop_model.predict(X)) > 0.99


@pytest.mark.slow
def test_the_default_effort_learns_an_interaction_that_needs_longer_training():
    X = np.random.default_rng(0).uniform(-1, 1, (1200, 3))
    y = np.sin(6 * X[:, 0] * X[:, 1]) + X[:, 2]
    model = regressor(effort="default").fit(X[:600], y[:600])
    assert any(member.name.startswith("long") for member in model.record_.details.members)
    assert r2_score(y[600:], model.predict(X[600:])) > 0.98


@pytest.mark.slow
def test_the_default_effort_learns_classes_with_little_noise():
    X = np.random.default_rng(0).uniform(-1, 1, (1200, 2))
    y = (np.floor(2 * X[:, 0]) + np.floor(2 * X[:, 1])).astype(int) % 3
    model = classifier(effort="default").fit(X[:600], y[:600])
    assert model.score(X[600:], y[600:]) > 0.9


@pytest.mark.slow
def test_columns_can_be_named_in_a_frame_as_in_a_file(tmp_path):
    X, y, _ = shop(200, 0)
    frame = X.assign(sales=y, branch=np.arange(200) % 20, weight=1 + np.arange(200) % 3)
    frame.to_parquet(tmp_path / "shop.parquet")
    names = {"groups": "branch", "sample_weight": "weight"}
    expected = regressor().fit(X, y, frame["weight"], frame["branch"])
    for table in frame, pl.from_pandas(frame), tmp_path / "shop.parquet":
        model = regressor().fit(table, "sales", **names)
        assert list(model.feature_names_in_) == list(X)
        assert model.validation_["score"] == pytest.approx(expected.validation_["score"], rel=0.3)
    np.testing.assert_array_equal(
        regressor().fit(frame, "sales", **names).predict(X), expected.predict(X)
    )


def test_a_model_file_holds_no_rows_own_number_but_the_extremes(tmp_path):
    rng = np.random.default_rng(0)
    salary = rng.lognormal(11, 0.5, 151).round(2)
    dk.save(regressor().fit(pl.DataFrame({"salary": salary}), np.log(salary)), tmp_path / "m")
    saved = (tmp_path / "m").read_bytes()
    found = [
        n for n in salary.tolist() if np.float64(n).tobytes() in saved or repr(n).encode() in saved
    ]
    assert set(found) <= {salary.min(), salary.max()}


def test_the_model_is_one_network_that_follows_the_held_out_predictions(shop_model):
    X = shop(1000, 0)[0]
    assert len(shop_model.record_.members) == 1
    assert r2_score(shop_model.held_out_predictions_, shop_model.predict(X)) > 0.99


def test_its_own_score_is_that_of_new_rows(shop_model):
    X, y, _ = shop(4000, 1)
    actual = root_mean_squared_error(y, shop_model.predict(X))
    assert shop_model.validation_["score"] == pytest.approx(actual, rel=0.15)
    assert shop_model.validation_["constant"] == pytest.approx(y.std(), rel=0.1)


@pytest.mark.parametrize("coverage", [0.5, 0.9])
def test_intervals_cover_as_promised_and_are_as_wide_as_each_rows_noise(shop_model, coverage):
    X, y, _ = shop(4000, 1)
    lower, upper = shop_model.predict_interval(X, coverage).T
    assert ((lower <= y) & (y <= upper)).mean() > coverage - 0.03
    weekend = X["day"].dt.day_of_week >= 5
    ideal = 2 * NormalDist().inv_cdf(0.5 + coverage / 2) * np.where(weekend, 1, 0.2)
    # The model's own error adds to the noise, which shows most on the quiet weekdays.
    assert 0.9 < ((upper - lower) / ideal)[weekend].mean() < 1.25
    assert 0.9 < ((upper - lower) / ideal)[~weekend].mean() < 1.5


def test_saving_and_pickling_keep_predictions_and_intervals(shop_model, tmp_path):
    X = shop(20, 2)[0]
    expected = shop_model.predict_interval(X)
    dk.save(shop_model, tmp_path / "model.safetensors")
    for copy in dk.load(tmp_path / "model.safetensors"), pickle.loads(pickle.dumps(shop_model)):
        np.testing.assert_array_equal(copy.predict_interval(X), expected)
        assert copy.get_params() == shop_model.get_params()
        assert list(copy.feature_names_in_) == list(X)


def test_a_seed_gives_one_model_at_any_thread_count():
    X, y = linear(60)
    first, second = (regressor(n_jobs=n).fit(X, y).predict(X) for n in (1, 3))
    np.testing.assert_array_equal(first, second)


def test_yes_and_no_give_the_same_model_as_one_and_zero():
    X, y = linear(80)
    flag = [None if x > 1 else int(x > 0) for x in X[:, 1]]
    numbered = pl.DataFrame({"x": X[:, 0], "flag": flag})
    worded = numbered.with_columns(pl.col("flag").replace_strict({0: "no", 1: "yes"}, default=None))
    first, second = (regressor().fit(frame, y).predict(frame) for frame in (numbered, worded))
    np.testing.assert_array_equal(first, second)


@pytest.mark.slow
@pytest.mark.parametrize(("offset", "scale"), [(1e9, 1), (0, 1e-30), (0, 1e30), (-1.7e9, 1e4)])
def test_the_units_of_features_and_targets_do_not_matter(offset, scale):
    (X, y), (new, truth) = linear(200), linear(200, 1)
    model = regressor().fit(offset + scale * X, offset + scale * y)
    assert r2_score(truth, (model.predict(offset + scale * new) - offset) / scale) > 0.97


def test_read_only_strided_and_fortran_arrays_give_the_same_model():
    X, y = linear(40)
    expected = regressor().fit(X, y).predict(X)
    for other in np.asfortranarray(X), X.repeat(2, axis=1)[:, ::2]:
        other.flags.writeable = False
        np.testing.assert_array_equal(regressor().fit(other, y).predict(other), expected)


@pytest.mark.slow
@pytest.mark.parametrize("n_rows", [2, 3, 5])
def test_a_handful_of_rows_gives_sane_answers(n_rows):
    X, y = linear(n_rows)
    found = regressor().fit(X, y).predict(X)
    assert np.abs(found - y).max() <= np.ptp(y)
    assert np.mean((found - y) ** 2) < y.var()
    labels = np.arange(n_rows) % 2
    chances = classifier().fit(X, labels).predict_proba(X)
    assert chances.min() > 0
    assert log_loss(labels, chances) < log_loss(labels, np.full(n_rows, labels.mean()))


def test_twenty_rows_are_enough_for_a_plain_trend():
    new, truth = linear(200, 1)
    assert r2_score(truth, regressor().fit(*linear(20)).predict(new)) > 0.9


@pytest.mark.slow
def test_a_few_telling_columns_are_found_among_many():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 160))
    y = X[:, 7] + np.abs(X[:, 130]) * 2
    assert r2_score(y[300:], regressor().fit(X[:300], y[:300]).predict(X[300:])) > 0.8


@pytest.mark.slow
def test_pure_noise_is_not_claimed_to_be_learnt():
    ratios = []
    for seed in range(4):
        rng = np.random.default_rng(seed)
        found = regressor().fit(rng.normal(size=(60, 20)), rng.normal(size=60)).validation_
        ratios.append(found["score"] / found["constant"])
    assert 0.98 < np.mean(ratios) < 1.08


def test_a_constant_target_is_returned_exactly():
    X, _ = linear(30)
    np.testing.assert_array_equal(regressor().fit(X, np.full(30, 1e9 + 0.5)).predict(X), 1e9 + 0.5)


@pytest.mark.slow
def test_targets_of_different_sizes_are_each_learnt():
    X, y = linear(300)
    Y = np.column_stack([y * 1e6, X[:, 2] ** 2 * 1e-6])
    model = regressor().fit(X, Y)
    assert (r2_score(Y, model.predict(X), multioutput="raw_values") > 0.9).all()
    assert model.predict_interval(X).shape == (300, 2, 2)


def test_wild_targets_do_not_hide_the_signal():
    X, y = linear(1000)
    wild = y + np.random.default_rng(1).standard_cauchy(1000)
    assert r2_score(y, regressor().fit(X, wild).predict(X)) > 0.8


def test_a_long_right_tail_is_predicted_at_its_mean():
    X, y = linear(3000, noise=0)
    mean = np.exp(y / 2)
    skewed = mean * np.random.default_rng(1).lognormal(-0.5, 1, 3000)
    found = regressor().fit(X, skewed).predict(X)
    assert found.mean() == pytest.approx(mean.mean(), rel=0.1)
    assert r2_score(mean, found) > 0.75


def test_a_category_of_thousands_of_levels_is_learnt_without_flattery():
    rng = np.random.default_rng(0)
    levels = rng.integers(0, 1500, 9000)
    y = rng.normal(size=1500)[levels] + rng.normal(0, 0.5, 9000)
    X = pl.DataFrame({"shop": [f"s{level}" for level in levels]})
    model = regressor().fit(X[:6000], y[:6000])
    actual = root_mean_squared_error(y[6000:], model.predict(X[6000:]))
    assert actual < 0.65
    assert model.validation_["score"] > 0.97 * actual


def test_rare_positives_get_calibrated_probabilities():
    X, _ = linear(24_000)
    chance = 1 / (1 + np.exp(6.3 - 2 * X[:, 0]))
    y = np.random.default_rng(1).random(len(X)) < chance
    found = classifier().fit(X[:4000], y[:4000]).predict_proba(X[4000:])[:, 1]
    assert roc_auc_score(y[4000:], found) > roc_auc_score(y[4000:], chance[4000:]) - 0.04
    assert found.mean() == pytest.approx(y[:4000].mean(), rel=0.25)
    assert log_loss(y[4000:], found) < 1.1 * log_loss(y[4000:], chance[4000:])


def test_a_class_of_one_row_is_kept_and_a_missing_label_left_out():
    X, y = linear(200)
    labels = np.where(y > 0, "up", "down").astype(object)
    labels[:3] = "odd", None, None
    model = classifier().fit(X, labels)
    assert list(model.classes_) == ["down", "odd", "up"]
    assert model.validation_["rows"] == 198
    assert model.score(X[3:], labels[3:]) > 0.93


@pytest.mark.parametrize(("weight", "share"), [(None, 0.1), ("balanced", 0.5), ({1: 3}, 0.25)])
def test_class_weights_move_the_odds_on_a_constant_feature(weight, share):
    model = classifier(class_weight=weight).fit(np.ones((100, 1)), [0] * 90 + [1] * 10)
    assert model.predict_proba([[1]])[0, 1] == pytest.approx(share, abs=0.02)


def test_sample_weights_give_the_weighted_mean():
    X = np.random.default_rng(0).integers(0, 2, (400, 1))
    high = np.arange(400) % 2
    model = regressor().fit(X, 10 * X[:, 0] + 4 * high, sample_weight=1 + 2 * high)
    np.testing.assert_allclose(model.predict([[0], [1]]), [3, 13], atol=0.3)


@pytest.mark.slow
def test_groups_stop_repeated_customers_from_flattering_the_score():
    rng = np.random.default_rng(0)
    groups = np.arange(40).repeat(10)
    X, y = rng.normal(size=(40, 4))[groups], rng.normal(size=40)[groups] + rng.normal(0, 0.1, 400)
    assert regressor().fit(X, y).validation_["score"] < 0.4 * y.std()
    grouped = regressor().fit(X, y, groups=[f"c{group}" for group in groups])
    assert grouped.validation_["score"] > 0.85 * y.std()


@pytest.mark.slow
@pytest.mark.parametrize("seed", [3, 6, 7])
def test_luck_in_a_few_groups_is_not_taken_for_skill(seed):
    rng, groups = np.random.default_rng(seed), np.arange(20).repeat(30)
    X, y = rng.normal(size=(20, 4))[groups], rng.normal(size=20)[groups] + rng.normal(0, 0.1, 600)
    with pytest.warns(dk.DensekitWarning, match="no better than a constant"):
        scores = regressor().fit(X, y, groups=groups).validation_
    assert scores["score"] > 0.9 * scores["constant"]


def test_oversampled_rows_do_not_flatter_the_score():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(80, 5)).repeat(5, axis=0), rng.normal(size=80).repeat(5)
    assert regressor().fit(X, y).validation_["score"] > 0.9 * y.std()


@pytest.mark.slow
def test_time_is_scored_on_the_latest_rows_which_the_model_then_learns_too():
    day = np.random.default_rng(0).permutation(500)
    X, y = day[:, None], 5.0 * (day >= 400)
    model = regressor().fit(X, y, time=np.datetime64("2024-01-01") + day)
    # The step comes as a surprise at one of the three origins.
    assert model.validation_["score"] == pytest.approx(5 / 3**0.5, abs=0.3)
    np.testing.assert_allclose(model.predict([[200], [450]]), [0, 5], atol=1.5)


def test_given_validation_rows_are_scored_and_not_trained_on():
    (X, y), (X_val, y_val) = linear(200), linear(100, 1)
    model = regressor().fit(X, y, X_val=X_val, y_val=y_val + 0.5)
    assert model.validation_["rows"] == 100
    assert model.validation_["score"] > 0.3
    assert abs(np.mean(model.predict(X) - y)) < 0.2


def test_a_time_limit_that_is_already_over_still_gives_a_model():
    X, y = linear(500)
    model = regressor(effort="best", time_limit=1e-6).fit(X, y)
    assert sum(member.networks for member in model.record_.details.members) <= 1
    assert model.score(X, y) > 0
    assert not model.interrupted_


@pytest.mark.slow
@pytest.mark.parametrize(("share", "least"), [(0, -0.01), (0.1, 0.9), (0.5, 0.95), (0.75, 0.95)])
def test_ctrl_c_keeps_the_best_model_so_far(share, least):
    (X, y), late = linear(200), []

    def interrupt(done):
        if done >= share:
            late.append(done)
            raise KeyboardInterrupt

    with pytest.warns(UserWarning, match="interrupted"):
        model = fit_with_progress(regressor(effort="default"), X, y, interrupt)
    assert model.interrupted_
    assert len(late) == 1  # Nothing trains afterwards.
    assert model.score(X, y) > least


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({"effort": "huge"}, {}, "effort='huge'"),
        ({"time_limit": -1}, {}, "time_limit=-1"),
        ({"device": "tpu"}, {}, "device='tpu'"),
        ({"class_weight": {"b": 1}}, {}, "class_weight"),
        ({"class_weight": {0: -1}}, {}, "class_weight"),
        ({}, {"y": [1] * 6}, "only one class"),
        ({}, {"y": [0, 1]}, "6 rows but y has 2"),
        ({}, {"y": [1] + [None] * 5}, "1 sample"),
        ({}, {"sample_weight": [1, 1, -1, 1, 1, 1]}, "sample_weight, row 2"),
        ({}, {"groups": ["a"] * 6}, "one group"),
        ({}, {"time": [3] * 6}, "same time"),
        ({}, {"time": [1, 2, None, 4, 5, 6]}, "Row 2.*time is missing"),
        ({}, {"X_val": np.ones((2, 3))}, "both X_val and y_val"),
        ({}, {"X_val": np.ones((2, 3)), "y_val": [0, 7]}, 'class "7"'),
    ],
)
def test_bad_arguments_are_named(options, arguments, message):
    with pytest.raises(InputError, match=message):
        classifier(**options).fit(**{"X": linear(6)[0], "y": [0, 1] * 3} | arguments)


@pytest.mark.parametrize("name", ["open", "day"])
def test_one_record_with_a_gap_that_training_lacked_is_warned_of(shop_model, name):
    record = shop(1, 3)[0].iloc[0].to_dict()
    with pytest.warns(dk.DensekitWarning, match=f'"{name}" is empty'):
        shop_model.predict(record | {name: None})


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("value", [8, None])
def test_a_column_that_was_constant_has_no_effect_and_gives_no_warning(shop_model, value):
    X = shop(20, 0)[0]
    np.testing.assert_array_equal(shop_model.predict(X.assign(same=value)), shop_model.predict(X))
    assert not shop_model.notices(X.assign(same=value))
    shop_model.predict(X.iloc[0].to_dict() | {"same": value, "size": None})
