import shutil
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from long_tables import houses, rmse, with_grades, write_parts
from quick_fits import FAST, QUICK, fit_with_progress

import densekit as dk
from densekit.tabular.portfolio import NETWORKS
from densekit.tabular.streaming.checkpoint import Checkpoint
from densekit.tabular.streaming.shards import RoundSchedule, Shard, Spill

SMALL = QUICK | {"memory_limit": "1MB"}
TRAIN, TEST = houses(12_000), houses(4_000, seed=1)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_parts(TRAIN, tmp_path_factory.mktemp("houses"))


@pytest.fixture(scope="module")
def streamed(folder):
    return dk.TabularRegressor(**SMALL).fit(folder, "price")


def column(model, name):
    return next(c for c in model.record_.schema.columns if c.name == name)


def test_files_sorted_by_the_target_train_as_well_as_a_table_in_memory(streamed):
    whole = dk.TabularRegressor(**SMALL).fit(TRAIN.drop("price"), TRAIN["price"])
    assert "held out at random" in streamed.validation_["method"]
    assert rmse(streamed, TEST) < 1.03 * rmse(whole, TEST)


def test_the_held_out_score_and_the_intervals_hold_on_new_rows(streamed):
    assert streamed.validation_["score"] == pytest.approx(rmse(streamed, TEST), rel=0.08)
    low, high = streamed.predict_interval(TEST, 0.9).T
    assert TEST["price"].is_between(pl.Series(low), pl.Series(high)).mean() == pytest.approx(
        0.9, abs=0.03
    )


@pytest.mark.slow
def test_a_folder_that_fits_trains_as_one_table_does(tmp_path):
    frame, settings = houses(300), SMALL | {"memory_limit": None}
    model = dk.TabularRegressor(**settings).fit(write_parts(frame, tmp_path), "price")
    whole = dk.TabularRegressor(**settings).fit(frame.drop("price"), frame["price"])
    np.testing.assert_array_equal(model.predict(TEST), whole.predict(TEST))


def test_paths_and_lazy_frames_are_predicted_in_order(streamed, folder):
    expected = streamed.predict(TRAIN)
    for source in folder, str(folder / "*.parquet"), TRAIN.lazy():
        np.testing.assert_allclose(streamed.predict(source), expected, atol=1e-5)


@pytest.mark.slow
def test_what_a_sample_would_miss_is_known_to_the_model():
    row = pl.int_range(pl.len())
    frame = with_grades(houses(30_000)).with_columns(
        grade=pl.when(row == 77).then(pl.lit("free")).otherwise("grade"),
        street=pl.when(row.is_in([5_000, 7_000])).then(pl.lit("s3x")).otherwise("street"),
        a=pl.when(row == 6_000).then(50.0).otherwise("a"),
        pool=pl.when(row == 3_000).then(1).otherwise(None),
    )
    model = dk.TabularClassifier(**SMALL).fit(frame.lazy(), "grade")
    assert model.classes_.tolist() == ["cheap", "dear", "fair", "free"]
    assert set(column(model, "street").levels) == set(frame["street"])
    assert (column(model, "a").high, column(model, "pool").kind) == (50, "number")
    assert model.score(with_grades(TEST).with_columns(pool=1), with_grades(TEST)["grade"]) > 0.7


def test_a_levels_mean_does_not_give_away_a_rows_own_target():
    rng = np.random.default_rng(0)
    frame = pl.DataFrame(
        {"shop_code": rng.integers(2_000, size=6_000), "y": rng.normal(size=6_000)}
    )
    model = dk.TabularRegressor(**SMALL).fit(frame.lazy(), "y")
    assert model.validation_["score"] > 0.97 * model.validation_["constant"]


@pytest.mark.parametrize("how", ["sample_weight", "class_weight"])
def test_weights_count_over_all_the_files(how, tmp_path):
    y = np.repeat([0, 1], [4_500, 500])
    frame = pl.DataFrame({"x": np.random.default_rng(0).normal(size=len(y)), "y": y})
    model, arguments = dk.TabularClassifier(**SMALL, class_weight="balanced"), {}
    if how == "sample_weight":
        frame, arguments = frame.with_columns(w=1 + 8 * pl.col("y")), {how: "w"}
        model.class_weight = None
    model.fit(write_parts(frame, tmp_path), "y", **arguments)
    assert model.predict_proba(frame)[:, 1].mean() == pytest.approx(0.5, abs=0.06)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [5, 8])
def test_groups_are_held_out_whole(seed):
    rng = np.random.default_rng(seed)
    patient = rng.integers(200, size=4_000)
    marks, y = rng.normal(size=(2, 200))
    frame = pl.DataFrame({"patient": patient, "mark": marks[patient], "y": y[patient]}).lazy()
    with pytest.warns(dk.DensekitWarning, match="no better than a constant"):
        grouped = dk.TabularRegressor(**SMALL).fit(frame, "y", groups="patient").validation_
    mixed = dk.TabularRegressor(**SMALL, ignore="patient").fit(frame, "y").validation_
    # Only twenty patients are held out, so chance alone can gain a tenth.
    assert grouped["score"] / grouped["constant"] > 0.8 > mixed["score"] / mixed["constant"]


@pytest.mark.slow
def test_the_latest_rows_judge_a_forecast_and_then_teach_it():
    day = np.arange(4_000.0)
    x = np.random.default_rng(0).normal(size=len(day))
    frame = pl.DataFrame({"day": day, "x": x, "y": x + 3 * (day >= 3_700)})
    model = dk.TabularRegressor(**SMALL).fit(frame.lazy(), "y", time="day")
    # The step surprises a quarter of the latest three tenths.
    assert model.validation_["score"] == pytest.approx(1.5, abs=0.3)
    assert np.mean(model.predict(frame[-200:]) - x[-200:]) > 2


@pytest.mark.slow
@pytest.mark.parametrize("limit", ["1MB", None])
def test_rows_without_a_target_are_counted_over_all_files(limit, tmp_path):
    frame = houses(600).with_columns(price=pl.when(pl.col("price") > 0).then("price"))
    model = dk.TabularRegressor(**SMALL | {"memory_limit": limit})
    model.fit(write_parts(frame, tmp_path, suffix=".csv"), "price")
    assert model.notices_ == [f"Left out {frame['price'].null_count():,} rows with no target."]


@pytest.mark.parametrize("stop", [KeyboardInterrupt, SystemExit])
def test_a_resumed_fit_ends_with_the_model_of_an_unbroken_one(stop, streamed, folder, tmp_path):
    path, model, shares = tmp_path / "progress", dk.TabularRegressor(**SMALL), []

    def count(done):
        shares.append(done)
        if len(shares) == 3:
            raise stop

    with pytest.raises(stop) if stop is SystemExit else pytest.warns(match="interrupted"):
        fit_with_progress(model, folder, "price", count, Checkpoint(path, resume=False))
    assert rmse(dk.load(path), TEST) < TEST["price"].std()
    fit_with_progress(model, folder, "price", count, Checkpoint(path, resume=True))
    # Ctrl-C saves the latest round. A kill leaves the last checkpoint, of the first or a later one.
    assert shares[3] > shares[2 if stop is KeyboardInterrupt else 0]
    np.testing.assert_array_equal(model.predict(TEST), streamed.predict(TEST))


def test_a_checkpoint_survives_other_rows_and_a_bad_file(tmp_path):
    data, path = write_parts(houses(600), tmp_path / "data"), tmp_path / "progress"
    model = dk.TabularRegressor(**SMALL).fit(data, "price", checkpoint=path)
    before = path.read_bytes()
    shutil.copy(data / "part-0.parquet", data / "part-9.parquet")
    with pytest.raises(dk.DensekitError, match="written for other rows"):
        model.fit(data, "price", checkpoint=path, resume=True)
    (data / "part-9.parquet").write_bytes((data / "part-0.parquet").read_bytes()[:900])
    with pytest.raises(dk.DensekitError, match=r"part-9\.parquet: the file cannot be read"):
        model.fit(data, "price", checkpoint=path, resume=True)
    assert path.read_bytes() == before


def test_a_checkpoint_never_replaces_another_file(streamed, folder, tmp_path):
    dk.save(streamed, tmp_path / "model")
    for path in tmp_path / "model", folder / "part-0.parquet":
        with pytest.raises(dk.DensekitError, match=path.name):
            dk.TabularRegressor(**SMALL).fit(folder, "price", checkpoint=path)


@pytest.mark.parametrize("limit", ["1MB", None])
def test_a_bad_cell_is_named_by_its_own_file_and_row(limit, tmp_path):
    write_parts(houses(600), tmp_path, suffix=".csv")
    lines = (tmp_path / "part-4.csv").read_text().splitlines()
    lines[6] = "1.5x2" + lines[6][lines[6].index(",") :]
    (tmp_path / "part-4.csv").write_text("\n".join(lines))
    with pytest.raises(dk.DensekitError, match=r'part-4\.csv, row 7, column "a": "1\.5x2"'):
        dk.TabularRegressor(**SMALL | {"memory_limit": limit}).fit(tmp_path, "price")


def test_a_time_limit_that_is_already_over_still_gives_a_model(folder):
    model = dk.TabularRegressor(**SMALL, time_limit=1e-3).fit(folder, "price")
    assert rmse(model, TEST) < 1.01 * TEST["price"].std()
    assert model.validation_["score"] == pytest.approx(rmse(model, TEST), rel=0.1)


@pytest.mark.slow
def test_the_default_effort_comes_close_to_the_noise():
    model = dk.TabularRegressor(**SMALL | {"effort": "default"}).fit(houses(4_000).lazy(), "price")
    assert "held out at random" in model.validation_["method"]
    assert rmse(model, TEST) < 0.58


def test_one_network_that_diverges_does_not_end_the_fit():
    networks = replace(NETWORKS[3], rate=1e30), NETWORKS[4]
    effort = FAST._replace(streamed=FAST.streamed._replace(networks=networks))
    model = dk.TabularRegressor(**SMALL | {"effort": effort}).fit(houses(4_000).lazy(), "price")
    assert {m.name.split()[-1] for m in model.record_.details.members} == {NETWORKS[4].name}
    assert rmse(model, TEST) < 0.7


@pytest.mark.slow
@pytest.mark.parametrize("n_pieces", [3, 700])
def test_every_row_lands_in_one_shard_and_each_shard_resembles_the_whole(n_pieces):
    rows = np.arange(140_000)
    spill = Spill(RoundSchedule(1, 20, 20, 1), 0)
    with spill.file:
        for number, part in enumerate(np.array_split(rows, n_pieces)):
            part = np.random.default_rng(0).permutation(part)[:, None]
            spill.add(Shard(part.astype(np.float32), *[part] * 4), number)
        shards = [spill.shard(number) for number in range(20)]
    whole = Shard.joined(shards)
    np.testing.assert_array_equal(whole.inputs, whole.values)
    np.testing.assert_array_equal(np.sort(whole.inputs[:, 0]), rows)
    np.testing.assert_allclose([shard.inputs.mean() for shard in shards], rows.mean(), rtol=0.02)


def test_a_disk_without_room_is_reported_at_once():
    with pytest.raises(dk.DensekitError, match="Set TMPDIR"):
        Spill(None, 10**18)
