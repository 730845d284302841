import copy
import json

import numpy as np
import pandas as pd
import pytest
from quick_fits import QUICK
from sklearn import metrics

import densekit as dk
from densekit.cli import main

rng = np.random.default_rng(0)
X = pd.DataFrame({"debt": rng.normal(size=200), "town": rng.choice(["Leeds", "York"], 200)})
CLAIMS = pd.Series(rng.poisson(np.exp(X["debt"])), name="claims")
STATUS = pd.Series(np.where(CLAIMS > 2, "bad", "good"), name="status")


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.concat([X, CLAIMS, STATUS], axis=1).to_csv("rows.csv", index_label="id")

    def run(model, command, code=0):
        dk.save(model, "model")
        with pytest.raises(SystemExit) as ending:
            main(command.split())
        printed = capsys.readouterr()
        assert ending.value.code == code, printed.err
        return (
            printed.err if code else json.loads(printed.out) if "--json" in command else printed.out
        )

    return run


@pytest.fixture(scope="module")
def classifier():
    return dk.TabularClassifier(pos_label="bad", threshold=0.2, **QUICK).fit(X, STATUS)


@pytest.fixture(scope="module")
def quantiles():
    return dk.TabularRegressor(loss="quantile", quantile=[0.9, 0.2], **QUICK).fit(X, CLAIMS)


def test_explain_writes_what_python_gives_and_draws_it(run, classifier, tmp_path):
    assert "debt" in run(classifier, "explain model rows.csv --out why.csv --keep id --plot a.png")
    written, found = pd.read_csv("why.csv"), classifier.explain(X)
    assert list(written) == ["id", "probability_bad", "base_value", "effect_debt", "effect_town"]
    np.testing.assert_allclose(written.iloc[:, 3:], found.values, atol=1e-6)
    np.testing.assert_allclose(written.iloc[:, 1], classifier.predict_proba(X)[:, 0], atol=1e-6)
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    X[:1].to_csv("one.csv", index=False)
    run(classifier, "explain model one.csv --out why.xlsx --plot one.svg")
    assert "Base value" in (tmp_path / "one.svg").read_text(encoding="utf-8")


def test_explain_compares_with_the_rows_of_a_background_file(run, classifier):
    X[:7].to_csv("usual.csv", index=False)
    run(classifier, "explain model rows.csv --out why.csv --background usual.csv")
    expected = classifier.predict_proba(X[:7])[:, 0].mean()
    np.testing.assert_allclose(pd.read_csv("why.csv")["base_value"], expected, atol=1e-6)


def test_several_outputs_get_a_line_each(run, quantiles):
    facts = run(quantiles, "explain model rows.csv --out why.parquet --keep id --json")
    written = pd.read_parquet("why.parquet")
    assert written["output"][:2].tolist() == ["prediction_0.9", "prediction_0.2"]
    assert written["id"][:3].tolist() == ["0", "0", "1"]
    np.testing.assert_allclose(written["prediction"], quantiles.predict(X).ravel(), atol=1e-4)
    assert facts["importances"]["debt"] > 0.7


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--out rows.csv", "would overwrite"),
        ("--out a.csv --plot a.txt", "must end in"),
        ("--out a.csv --plot model", "would overwrite"),
    ],
)
def test_explain_refuses_before_it_writes(run, classifier, tmp_path, options, message):
    assert message in run(classifier, f"explain model rows.csv {options}", code=1)
    assert not (tmp_path / "a.csv").exists()


def test_explain_names_a_model_that_it_cannot_take(run):
    assert "holds a Dense" in run(dk.Dense(2, 1), "explain model rows.csv --out a.csv", code=1)


def test_evaluate_and_inspect_follow_the_threshold_and_the_positive_class(run, classifier):
    scores = run(classifier, "evaluate model rows.csv --json")["targets"]["status"]["model"]
    is_bad, chances = STATUS == "bad", classifier.predict_proba(X)[:, 0]
    assert scores["accuracy"] == pytest.approx(classifier.score(X, STATUS))
    assert scores["recall"] == pytest.approx(metrics.recall_score(is_bad, chances > 0.2))
    assert scores["precision"] == pytest.approx(metrics.precision_score(is_bad, chances > 0.2))
    expected = metrics.average_precision_score(is_bad, chances)
    assert scores["average_precision"] == pytest.approx(expected)
    assert '"bad", is predicted above a threshold of 0.2' in run(classifier, "inspect model")


def test_evaluate_tells_missing_labels_from_new_ones_and_from_other_spellings(run, classifier):
    X[:6].assign(status=["GOOD ", "bad", "n/a", None, "fraud", "good"]).to_csv("odd.csv")
    facts = run(classifier, "evaluate model odd.csv --json")
    assert (facts["rows"], facts["rows_without_target"]) == (4, 2)
    assert '1 row of a class unseen in training ("fraud")' in facts["notices"][0]
    X[:6].assign(status=None).to_csv("odd.csv")
    assert "no row has one of the model's classes" in run(classifier, "evaluate model odd.csv", 1)


@pytest.mark.slow
def test_evaluate_and_inspect_follow_the_loss(run, quantiles):
    scores = run(quantiles, "evaluate model rows.csv --json")["targets"]["claims"]["model"]
    pairs = zip(quantiles.predict(X).T, [0.9, 0.2], strict=True)
    losses = [metrics.mean_pinball_loss(CLAIMS, own, alpha=level) for own, level in pairs]
    assert scores["pinball_loss"] == pytest.approx(np.mean(losses))
    assert "share at or below quantile 0.9" in run(quantiles, "evaluate model rows.csv")
    assert "Loss: quantile, at 0.9, 0.2." in run(quantiles, "inspect model")
    counts = dk.TabularRegressor(loss="poisson", **QUICK).fit(X, CLAIMS)
    scores = run(counts, "evaluate model rows.csv --json")["targets"]["claims"]["model"]
    expected = metrics.mean_poisson_deviance(CLAIMS, counts.predict(X))
    assert scores["poisson_deviance"] == pytest.approx(expected)


def test_evaluate_reads_a_target_as_training_did(run):
    kelvin = (280 + 9 * X["debt"]).round(1)
    written = kelvin.map("{} K".format).rename("heat")
    X.assign(heat=written).to_csv("heat.csv")
    model = dk.TabularRegressor(**QUICK).fit(X, written)
    scores = run(model, "evaluate model heat.csv --json")["targets"]["heat"]["model"]
    assert scores["mae"] == pytest.approx(metrics.mean_absolute_error(kelvin, model.predict(X)))


def test_evaluate_weighs_rows_as_training_did_or_as_asked_and_says_which(run):
    table = X.assign(claims=CLAIMS, years=rng.uniform(0, 1, 200), size=rng.uniform(1, 2, 200))
    model = dk.TabularRegressor(ignore="size", **QUICK).fit(table, "claims", sample_weight="years")
    table.to_csv("all.csv")
    for option, name in ("", "years"), ("--weight size", "size"):
        facts = run(model, f"evaluate model all.csv --json {option}")
        error = metrics.mean_absolute_error(CLAIMS, model.predict(table), sample_weight=table[name])
        assert facts["targets"]["claims"]["model"]["mae"] == pytest.approx(error)
        assert facts["notices"] == [f'Scores weigh each row by "{name}".']
    [notice] = run(model, "evaluate model rows.csv --json")["notices"]
    assert '"years", which this table lacks. Give --weight.' in notice
    assert 'Training weighed rows by "years".' in run(model, "inspect model")


def test_evaluate_weighs_classes_and_refuses_weights_that_are_all_zero(run, classifier):
    weights = rng.uniform(0, 1, 200)
    X.assign(status=STATUS, weight=weights, none=0).to_csv("all.csv")
    facts = run(classifier, "evaluate model all.csv --json --weight weight")
    expected = classifier.score(X, STATUS, weights)
    assert facts["targets"]["status"]["model"]["accuracy"] == pytest.approx(expected)
    assert "every weight is 0" in run(classifier, "evaluate model all.csv --weight none", 1)


def test_a_threshold_that_is_assigned_is_used_and_saved(run, classifier):
    model = copy.deepcopy(classifier)
    model.threshold_ = 0.7
    assert ((model.predict(X) == "bad") == (model.predict_proba(X)[:, 0] > 0.7)).all()
    assert run(model, "inspect model --json")["threshold"] == dk.load("model").threshold_ == 0.7
    with pytest.raises(ValueError, match="threshold_=7"):
        model.threshold_ = 7
    assert not hasattr(dk.TabularClassifier(), "threshold_")


def test_a_monotone_tweedie_model_is_fitted_described_and_scored(run, quantiles):
    options = "--loss tweedie --power 1.2 --increasing debt --ignore id,status --effort fast"
    assert 'never falls with more of "debt"' in run(
        quantiles, f"fit rows.csv --target claims --out own {options}"
    )
    model = dk.load("own")
    assert "Loss: tweedie, at a power of 1.2." in run(model, "inspect model")
    scores = run(model, "evaluate model rows.csv --json")["targets"]["claims"]["model"]
    expected = metrics.mean_tweedie_deviance(CLAIMS, model.predict(X), power=1.2)
    assert scores["tweedie_deviance"] == pytest.approx(expected)
    both = "fit rows.csv --target claims --out own --increasing id,debt --decreasing debt"
    assert "both directions" in run(model, both, 1)


@pytest.mark.slow
def test_a_constraint_is_said_with_the_class_that_it_holds_for(run, classifier):
    fit = "fit rows.csv --target status --out own --increasing debt --ignore id --effort fast"
    assert 'probability of "bad" never falls' in run(classifier, f"{fit} --positive bad")


def test_each_label_is_scored_on_its_own_rows_and_by_its_own_threshold(run):
    Y = pd.DataFrame({"any": (CLAIMS > 0).where(X.index % 3 > 0), "many": CLAIMS > 2})
    X.join(Y).to_csv("labels.csv", index=False)
    model = dk.TabularClassifier(threshold="f1", **QUICK).fit("labels.csv", ["any", "many"])
    scores = run(model, "evaluate model labels.csv --json")["targets"]
    for name, predicted in zip(Y, model.predict(X).T, strict=True):
        expected = (predicted == Y[name])[Y[name].notna()].mean()
        assert scores[name]["model"]["accuracy"] == pytest.approx(expected)
