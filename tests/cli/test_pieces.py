import json

import numpy as np
import polars as pl
import pytest
from long_tables import houses, write_parts
from sklearn import metrics

import densekit as dk
from densekit.cli import main, tallies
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


def test_an_interrupted_fit_resumes_to_the_same_model(run, folder, model, tmp_path, monkeypatch):
    train, out = local.train_round, tmp_path / "model"

    def interrupted(*arguments):
        if arguments[4].number == 3:
            raise KeyboardInterrupt
        return train(*arguments)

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


@pytest.mark.parametrize(("points", "tolerance"), [(2**20, 1e-12), (500, 1e-3)])
def test_class_scores_in_pieces_match_scikit_learns(points, tolerance, monkeypatch):
    monkeypatch.setattr(tallies, "_MOST_POINTS", points)
    rng = np.random.default_rng(0)
    chances = rng.beta(1, 3, 9_000).round(4).clip(0.01, 0.99)
    y = (rng.random(len(chances)) < chances).astype(int)
    tally = tallies.ClassTally(2)
    for rows in np.array_split(np.argsort(y), 7):
        tally.add(y[rows], np.c_[1 - chances[rows], chances[rows]])
    expected = {
        "accuracy": metrics.accuracy_score(y, chances > 0.5),
        "balanced_accuracy": metrics.balanced_accuracy_score(y, chances > 0.5),
        "log_loss": metrics.log_loss(y, chances),
        "roc_auc": metrics.roc_auc_score(y, chances),
    }
    assert tally.result()["model"] == pytest.approx(expected, abs=tolerance)
