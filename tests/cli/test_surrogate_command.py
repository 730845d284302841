import io
import json
import shutil

import numpy as np
import pandas as pd
import pytest
from exported import Compiled, run_onnx

import densekit as dk
from densekit.cli import main


def runs(count, seed):
    rng = np.random.default_rng(seed)
    speed, angle = rng.uniform([10, -5], [90, 15], (count, 2)).T
    drag = speed**2 * (0.02 + 1e-3 * angle**2) * rng.normal(1, 0.01, count)
    return pd.DataFrame({"case id": range(count), "speed": speed, "angle": angle, "drag": drag})


def command(*arguments):
    with pytest.raises(SystemExit) as ending:
        main(list(map(str, arguments)))
    return ending.value.code


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("surrogate")
    runs(40, 0).to_csv(folder / "runs.csv", index=False, sep=";", decimal=",")
    runs(300, 1)[["drag", "angle", "speed"]].to_csv(folder / "new.csv", index=False)
    options = "--target", "drag", "--surrogate", "--jobs", 1, "--out", folder / "model"
    assert command("fit", folder / "runs.csv", *options) == 0
    return folder


@pytest.mark.slow
def test_predictions_and_bounds_match_python_and_cover_new_runs(folder, capsys):
    assert command("predict", folder / "model", folder / "new.csv", "--interval", 0.95) == 0
    found, new = pd.read_csv(io.StringIO(capsys.readouterr().out)), runs(300, 1)
    mean, std = dk.load(folder / "model").predict(new, return_std=True)
    np.testing.assert_allclose(found.prediction, mean, rtol=1e-6)
    np.testing.assert_allclose(found.upper - mean, 1.96 * std, rtol=1e-3)
    assert new.drag.between(found.lower, found.upper).mean() > 0.85


def test_the_held_out_error_is_near_that_on_new_runs(folder, capsys):
    assert command("evaluate", folder / "model", folder / "new.csv", "--json") == 0
    scores = json.loads(capsys.readouterr().out)["targets"]["drag"]
    assert command("inspect", folder / "model", "--json") == 0
    facts = json.loads(capsys.readouterr().out)
    assert scores["model"]["rmse"] < 0.05 * scores["constant"]["rmse"]
    assert 0.2 < facts["validation"][0]["score"] / scores["model"]["rmse"] < 5
    assert [column["name"] for column in facts["columns"]] == ["speed", "angle"]


def test_inspect_shows_what_matters(folder, capsys):
    assert command("inspect", folder / "model") == 0
    out = capsys.readouterr().out
    assert "Importance" in out and "speed" in out and "Held-out RMSE" in out


@pytest.mark.skipif(not shutil.which("gcc"), reason="gcc is not installed")
def test_exports_agree_and_the_header_names_the_inputs(folder):
    X = runs(50, 2)[["speed", "angle"]].to_numpy().copy(order="C")
    expected = dk.load(folder / "model").predict(X)
    for name in "drag.c", "drag.onnx":
        assert command("export", folder / "model", "--out", folder / name) == 0
    code = Compiled(folder / "drag.c")
    [from_onnx] = run_onnx(str(folder / "drag.onnx"), X).values()
    np.testing.assert_allclose(code.predict(X)[0].ravel(), expected, rtol=1e-6)
    np.testing.assert_allclose(from_onnx.ravel(), expected, rtol=1e-6)
    assert '("angle")' in code.header and "held-out RMSE" in code.header


@pytest.mark.slow
def test_a_failed_run_and_a_categorys_levels_are_named(tmp_path, capsys):
    table = runs(30, 0).assign(mesh=[1, 2] * 15)
    table.loc[5, "drag"] = -9999
    table.to_csv(tmp_path / "runs.csv", index=False)
    options = "--target", "drag", "--surrogate", "--categorical", "mesh", "--jobs", 1
    assert command("fit", tmp_path / "runs.csv", *options, "--out", tmp_path / "model") == 0
    assert "1 run as failed, in row 7:" in "".join(capsys.readouterr())
    assert command("predict", tmp_path / "model", tmp_path / "runs.csv", "--interval", 0.9) == 0
    assert command("export", tmp_path / "model", "--out", tmp_path / "drag.c") == 0
    assert 'x[3] is 1 for "2", and otherwise 0 ("mesh")' in (tmp_path / "drag.h").read_text()


@pytest.mark.parametrize(
    "option",
    [
        ["--weight", "speed"],
        ["--task", "classification"],
        ["--device", "cuda"],
        ["--resume"],
        ["--text", "speed"],
    ],
)
def test_options_of_tabular_models_are_refused_by_name(folder, capsys, option):
    arguments = folder / "runs.csv", "--target", "drag", "--surrogate", "--out", folder / "other"
    assert command("fit", *arguments, *option) == 1
    assert f"cannot use {option[0]}" in capsys.readouterr().err
    assert not (folder / "other").exists()
