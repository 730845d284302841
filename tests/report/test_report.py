import base64
import re
from html.parser import HTMLParser
from xml.etree.ElementTree import fromstring

import numpy as np
import polars as pl
import pytest
from quick_fits import QUICK
from sklearn import metrics

import densekit as dk
from densekit.cli import main
from densekit.report import write_report

NAME, LABEL = "<script>alert(1)</script>", '"><img src=x onerror=alert(2)>'


class Page(HTMLParser):
    def __init__(self, model, X, y, folder):
        super().__init__()
        self.tags, self.sources, self.texts, self.descriptions = set(), [], [], []
        write_report(model, X, y, folder / "report.html")
        self.feed((folder / "report.html").read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.sources += [value for name, value in attrs if name in ("src", "href")]
        self.descriptions += [value for name, value in attrs if name == "alt"]

    def handle_data(self, data):
        self.texts.append(data)

    def number_after(self, text):
        return float(self.texts[self.texts.index(text) + 1].removesuffix("%"))

    def drawn_texts(self):
        pictures = (fromstring(base64.b64decode(s.partition(",")[2])) for s in self.sources)
        return [text for picture in pictures for text in picture.itertext()]

    def says(self, pattern):
        return any(re.search(pattern, text) for text in self.texts)


def table(seed):
    rng = np.random.default_rng(seed)
    X = pl.DataFrame({NAME: rng.normal(size=300), "noise": rng.normal(size=300)})
    return X, 3 * X[NAME].to_numpy() + rng.normal(size=300)


@pytest.mark.slow
def test_names_and_labels_stay_text_and_nothing_is_fetched(tmp_path):
    X, y = table(0)
    labels = pl.Series(NAME + "?", np.where(y > 0, LABEL, "no"))
    page = Page(dk.TabularClassifier(**QUICK).fit(X, labels), X, labels, tmp_path)
    assert {LABEL, "Confusion matrix"} <= set(page.texts) and NAME in page.drawn_texts()
    assert "script" not in page.tags
    assert {"ROC curve", "Precision-recall curve", "Lift curve"} <= set(page.descriptions)
    assert all(source.startswith("data:image/svg+xml;base64,") for source in page.sources)


@pytest.mark.slow
def test_the_training_table_is_scored_out_of_fold_and_other_rows_as_they_are(tmp_path):
    model = dk.TabularRegressor(**QUICK).fit(*table(0))
    page = Page(model, *table(0), tmp_path)
    assert page.says("not trained on it")
    score = page.number_after("RMSE")
    assert score == pytest.approx(model.validation_["score"], rel=1e-2)
    assert re.search(rf"Importance: {re.escape(NAME)} 9\d\.\d%; noise", "".join(page.descriptions))

    X, y = table(1)
    page = Page(model, X, y, tmp_path)
    assert page.says("rows given for this report")
    actual = np.sqrt(np.mean((model.predict(X) - y) ** 2))
    assert page.number_after("RMSE") == pytest.approx(actual, rel=1e-2)


@pytest.mark.slow
def test_a_loaded_model_says_that_its_training_rows_would_flatter_it(tmp_path):
    dk.save(dk.TabularRegressor(**QUICK).fit(*table(0)), tmp_path / "model.safetensors")
    assert Page(dk.load(tmp_path / "model.safetensors"), *table(0), tmp_path).says("flatter")


@pytest.mark.slow
def test_the_page_is_about_the_rare_class_and_counts_rows_without_class_weights(tmp_path):
    X, y = table(0)
    labels = np.where(y > 4, "bad", "good")
    model = dk.TabularClassifier(class_weight="balanced", **QUICK).fit(X, labels)
    page, chances = Page(model, X, labels, tmp_path), model.held_out_predictions_[:, 0]
    assert page.says(f'is "bad" in {np.mean(y > 4):.1%}') and page.says('probability of "bad"')
    precision = metrics.precision_score(y > 4, chances > 0.5)
    assert page.number_after("Precision") == pytest.approx(100 * precision, abs=0.06)


@pytest.mark.slow
def test_the_page_follows_the_threshold(tmp_path):
    X, y = table(0)
    model = dk.TabularClassifier(threshold=0.9, **QUICK).fit(X, y > 0)
    X, y = table(1)
    recall = metrics.recall_score(y > 0, model.predict(X))
    assert Page(model, X, y > 0, tmp_path).number_after("Recall") == pytest.approx(
        100 * recall, 0.01
    )


@pytest.mark.slow
def test_several_quantiles_of_a_tiny_target_are_reported_without_exponents(tmp_path):
    X, y = table(0)
    X = X.with_columns(y=1e-5 * y)
    model = dk.TabularRegressor(loss="quantile", quantile=[0.1, 0.5, 0.9], **QUICK).fit(X, "y")
    page = Page(model, X, "y", tmp_path)
    assert page.number_after("Pinball loss") == pytest.approx(model.validation_["score"], rel=1e-2)
    assert page.number_after("Share at or below quantile 0.9") == pytest.approx(90, abs=7)
    assert not re.search(r"\de[-−+]?\d", " ".join(page.texts + page.drawn_texts()))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "claim"), [("", "by cross-validation. Each of"), ("--checkpoint c", "set aside")]
)
def test_the_command_says_which_rows_it_used(options, claim, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = table(0)
    X.with_columns(y=y).write_csv("a.csv")
    with pytest.raises(SystemExit):
        main(f"fit a.csv --target y --out m --effort fast --report r.html {options}".split())
    assert claim in (tmp_path / "r.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_a_forecast_is_drawn_and_compared_with_the_naive_one(tmp_path):
    week, shop = (each.ravel() for each in np.indices((60, 2)))
    X = pl.DataFrame({"week": week + 0.5, "shop": np.array([LABEL, "b"])[shop]})
    y = 100 + 500 * shop + np.random.default_rng(0).normal(size=120)
    model = dk.TabularRegressor(**QUICK).fit(X, y, time="week")
    page = Page(model, X, y, tmp_path)
    assert page.says(
        f"naive forecast, which repeats the last value, gave {model.validation_['naive']:.3g}"
    )
    assert {"Errors by horizon", LABEL} <= set(page.texts) and "90% interval" in page.drawn_texts()
    assert not page.says("R²|constant guess")


def policies(seed):
    rng = np.random.default_rng(seed)
    risk, years = rng.normal(size=3_000), rng.uniform(0.05, 1, 3_000)
    rate = rng.poisson(0.2 * np.exp(0.7 * risk) * years) / years
    return pl.DataFrame({"risk": risk, "years": years, "rate": rate})


@pytest.mark.slow
def test_a_rate_leads_with_its_ranking_and_is_weighed_by_its_exposure(tmp_path):
    model = dk.TabularRegressor(loss="poisson", **QUICK)
    model.fit(policies(0), "rate", sample_weight="years")
    page = Page(model, new := policies(1), "rate", tmp_path)
    predicted, (_, years, rate) = model.predict(new), new.to_numpy().T
    deviance = metrics.mean_poisson_deviance(rate, predicted, sample_weight=years)
    assert page.number_after("Poisson deviance") == pytest.approx(deviance, rel=1e-2)
    assert page.says('weigh each row by "years"') and not page.says("off by")
    is_top = predicted > np.quantile(predicted, 0.9, weights=years, method="inverted_cdf")
    said = float(re.search(r"ranks highest, that is ([\d.]+)\.", " ".join(page.texts))[1])
    assert said == pytest.approx(np.average(rate[is_top], weights=years[is_top]), rel=0.02)


def test_the_share_of_a_class_follows_the_sample_weights_and_not_the_class_weights(tmp_path):
    X, y = table(0)
    weights = np.where(y > 3, 0.5, 1)
    model = dk.TabularClassifier(class_weight="balanced", **QUICK).fit(X, y > 3, weights)
    page = Page(model, X, y > 3, tmp_path)
    said = float(re.search(r"in ([\d.]+)% of the rows", " ".join(page.texts))[1])
    assert said == pytest.approx(100 * np.average(y > 3, weights=weights), abs=2)
    assert page.says("with the classes weighted")
