"""The table of scores, each with its meaning in plain words."""

from xml.etree.ElementTree import Element

from densekit import metrics
from densekit.plots.numbers import percentage, plain_number
from densekit.report.markup import table, tag

# {} stands for the class that the page is about.
_MEANINGS = {
    "accuracy": "Rows that get the right class.",
    "balanced_accuracy": "The same, with every class counted alike.",
    "log_loss": "The error of the probabilities. Lower is better.",
    "roc_auc": "How well {} rows rank above the others: 0.5 is chance, 1 is perfect.",
    "average_precision": "Precision for {}, averaged over all thresholds.",
    "precision": "Of the rows predicted {}, those that are.",
    "recall": "Of the rows that are {}, those that are found.",
    "rmse": "The root mean squared error, in which large misses count more.",
    "mae": "The mean absolute error: how far off a prediction is on average.",
    "r2": "The share of the variation that is explained: 1 is perfect.",
    "pinball_loss": "The error of the quantiles. Lower is better.",
    "poisson_deviance": "The error as it suits counts. Lower is better.",
}
_COVERAGE_MEANING = "It should be near the quantile's own level."
_NOT_SHARES = ("log_loss", "roc_auc", "rmse", "mae", "r2", "pinball_loss", "poisson_deviance")


def score_table(result: metrics.Result, focus: str = "") -> Element:
    rows: list[list[Element | str]] = []
    for metric, value in result["model"].items():
        name, written = (
            metrics.name_of(metric),
            plain_number if metric in _NOT_SHARES else percentage,
        )
        meaning = tag("td", _MEANINGS.get(metric, _COVERAGE_MEANING).format(focus), class_="note")
        rows.append(
            [
                name[0].upper() + name[1:],
                written(value),
                written(result["constant"][metric]),
                meaning,
            ]
        )
    return table(["", "This model", "A constant guess", ""], rows, class_="scores")
