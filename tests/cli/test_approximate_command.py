import json

import numpy as np
import pytest

import densekit as dk
from densekit.cli import main


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        with pytest.raises(SystemExit) as ending:
            main(["approximate", *arguments])
        return ending.value.code, *capsys.readouterr()

    return run


def test_the_network_and_the_picture_are_written(run, tmp_path):
    code, out, _ = run("-sinh(x)", "--domain", "-pi/2:1", "--out", "net", "--plot", "net.png")
    x = np.linspace(-np.pi / 2, 1, 1000)
    assert code == 0 and "within the tolerance of 0.001" in out
    assert abs(dk.load(tmp_path / "net")(x) + np.sinh(x)).max() <= 1e-3
    assert (tmp_path / "net.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_several_variables_export_to_c(run):
    code, out, _ = run("r*x2", "--domain=r=0:1,0:1", "--out=net.c", "--plot=net.svg", "--json")
    results = json.loads(out)
    assert (code, results["converged"], results["activation"]) == (0, True, "tanh")
    assert results["files"] == ["net.c", "net.h", "net.svg"]


@pytest.mark.slow
def test_the_usual_tolerance_gives_way_to_a_relative_one(run, tmp_path):
    arguments = "--domain=0:20", "--rtol=0.01,1e-3", "--dtype=float32", "--plot=net.png"
    code, out, _ = run("exp(-x), 1 + x^2", *arguments, "--out=net")
    network, x = dk.load(tmp_path / "net"), np.linspace(0, 20, 1000, dtype=np.float32)[:, None]
    assert code == 0 and "Largest relative error" in out and network.dtype == np.float32
    assert (abs(network(x) / np.hstack([np.exp(-x), 1 + x**2]) - 1) <= [0.01, 1e-3]).all()


@pytest.mark.slow
def test_a_width_alone_gives_the_best_network_of_that_width(run):
    code, out, _ = run("x^2", "--domain=0:1", "--max-width=50", "--plot=net.png", "--json")
    results = json.loads(out)
    assert (code, results["widths"], results["tol"]) == (0, [50, 1], None)
    assert results["max_error"] == pytest.approx(1 / (8 * 50**2), rel=0.02)


def test_a_missed_tolerance_exits_with_one_and_keeps_the_network(run, tmp_path):
    code, _, err = run("sign(x)", "--domain=-1:1", "--out", "net")
    assert code == 1 and "was not met" in err
    assert dk.load(tmp_path / "net")(np.array([0.5])) == pytest.approx([1], abs=1e-3)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["open('made', 'w')"], "'open' is not known"),
        (["x", "--tol", "fine"], "--tol fine is not valid"),
        (["1/x"], "infinity at x = 0.0"),
        (["x", "--plot", "picture.txt"], "must end in"),
        (["x", "--plot", "same.png", "--out", "same.png"], "would overwrite"),
        (["x", "--out", "missing/net"], "no folder"),
    ],
)
def test_mistakes_get_a_message_and_leave_no_file(run, tmp_path, arguments, words):
    code, _, err = run(*arguments, "--domain=0:1")
    assert code == 1 and words in err
    assert not list(tmp_path.iterdir())


def test_the_short_help_option_still_works(run):
    code, out, _ = run("-h")
    assert code == 0 and "--domain" in out
