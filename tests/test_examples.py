import runpy
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["example"])
    yield lambda name: runpy.run_path(str(EXAMPLES / name))
    plt.close("all")


@pytest.mark.slow
def test_sines_reproduce_a_photograph(run):
    assert run("image.py")["decibels"] > 40
    assert Path("image.png").exists()


@pytest.mark.slow
def test_an_autoencoder_beats_principal_components(run):
    found = run("autoencoder.py")
    assert found["codes"].shape == (397, 2)
    assert found["error"] < 0.85 * found["linear_error"]


@pytest.mark.slow
def test_a_policy_learns_to_balance_the_pole(run):
    assert run("policy.py")["lifetime"] > 150
