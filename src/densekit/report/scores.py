"""What a report says of a classifier or a regressor: its scores, its curves and its mistakes."""

from collections.abc import Callable
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from densekit.messages import quoted
from densekit.metrics import ClassTally, Result
from densekit.plots.canvas import percentage, plain_number, short_name
from densekit.prediction.evaluation import number_tallies
from densekit.prediction.predictor import decide
from densekit.report import charts
from densekit.report.evidence import Evidence
from densekit.report.markup import score_table, side_by_side, table, tag
from densekit.report.tenths import Tenths
from densekit.spec.arrays import Array
from densekit.spec.record import Classes, Quantities

_MOST_LABELS, _MOST_TARGETS = 30, 10
_USEFUL_RECALL, _TELLING_R2 = 0.25, 0.5  # Below these, the headline says only how well it ranks.


class Assessment(NamedTuple):
    """The parts of a page that depend on the kind of target."""

    summary: str
    opening: list[Element]  # The section that comes before the scores, if any does.
    scores: list[Element]
    sections: list[list[Element]]
    output: int  # Whose effects are drawn.


def assess_classes(evidence: Evidence, target: Classes) -> Assessment:
    truth, chances, weights = evidence.truth, evidence.predicted, evidence.weights
    focus, is_binary = evidence.focus, len(target.labels) == 2
    decided, tally = decide(target, chances), ClassTally(len(target.labels), focus)
    tally.add(truth, chances, decided, weights)
    result, name = evidence.with_own_constant(tally.result()), quoted(target.texts[focus])
    flagged = float(np.average(decided == focus, weights=weights)) if is_binary else None
    scores, sections, opening = [score_table(result, name)], [], []
    if is_binary:
        words = (
            f"A row is flagged as {name} when its probability is above the threshold of "
            f"{plain_number(100 * target.threshold)}%."
        )
        scores.append(tag("p", words))
    tenths = Tenths.of(chances[:, focus], truth == focus, weights)
    if curves := tally.curves():
        heading = tag("h2", f"Finding the rows where {target.name or 'the class'} is {name}")
        drawn = [f(curves, flagged) for f in (charts.roc, charts.precision_recall, charts.lift)]
        drawn.append(charts.calibration(tenths))
        sections.append([heading, side_by_side(*drawn)])
        opening = _by_tenth(tenths, percentage, evidence) if is_binary else []
    sections.append(_confusion(target.texts, truth, decided, tally))
    summary = _class_summary(result, target, name, flagged, tenths)
    return Assessment(summary, opening, scores, sections, 0 if is_binary else focus)


def _class_summary(
    result: Result, target: Classes, name: str, flagged: float | None, tenths: Tenths
) -> str:
    """`flagged` is the share of the rows that are predicted to be `name`, of two classes."""
    model, constant = result["model"], result["constant"]
    if flagged is None or "recall" not in model:
        return (
            f"The model names the right class for {percentage(model['accuracy'])} of the rows. "
            f"Always naming the commonest would give {percentage(constant['accuracy'])}."
        )
    share = percentage(constant["average_precision"])
    start = f"{target.name or 'The class'} is {name} in {share} of the rows."
    start += f" {tenths.in_words(percentage)}"
    if model["recall"] < _USEFUL_RECALL:  # Such a model is used for its probabilities.
        return start
    return (
        f"{start} At its threshold it finds {percentage(model['recall'])} of them, and "
        f"{percentage(model['precision'])} of the rows that it flags really are {name}."
    )


def _by_tenth(tenths: Tenths, written: Callable[[float], str], evidence: Evidence) -> list[Element]:
    """Return the section that compares the actual and the expected, from the lowest tenth up."""
    rows = [
        [f"{number}", f"{count:,}", written(x), written(y), f"{y / x:.2f}" if x > 0 <= y else ""]
        for number, (count, x, y) in enumerate(zip(*tenths, strict=True), 1)
    ]
    words = (
        "The rows are ranked by the model, lowest first, and cut into parts of equal weight. Where "
        "the actual mean rises steeply, the model ranks well. Where it is near the expected mean, "
        "the model's numbers can be taken as they are."
    )
    words += " Class weights move the expected share on purpose." * evidence.is_reweighted
    headings = "Part", "Rows", "Expected", "Actual", "Actual ÷ expected"
    return [tag("h2", "Actual against expected"), tag("p", words), table(headings, rows)]


def _confusion(texts: list[str], truth: Array, decided: Array, tally: ClassTally) -> list[Element]:
    sizes, (precisions, recalls) = np.bincount(truth, minlength=len(texts)), tally.by_class()
    kept = np.sort(np.argsort(-sizes, kind="stable")[:_MOST_LABELS])
    names = [short_name(texts[label], 60) for label in kept]
    others = ["(others)"] * (len(kept) < len(sizes))
    places = np.full(len(sizes), len(kept))
    places[kept] = np.arange(len(kept))
    counts = np.zeros((len(names + others),) * 2, np.int64)
    np.add.at(counts, (places[truth], places[decided]), 1)

    def cell(count: int, total: int) -> Element:
        shade = f"background: rgba(31, 111, 180, {0.5 * (count / max(total, 1)) ** 0.5:.2f})"
        return tag("td", f"{count:,}", style=shade)

    found = [percentage(recalls[own]) if sizes[own] else "" for own in kept] + [""]
    rows: list[list[Element | str]] = [
        [name, *(cell(n, row.sum()) for n in row), share]
        for name, row, share in zip(names + others, counts, found, strict=False)
    ]
    pairs = zip(precisions[kept], counts.sum(axis=0), strict=False)
    rows.append(["Precision", *(percentage(share) if n else "" for share, n in pairs)])
    words = "Rows are the actual classes, and columns the predicted ones."
    matrix = table(["", *names, *others, "Recall"], rows, class_="grid" * (len(names) > 10))
    return [tag("h2", "Confusion matrix"), tag("p", words), matrix]


def assess_quantities(evidence: Evidence, target: Quantities) -> Assessment:
    (n_rows, count), levels = evidence.truth.shape, target.quantiles
    # Effects are drawn for the first target, or for the quantile nearest the median.
    output = int(np.abs(np.subtract(levels, 0.5)).argmin()) if levels else 0
    scores, errors, summaries = [], [tag("h2", "Predictions and errors")], []
    opening = []
    if count > _MOST_TARGETS:
        scores.append(tag("p", f"These are the first {_MOST_TARGETS} of {count:,} targets."))
    for number, tally in enumerate(number_tallies(evidence.record)[:_MOST_TARGETS]):
        name = target.names[number] if target.names else f"Target {number + 1}"
        if not (known := ~np.isnan(evidence.truth[:, number])).any():
            continue
        truth, weights = evidence.truth[known, number], evidence.weights[known]
        predicted = evidence.predicted.reshape(n_rows, count, -1)[known, number]  # (rows, levels)
        tally.add(truth, predicted, weights)
        result, heading = (
            evidence.with_own_constant(tally.result()),
            [tag("h3", name)] * (count > 1),
        )
        shown = result
        if evidence.record.tabular.validation.naive is not None:  # A constant would flatter it.
            shown = {"model": {key: x for key, x in result["model"].items() if key != "r2"}}
        scores += [*heading, score_table(shown)]
        own = predicted[:, output]
        tenths = None if levels else Tenths.of(own, truth, weights)
        cloud = charts.predictions(own, truth, tenths, levels[output] if levels else None)
        spread = charts.quantile_band(predicted, truth) if levels[1:] else charts.errors(own, truth)
        errors += [*heading, side_by_side(cloud, spread)]
        start = f"For {name}, the" if count > 1 else "The"
        summary = f"{start} {_quantity_summary(result, levels, predicted, truth, weights)}"
        if tenths and count == 1:
            opening = _by_tenth(tenths, plain_number, evidence)
            # Chance decides each row of a rate, so its errors say little of the model.
            if result["model"].get("r2", 1) < _TELLING_R2:
                mean = plain_number(float(np.average(truth, weights=weights)))
                summary = f"The mean of {name} is {mean}. {tenths.in_words(plain_number)}"
        summaries.append(summary)
    return Assessment(summaries[0], opening, scores, [errors], output)


def _quantity_summary(
    result: Result, levels: tuple[float, ...], predicted: Array, truth: Array, weights: Array
) -> str:
    if "mae" in result["model"]:
        ours, constant = (plain_number(result[own]["mae"]) for own in ("model", "constant"))
        return (
            f"predictions are off by {ours} on average. Always guessing the "
            f"{'median' if levels else 'mean'} would be off by {constant}."
        )
    low, high, is_inside = min(levels), max(levels), truth <= predicted.max(axis=1)
    aim = f"predictions should be at or above the actual value in {100 * high:g}% of the rows"
    if low < high:
        is_inside &= truth >= predicted.min(axis=1)
        aim = (
            f"range from the {100 * low:g}% to the {100 * high:g}% quantile should hold "
            f"the actual value in {100 * (high - low):g}% of the rows"
        )
    return f"{aim}. That is so in {percentage(float(np.average(is_inside, weights=weights)))}."
