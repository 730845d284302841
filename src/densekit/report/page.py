"""The report's HTML. It is built as a tree, so that names and labels can only ever be text."""

import base64
from collections.abc import Iterable, Iterator
from xml.etree.ElementTree import Element, tostring

import numpy as np

from densekit.report import charts
from densekit.report.evidence import Evidence
from densekit.spec.record import Classes, Quantities

_MOST_LABELS, _MOST_COLUMNS, _MOST_TARGETS = 30, 40, 10
_METRICS = {"log_loss": "Log loss", "rmse": "Root mean squared error"}
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2430; background: white;
       max-width: 900px; margin: 2em auto; padding: 0 1em; overflow-wrap: break-word }
h2 { margin-top: 1.8em; border-bottom: 1px solid #d8dde4 }
img { max-width: 100% }
section { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .2em .6em; text-align: right; max-width: 22em }
th:first-child { text-align: left; padding-left: 0 }
td div { height: .8em; background: #2563a8 }
.grid { font-size: 12px } .grid th, .grid td { padding: .2em .35em }
"""


def _tag(name: str, *content: Element | str, **attributes: str) -> Element:
    """`content` is one text, or elements. An attribute's name may end in an underscore."""
    element = Element(name, {key.rstrip("_"): value for key, value in attributes.items()})
    for part in content:
        if isinstance(part, str):
            element.text = part
        else:
            element.append(part)
    return element


def _picture(svg: bytes, description: str) -> Element:
    source = "data:image/svg+xml;base64," + base64.b64encode(svg).decode()
    return _tag("img", src=source, alt=description)


def _table(
    headings: Iterable[str], rows: Iterable[Iterable[Element | str]], **style: str
) -> Element:
    lines = [_tag("tr", *(_tag("th", heading) for heading in headings))]
    for first, *cells in rows:
        others = (_tag("td", cell) if isinstance(cell, str) else cell for cell in cells)
        lines.append(_tag("tr", _tag("th", first), *others))
    return _tag("table", *lines, **style)


def _number(value: float) -> str:
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e12 else f"{value:.4g}"


def page(evidence: Evidence) -> str:
    target = evidence.record.target
    if isinstance(target, Classes):
        name, sections = target.name, [_confusion(evidence, target), _reliability(evidence, target)]
    else:
        assert isinstance(target, Quantities)
        name, sections = ", ".join(target.names), [_errors(evidence, target)]
    title = f"Predicting {name}" if name else "Model report"
    sections = [_score(evidence), _importance(evidence), *sections, _learning(evidence)]
    head = _tag(
        "head",
        _tag("meta", charset="utf-8"),
        _tag("meta", content="width=device-width, initial-scale=1"),
        _tag("title", title),
        _tag("style", _STYLE),
    )
    head[1].set("name", "viewport")
    body = _tag("body", _tag("h1", title), *(_tag("section", *parts) for parts in sections))
    return "<!DOCTYPE html>\n" + tostring(_tag("html", head, body, lang="en"), "unicode", "html")


def _score(evidence: Evidence) -> Iterator[Element]:
    validation, n_rows = evidence.record.tabular.validation, len(evidence.truth)
    rows = [[_METRICS[validation.metric], _number(evidence.score), _number(evidence.constant)]]
    if evidence.truth.ndim == 1:
        weights = evidence.weights / evidence.weights.sum()
        right = weights @ (evidence.predicted.argmax(axis=1) == evidence.truth)
        rows.append(
            ["Accuracy", f"{right:.1%}", f"{np.bincount(evidence.truth, weights).max():.1%}"]
        )
    yield _tag("h2", "Score")
    yield _table(["", "This model", "A constant guess"], rows)
    yield _tag(
        "p",
        f"Measured {validation.method}. Every figure down to the learning curves comes from "
        f"{n_rows:,} rows, each predicted by networks that were not trained on it."
        if evidence.held_out
        else f"Measured on the {n_rows:,} rows given for this report. If the model was trained on "
        "them, these figures flatter it. Its own score, measured "
        f"{validation.method}, was {_number(validation.score)}.",
    )
    for notice in evidence.record.tabular.notices:
        yield _tag("p", _tag("strong", notice))


def _importance(evidence: Evidence) -> Iterator[Element]:
    ranked = sorted(evidence.importance.items(), key=lambda item: -item[1])
    longest = max(ranked[0][1], 0) or 1
    rows = [
        (
            name,
            _number(rise),
            _tag("td", _tag("div", style=f"width: {20 * max(rise, 0) / longest:.2f}em")),
        )
        for name, rise in ranked[:_MOST_COLUMNS]
    ]
    shown = (
        f" These are the first {len(rows)} of {len(ranked):,}." if len(rows) < len(ranked) else ""
    )
    yield _tag("h2", "Column importance")
    yield _tag(
        "p",
        "How much worse the score gets when one column is shuffled. Columns that say the same "
        f"thing share the credit.{shown}",
    )
    yield _table(["Column", "Rise", ""], rows)


def _confusion(evidence: Evidence, target: Classes) -> Iterator[Element]:
    sizes = np.bincount(evidence.truth, minlength=len(target.labels))
    kept = np.sort(np.argsort(-sizes, kind="stable")[:_MOST_LABELS])
    names = np.array(target.texts, object)[kept].tolist()
    names += ["(others)"] * (len(kept) < len(sizes))
    places = np.full(len(sizes), len(kept))
    places[kept] = np.arange(len(kept))
    counts = np.zeros((len(names), len(names)), np.int64)
    np.add.at(counts, (places[evidence.truth], places[evidence.predicted.argmax(axis=1)]), 1)

    def cell(count: int, total: int) -> Element:
        shade = f"background: rgba(37, 99, 168, {0.5 * (count / max(total, 1)) ** 0.5:.2f})"
        return _tag("td", f"{count:,}", style=shade)

    rows: list[list[Element | str]] = [
        [name, *(cell(n, row.sum()) for n in row)] for name, row in zip(names, counts, strict=True)
    ]
    yield _tag("h2", "Confusion matrix")
    yield _tag("p", "Rows are the actual labels, and columns the predicted ones.")
    yield _table(["", *names], rows, class_="grid" if len(names) > 10 else "")


def _reliability(evidence: Evidence, target: Classes) -> Iterator[Element]:
    binary = len(target.labels) == 2
    label = np.ones_like(evidence.truth) if binary else evidence.predicted.argmax(axis=1)
    chances = evidence.predicted[np.arange(len(label)), label]
    subject = f'"{target.labels[1]}"' if binary else "the predicted label"
    axes = "Predicted probability", "Share of rows where it was so"
    yield _tag("h2", "Calibration")
    yield _tag("p", f"The probability given to {subject}, against how often that was right.")
    svg = charts.calibration(chances, evidence.truth == label, evidence.weights, axes)
    yield _picture(svg, "Calibration curve")


def _errors(evidence: Evidence, target: Quantities) -> Iterator[Element]:
    count = evidence.truth.shape[1]
    yield _tag("h2", "Residuals and calibration")
    if count > _MOST_TARGETS:
        yield _tag("p", f"These are the first {_MOST_TARGETS} of {count:,} targets.")
    for number in range(min(count, _MOST_TARGETS)):
        predicted, truth = evidence.predicted[:, number], evidence.truth[:, number]
        if count > 1:
            yield _tag("h3", target.names[number] if target.names else f"Target {number}")
        yield _picture(charts.residuals(predicted, truth), "Residuals")
        axes = "Mean predicted", "Mean actual"
        yield _picture(charts.calibration(predicted, truth, evidence.weights, axes), "Calibration")


def _learning(evidence: Evidence) -> Iterator[Element]:
    designs = evidence.record.tabular.members
    yield _tag("h2", "Learning curves")
    if not designs:
        yield _tag("p", "Training stopped before any network had begun.")
        return
    yield _tag(
        "p",
        "The model blends these kinds of network. Each is shown under the loss that it was "
        "trained on, and each network keeps its best round.",
    )
    yield _picture(charts.learning_curves(designs), "Learning curves")
    rows = [[d.name, f"{d.share:.0%}", str(d.networks), _number(d.score)] for d in designs]
    yield _table(["Kind", "Share", "Networks", "Held-out score alone"], rows)
