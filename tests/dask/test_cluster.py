import os
import signal

import joblib
import numpy as np
import pandas as pd
import pytest
from long_tables import houses, rmse, with_grades
from quick_fits import FAST, QUICK, classifier, regressor
from sklearn.model_selection import GridSearchCV
from texts import reviews

import densekit as dk
from densekit.tables.preparation.roles import Roles
from densekit.tabular.fit import train
from densekit.tabular.options import TabularOptions
from densekit.tabular.portfolio import NETWORKS
from densekit.tabular.streaming.checkpoint import Checkpoint
from densekit.tabular.streaming.job import StreamedJob

distributed = pytest.importorskip("distributed")
dd = pytest.importorskip("dask.dataframe")
pytestmark = pytest.mark.slow  # A cluster takes seconds to start.

TRAIN, TEST = houses(12_000), houses(4_000, seed=1)
FRAME = dd.from_pandas(TRAIN.to_pandas(), npartitions=5)


@pytest.fixture(scope="module")
def model(client):
    return dk.dask.fit(regressor(), FRAME, target="price")


def test_partitions_sorted_by_the_target_train_as_well_as_a_table_in_memory(model, tmp_path):
    whole = regressor().fit(TRAIN.drop("price"), TRAIN["price"])
    dk.save(model, tmp_path / "model")
    assert rmse(dk.load(tmp_path / "model"), TEST) < 1.03 * rmse(whole, TEST)


def test_predictions_are_lazy_and_the_model_is_one_task(model, client):
    with distributed.get_task_stream(client) as tasks:
        lazy = dk.dask.predict(model, FRAME[FRAME.price > -1])
    assert not tasks.data
    with distributed.get_task_stream(client) as tasks:
        found = lazy.compute()
    expected = TRAIN.to_pandas().query("price > -1")
    pd.testing.assert_index_equal(found.index, expected.index)
    np.testing.assert_allclose(found, model.predict(expected), atol=1e-5)
    assert sum("TabularRegressor" in str(task["key"]) for task in tasks.data) <= 1
    bounds = dk.dask.predict(model, FRAME, "predict_interval", coverage=0.5).compute()
    assert list(bounds) == ["lower", "upper"]
    np.testing.assert_allclose(bounds, model.predict_interval(TRAIN, 0.5), atol=1e-5)


def test_each_class_may_sit_in_its_own_partition_and_others_be_empty(client):
    table = with_grades(houses(3_000)).to_pandas()
    frame = dd.from_pandas(table, npartitions=6)
    frame = frame[(frame.index.to_series() < 500) | (frame.index.to_series() >= 1_000)]
    model = dk.dask.fit(classifier(), frame, "grade")
    test = with_grades(TEST).to_pandas()
    lazy = dd.from_pandas(test, npartitions=2)
    assert (dk.dask.predict(model, lazy).compute() == test["grade"]).mean() > 0.7
    shares = dk.dask.predict(model, lazy, "predict_proba").compute()
    np.testing.assert_allclose(
        shares["probability_dear"], model.predict_proba(test)[:, 1], atol=1e-6
    )


def test_text_is_learnt_from_partitions(client):
    (table, mood), (new, truth) = reviews(1_500), reviews(300, seed=1)
    frame = dd.from_pandas(table.assign(mood=mood), npartitions=3)
    model = dk.dask.fit(classifier(), frame, "mood")
    found = dk.dask.predict(model, dd.from_pandas(new, npartitions=2)).compute()
    assert (found == truth).mean() > 0.95


def test_text_labels_can_be_assigned_and_written(client, tmp_path):
    table = with_grades(houses(400)).to_pandas()
    model, frame = classifier().fit(table, "grade"), dd.from_pandas(table, 2)
    frame.assign(guess=dk.dask.predict(model, frame)).to_parquet(tmp_path)
    assert pd.read_parquet(tmp_path)["guess"].tolist() == model.predict(table).tolist()


def test_members_run_on_the_workers_and_give_the_same_model(client):
    X, y = TRAIN.drop("price")[::40], TRAIN["price"][::40]
    with distributed.get_task_stream(client) as tasks, joblib.parallel_config(backend="dask"):
        spread = regressor().fit(X, y)
    assert len(tasks.data) >= len(spread.record_.tabular.members) - 1 > 0
    here = regressor().fit(X, y)
    np.testing.assert_array_equal(spread.predict(TEST), here.predict(TEST))


def test_a_network_that_learns_from_mixed_rows_trains_on_the_workers_too(client):
    table = with_grades(houses(200))
    model = classifier(effort=FAST._replace(networks=[c for c in NETWORKS if c.cut_mix], trees=()))
    expected = model.fit(table, "grade").predict_proba(table)
    with joblib.parallel_config(backend="dask"):
        np.testing.assert_array_equal(model.fit(table, "grade").predict_proba(table), expected)


def test_a_search_spreads_over_the_cluster(client):
    table = TRAIN[::60].to_pandas()
    X, y = table.drop(columns="price"), table["price"]
    search = GridSearchCV(
        regressor(),
        {"ignore": ["a", "c"]},
        cv=[(range(0, 200, 2), range(1, 200, 2))],
        refit=False,
        n_jobs=-1,
    )
    with distributed.get_task_stream(client) as tasks, joblib.parallel_config(backend="dask"):
        search.fit(X, y)
    assert search.best_params_ == {"ignore": "c"}
    assert 1 <= len(tasks.data) <= 2


def test_mistakes_are_named(client):
    with pytest.raises(dk.DensekitError, match='Did you mean "price"'):
        dk.dask.fit(dk.TabularRegressor(), FRAME, "prise")
    with pytest.raises(dk.DensekitError, match="Give a Dask data frame"):
        dk.dask.fit(dk.TabularRegressor(), TRAIN, "price")
    table = TRAIN[:100].to_pandas()
    table.loc[60, "a"] = np.inf
    with pytest.raises(dk.DensekitError, match='Partition 1, row 10, column "a"'):
        dk.dask.fit(dk.TabularRegressor(), dd.from_pandas(table, npartitions=2), "price")


def test_a_killed_worker_costs_time_but_not_the_result(model, client):
    from densekit.dask.training import ClusterFit

    victim, shares = min(client.run(os.getpid).values()), []

    def kill_after_five_rounds(done):
        shares.append(done)
        if len(shares) == 5:
            os.kill(victim, signal.SIGKILL)

    options = TabularOptions(**QUICK)
    job = StreamedJob("", Roles.of("price", {}), "regression", options, None)
    fit = ClusterFit(client, FRAME, job, Checkpoint(None, resume=False))
    again = regressor().adopt(train(fit, options, job.roles, 0, kill_after_five_rounds))
    assert victim not in client.run(os.getpid).values()
    np.testing.assert_array_equal(again.predict(TEST), model.predict(TEST))


def test_a_forecast_carries_its_trend_on(client):
    frame = pd.DataFrame({"day": pd.date_range("2021", periods=660), "y": np.arange(660) / 10})
    noisy = frame[:600].assign(y=frame.y[:600] + np.random.default_rng(0).normal(size=600))
    model = dk.dask.fit(regressor(), dd.from_pandas(noisy, 3), "y", time="day")
    # A level forecast would be off by 3.
    assert abs(model.predict(frame[600:]) - frame.y[600:]).mean() < 1


def test_levels_are_counted_over_all_the_partitions(client):
    table = houses(3_000).to_pandas()
    table.loc[[5, 2_900], "street"], table.loc[1_500, "street"] = "twice", "once"
    model = dk.dask.fit(regressor(), dd.from_pandas(table, npartitions=3), "price")
    levels = {level for column in model.record_.schema.columns for level in column.levels}
    assert "twice" in levels and "once" not in levels
