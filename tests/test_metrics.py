import numpy as np
import pytest
from sklearn import metrics as reference

from densekit import metrics


@pytest.mark.parametrize(("points", "tolerance"), [(2**20, 1e-12), (500, 1e-3)])
def test_class_scores_in_pieces_match_scikit_learns(points, tolerance, monkeypatch):
    monkeypatch.setattr(metrics, "_MOST_POINTS", points)
    rng = np.random.default_rng(0)
    chances = rng.beta(1, 3, 9_000).round(4).clip(0.01, 0.99)
    y = (rng.random(len(chances)) < chances).astype(int)
    tally = metrics.ClassTally(2)
    for rows in np.array_split(np.argsort(y), 7):
        tally.add(y[rows], np.c_[1 - chances[rows], chances[rows]])
    expected = {
        "accuracy": reference.accuracy_score(y, chances > 0.5),
        "balanced_accuracy": reference.balanced_accuracy_score(y, chances > 0.5),
        "log_loss": reference.log_loss(y, chances),
        "roc_auc": reference.roc_auc_score(y, chances),
    }
    assert tally.result()["model"] == pytest.approx(expected, abs=tolerance)


def test_a_tally_and_a_score_clip_a_certain_mistake_alike():
    y, chances = np.array([0, 1]), np.array([[0.0, 1.0], [0.0, 1.0]])
    tally = metrics.ClassTally(2)
    tally.add(y, chances)
    found = metrics.score("log_loss", chances, y, np.ones(2))
    assert (
        found
        == tally.result()["model"]["log_loss"]
        == pytest.approx(reference.log_loss(y, chances))
    )
