"""The report's HTML elements. The page is a tree, so names and labels can only ever be text."""

from collections.abc import Iterable
from xml.etree.ElementTree import Element, tostring

from densekit import metrics
from densekit.plots.canvas import percentage, plain_number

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
    "gamma_deviance": "The error relative to the size of each amount. Lower is better.",
    "tweedie_deviance": "The error as it suits amounts that are often zero. Lower is better.",
}
_COVERAGE_MEANING = "It should be near the quantile's own level."
_NOT_SHARES: tuple[str, ...] = ("log_loss", "roc_auc", "rmse", "mae", "r2", "pinball_loss")
_NOT_SHARES += ("poisson_deviance", "gamma_deviance", "tweedie_deviance")
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2430; background: white;
       max-width: 920px; margin: 2em auto; padding: 0 1em; overflow-wrap: break-word }
h2 { margin-top: 1.8em; border-bottom: 1px solid #d8dde4; break-after: avoid }
h1 + p { font-size: 18px }
section { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25em .7em; text-align: right; max-width: 26em }
th:first-child { text-align: left; padding-left: 0 }
.scores th { white-space: nowrap }
td.note { text-align: left; color: #566070; max-width: none }
.grid { font-size: 12px } .grid th, .grid td { padding: .2em .35em }
.figures { display: flex; flex-wrap: wrap; gap: 1.2em 20px }
figure { margin: 0; flex: 0 1 450px; break-inside: avoid }
figcaption { color: #566070; font-size: 14px }
img { max-width: 100% }
"""


def tag(name: str, /, *content: Element | str, **attributes: str) -> Element:
    """`content` is one text, or elements. An attribute's name may end in an underscore."""
    element = Element(name, {key.rstrip("_"): value for key, value in attributes.items()})
    for part in content:
        if isinstance(part, str):
            element.text = part
        else:
            element.append(part)
    return element


def side_by_side(*figures: Element) -> Element:
    return tag("div", *figures, class_="figures")


def table(
    headings: Iterable[str], rows: Iterable[Iterable[Element | str]], **style: str
) -> Element:
    lines = [tag("tr", *(tag("th", heading) for heading in headings))]
    for first, *cells in rows:
        others = (tag("td", cell) if isinstance(cell, str) else cell for cell in cells)
        lines.append(tag("tr", tag("th", first), *others))
    return tag("table", *lines, **style)


def score_table(result: metrics.Result, focus: str = "") -> Element:
    """Each score beside that of any constant guess, with its meaning in plain words."""
    rows: list[list[Element | str]] = []
    for metric in result["model"]:
        name, written = (
            metrics.name_of(metric),
            plain_number if metric in _NOT_SHARES else percentage,
        )
        meaning = tag("td", _MEANINGS.get(metric, _COVERAGE_MEANING).format(focus), class_="note")
        values = (written(own[metric]) for own in result.values())
        rows.append([name[0].upper() + name[1:], *values, meaning])
    headings = ["This model", "A constant guess"][: len(result)]
    return table(["", *headings, ""], rows, class_="scores")


def document(title: str, summary: str, sections: Iterable[Iterable[Element]]) -> str:
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", title),
        tag("style", _STYLE),
    )
    parts = (tag("section", *section) for section in sections)
    body = tag("body", tag("h1", title), tag("p", summary), *parts)
    return "<!DOCTYPE html>\n" + tostring(tag("html", head, body, lang="en"), "unicode", "html")
