import re
from html.parser import HTMLParser

import numpy as np
import polars as pl
import pytest

import densekit as dk
from densekit.report import write_report

NAME, LABEL = "<script>alert(1)</script>", '"><img src=x onerror=alert(2)>'
QUICK = {"effort": "fast", "random_state": 0, "n_jobs": 1}


class Page(HTMLParser):
    def __init__(self, model, X, y, folder):
        super().__init__()
        self.tags, self.sources, self.texts = set(), [], []
        write_report(model, X, y, folder / "report.html")
        self.feed((folder / "report.html").read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.sources += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)

    def number_after(self, text):
        return float(self.texts[self.texts.index(text) + 1])

    def says(self, pattern):
        return any(re.search(pattern, text) for text in self.texts)


def table(seed):
    rng = np.random.default_rng(seed)
    X = pl.DataFrame({NAME: rng.normal(size=300), "noise": rng.normal(size=300)})
    return X, 3 * X[NAME].to_numpy() + rng.normal(size=300)


def test_names_and_labels_stay_text_and_nothing_is_fetched(tmp_path):
    X, y = table(0)
    labels = pl.Series(NAME + "?", np.where(y > 0, LABEL, "no"))
    page = Page(dk.TabularClassifier(**QUICK).fit(X, labels), X, labels, tmp_path)
    assert {NAME, LABEL, "Confusion matrix", "Calibration", "Learning curves"} <= set(page.texts)
    assert "script" not in page.tags
    assert len(page.sources) == 2
    assert all(source.startswith("data:image/svg+xml;base64,") for source in page.sources)


def test_the_training_table_is_scored_out_of_fold_and_other_rows_as_they_are(tmp_path):
    model = dk.TabularRegressor(**QUICK).fit(*table(0))
    page = Page(model, *table(0), tmp_path)
    assert page.says("not trained on it")
    score = page.number_after("Root mean squared error")
    assert score == pytest.approx(model.validation_["score"], rel=1e-3)
    # Shuffling the signal adds twice its variance to the squared error.
    assert page.number_after(NAME) == pytest.approx((1 + 2 * 9) ** 0.5 - 1, rel=0.2)
    assert abs(page.number_after("noise")) < 0.1

    X, y = table(1)
    page = Page(model, X, y, tmp_path)
    assert page.says("rows given for this report")
    actual = np.sqrt(np.mean((model.predict(X) - y) ** 2))
    assert page.number_after("Root mean squared error") == pytest.approx(actual, rel=1e-3)


def test_a_loaded_model_says_that_its_training_rows_would_flatter_it(tmp_path):
    dk.save(dk.TabularRegressor(**QUICK).fit(*table(0)), tmp_path / "model.safetensors")
    assert Page(dk.load(tmp_path / "model.safetensors"), *table(0), tmp_path).says("flatter")
