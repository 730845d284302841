import json

import numpy as np
import pytest
from exported import run_onnx

import densekit as dk
from densekit.cli import main


@pytest.fixture
def export(tmp_path, monkeypatch, capsys):
    """Run the command beside a saved layer, and return its status, output and errors."""
    monkeypatch.chdir(tmp_path)
    dk.save(dk.Dense.from_weights([[2.0], [3.0]], [1.0]), "model.safetensors")

    def run(*arguments):
        with pytest.raises(SystemExit) as exit:
            main(["export", *arguments])
        return exit.value.code, *capsys.readouterr()

    return run


def test_onnx_is_written_and_named(export):
    assert export("model.safetensors", "--out", "net.onnx") == (0, "Wrote net.onnx.\n", "")
    assert run_onnx("net.onnx", np.ones((1, 2)))["prediction"] == 6


def test_c_takes_a_prefix(export, tmp_path):
    _, output, aside = export("model.safetensors", "--out", "net.c", "--prefix", "pump", "--json")
    assert json.loads(output) == {"files": ["net.c", "net.h"]}
    assert aside == "Wrote net.c and net.h.\n"
    assert "void pump_predict(" in (tmp_path / "net.h").read_text()


def test_a_conversion_reads_its_rows_and_states_its_loss(export, tmp_path):
    X = np.random.default_rng(0).normal(size=(200, 2))
    np.savetxt("rows.csv", X, delimiter=";", header="a;b", comments="")
    arguments = "model.safetensors --out net.onnx --dtype int8 --calibration rows.csv --separator ;"
    status, output, aside = export(*arguments.split(), "--json")
    changes = run_onnx("net.onnx", X.astype(np.float32))["prediction"][:, 0] - (X @ [2, 3] + 1)
    assert json.loads(output)["loss"]["largest"] == pytest.approx(abs(changes).max(), rel=1e-3)
    assert status == 0 and "On 200 rows given for calibration, int8 changes the outputs" in aside


def test_int8_without_rows_names_the_option(export):
    dk.save(dk.MLP([2, 3, 1]), "model.safetensors")
    status, _, errors = export("model.safetensors", "--out", "net.c", "--dtype", "int8")
    assert status == 1 and "--calibration" in errors


@pytest.mark.parametrize(
    ("model", "out", "message"),
    [
        ("absent.safetensors", "net.c", "absent.safetensors could not be read"),
        ("model.safetensors", "net.txt", ".onnx or .c"),
        ("model.safetensors", "model.safetensors", "would overwrite"),
    ],
)
def test_a_mistake_gives_a_message_and_writes_nothing(export, tmp_path, model, out, message):
    status, _, errors = export(model, "--out", out)
    assert status == 1 and message in errors
    assert [path.name for path in tmp_path.iterdir()] == ["model.safetensors"]
