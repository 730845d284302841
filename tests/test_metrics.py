import numpy as np
import pytest
from sklearn import metrics as reference

from densekit import metrics


@pytest.mark.parametrize(("points", "tolerance"), [(2**20, 1e-12), (500, 5e-3)])
def test_class_scores_in_pieces_match_scikit_learns(points, tolerance, monkeypatch):
    monkeypatch.setattr(metrics, "_MOST_POINTS", points)
    rng = np.random.default_rng(0)
    chances = rng.beta(1, 3, 9_000).round(4).clip(0.01, 0.99)
    y = (rng.random(len(chances)) < chances).astype(int)
    tally = metrics.ClassTally(2, positive=1)
    weights = rng.uniform(0.5, 2, len(y))
    for rows in np.array_split(np.argsort(y), 7):
        own = chances[rows]
        tally.add(y[rows], np.c_[1 - own, own], (own > 0.3).astype(int), weights[rows])
    decided = ["accuracy", "balanced_accuracy", "precision", "recall"]
    expected = {
        name: getattr(reference, name if name == "log_loss" else f"{name}_score")(
            y, chances > 0.3 if name in decided else chances, sample_weight=weights
        )
        for name in [*decided, "log_loss", "roc_auc", "average_precision"]
    }
    assert tally.result()["model"] == pytest.approx(expected, abs=tolerance)


def test_a_tally_and_a_score_clip_a_certain_mistake_alike():
    y, chances = np.array([0, 1]), np.array([[0.0, 1.0], [0.0, 1.0]])
    tally = metrics.ClassTally(2)
    tally.add(y, chances, chances.argmax(axis=1))
    found = metrics.score("log_loss", chances, y, np.ones(2))
    assert (
        found
        == tally.result()["model"]["log_loss"]
        == pytest.approx(reference.log_loss(y, chances))
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("unit", [1, 1e300, 1e-300])
def test_number_scores_in_chunks_match_scikit_learns_in_any_unit(unit):
    rng = np.random.default_rng(0)
    y, weights = np.sort(rng.lognormal(size=500)), rng.uniform(0.5, 2, 500)
    predicted, mean = y * rng.lognormal(0, 0.3, 500), np.full(500, np.average(y, weights=weights))
    tally = metrics.NumberTally("poisson_deviance")
    for rows in np.array_split(np.arange(500), 7):
        tally.add(unit * y[rows], unit * predicted[rows, None], weights[rows])
    for name, guesses in ("model", predicted), ("constant", mean):
        found, arguments = tally.result()[name], {"y_pred": guesses, "sample_weight": weights}
        assert found.pop("r2") == pytest.approx(reference.r2_score(y, **arguments))
        assert {metric: value / unit for metric, value in found.items()} == pytest.approx(
            {
                "rmse": reference.root_mean_squared_error(y, **arguments),
                "mae": reference.mean_absolute_error(y, **arguments),
                "poisson_deviance": reference.mean_poisson_deviance(y, **arguments),
            }
        )


def test_a_constant_guess_of_quantiles_is_the_targets_own():
    y, tally = np.arange(1.0, 101), metrics.NumberTally("pinball_loss", (0.1, 0.8))
    tally.add(y, np.c_[y - 1, y + 1])
    result = tally.result()
    assert result["model"] == pytest.approx(
        {"pinball_loss": 0.15, "coverage_0.1": 0, "coverage_0.8": 1}
    )
    losses = [reference.mean_pinball_loss(y, [100 * q] * 100, alpha=q) for q in (0.1, 0.8)]
    assert result["constant"] == pytest.approx(
        {"pinball_loss": np.mean(losses), "coverage_0.1": 0.1, "coverage_0.8": 0.8}
    )
