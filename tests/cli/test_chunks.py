import json
import os
import time

import numpy as np
import polars as pl
import pytest
from long_tables import houses, write_parts
from sklearn import metrics

import densekit as dk
from densekit.cli import main
from densekit.tabular.streaming import local

HOUSES = houses(1_500).with_row_index("id")
SMALL = ["--effort", "fast", "--jobs", "1", "--memory-limit", "1MB"]


@pytest.fixture
def run(capsys):
    def run(*arguments, code=0):
        with pytest.raises(SystemExit) as ending:
            main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        assert ending.value.code == code, printed.err
        return printed

    return run


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_parts(HOUSES, tmp_path_factory.mktemp("houses"), 3, ".csv")


@pytest.fixture(scope="module")
def model(folder, tmp_path_factory):
    fitted = dk.TabularRegressor(effort="fast", memory_limit="1MB", random_state=0, n_jobs=1)
    dk.save(fitted.fit(folder, "price"), path := tmp_path_factory.mktemp("model") / "model")
    return path


def test_the_reading_options_reach_the_file(run, model, tmp_path):
    lines = HOUSES[:5].write_csv(separator="\t").splitlines()
    (path := tmp_path / "a.csv").write_text("\n".join([*lines[:2], "junk\t" * 99, *lines[2:]]))
    reading = "--separator", "tab", "--skip-rows", "3,5", "--na-values", "4", "--date-order", "ymd"
    printed = run("predict", model, path, "--keep", "id", *reading)
    assert pl.read_csv(printed.out.encode())["id"].to_list() == [0, 1, 3, None]
    assert "--skip-rows" in run("predict", model, path, "--skip-rows", "x", code=2).err


@pytest.mark.slow
def test_a_checkpoint_that_is_held_open_does_not_end_a_fit(folder, model, tmp_path, monkeypatch):
    def refuse(source, target, real=os.replace):
        if target.name == "held":
            raise PermissionError(13, "Access is denied")  # As Windows does.
        real(source, target)

    monkeypatch.setattr(os, "replace", refuse)
    monkeypatch.setattr(time, "sleep", lambda _: None)
    fitted = dk.TabularRegressor(effort="fast", memory_limit="1MB", random_state=0, n_jobs=1)
    with pytest.warns(dk.DensekitWarning, match="another program has it open") as caught:
        fitted.fit(folder, "price", checkpoint=tmp_path / "held")
    assert len(caught) == 1 and not list(tmp_path.iterdir())
    np.testing.assert_array_equal(fitted.predict(HOUSES), dk.load(model).predict(HOUSES))


@pytest.mark.slow
def test_an_interrupted_fit_resumes_to_the_same_model(run, folder, model, tmp_path, monkeypatch):
    train, out = local.train_round, tmp_path / "model"

    def interrupted(*arguments, **named):
        if named["request"].number == 3:
            raise KeyboardInterrupt
        return train(*arguments, **named)

    command = "fit", folder / "*.csv", "--target", "price", "--out", out, *SMALL
    with monkeypatch.context() as patch:
        patch.setattr(local, "train_round", interrupted)
        assert "--resume" in run(*command, code=130).out
    printed = run(*command, "--resume", "--json", "--report", tmp_path / "report.html")
    facts = json.loads(printed.out)
    assert ("Resuming" in printed.err, facts["streamed"], facts["rows"]) == (True, True, 1_500)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model", "report.html"]
    np.testing.assert_array_equal(dk.load(out).predict(HOUSES), dk.load(model).predict(HOUSES))


@pytest.mark.parametrize("name", ["out.csv", "out.parquet", "out.jsonl.gz", "out.xlsx"])
def test_a_folders_predictions_come_in_its_order(name, run, folder, model, tmp_path):
    run("predict", model, folder, "--keep", "id", "--out", tmp_path / name)
    found = dk.read_table(tmp_path / name)
    assert found["id"].to_list() == HOUSES["id"].to_list()
    np.testing.assert_allclose(found["prediction"], dk.load(model).predict(HOUSES), atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("limit", ["1MB", "1GB"])
def test_rows_without_a_target_are_noted_in_the_model(limit, run, tmp_path):
    HOUSES.with_columns(price=pl.when(pl.col("id") >= 7).then("price")).write_csv(
        tmp_path / "t.csv"
    )
    command = "fit", tmp_path / "t.csv", "--target", "price", "--out", tmp_path / "m", *SMALL
    sentence = "Left out 7 rows with no target."
    assert sentence in run(*command, "--memory-limit", limit).out
    assert sentence in dk.load(tmp_path / "m").notices_


def test_a_bad_last_file_is_named_and_leaves_the_old_output(run, model, tmp_path):
    data, out = write_parts(HOUSES, tmp_path / "data"), tmp_path / "out.parquet"
    HOUSES.drop("a").write_parquet(data / "part-9.parquet")
    out.write_text("old")
    assert (
        "part-9.parquet: the model needs" in run("predict", model, data, "--out", out, code=1).err
    )
    assert out.read_text() == "old"
    assert "overwrite" in run("predict", model, data, "--out", data / "part-1.parquet", code=1).err


def test_scores_and_notices_cover_all_the_files(run, model, tmp_path):
    frame = HOUSES.with_columns(street=pl.col("street").replace("s1", "new"))
    found = json.loads(run("evaluate", model, write_parts(frame, tmp_path), "--json").out)
    y, guesses = frame["price"], dk.load(model).predict(frame)
    assert found["targets"]["price"]["model"] == pytest.approx(
        {
            "rmse": metrics.root_mean_squared_error(y, guesses),
            "mae": metrics.mean_absolute_error(y, guesses),
            "r2": metrics.r2_score(y, guesses),
        }
    )
    assert found["targets"]["price"]["constant"]["mae"] == pytest.approx(
        (y - y.mean()).abs().mean()
    )
    [notice] = found["notices"]
    assert f"{(frame['street'] == 'new').sum()} rows with a category unseen" in notice
