"""What a report says of a classifier: its scores, its curves and its mistakes."""

from collections.abc import Iterator
from functools import partial
from xml.etree.ElementTree import Element

import numpy as np

from densekit.messages import quoted
from densekit.metrics import ClassTally, ThresholdCurves
from densekit.plots.numbers import percentage, plain_number, short_name
from densekit.prediction.predictor import decide
from densekit.report import charts
from densekit.report.evidence import Evidence
from densekit.report.markup import figure, score_table, side_by_side, table, tag
from densekit.spec.record import Classes

_MOST_LABELS = 30
_TOP_SHARE = 0.1  # Of the rows, whose lift is put in words.


class ClassSections:
    def __init__(self, evidence: Evidence, target: Classes) -> None:
        self._evidence, self._target = evidence, target
        self._decided = decide(target, evidence.predicted)
        self._tally = ClassTally(len(target.labels), evidence.focus)
        self._tally.add(evidence.truth, evidence.predicted, self._decided, evidence.weights)
        self._result, self._name = self._tally.result(), quoted(target.texts[evidence.focus])
        self._is_binary = len(target.labels) == 2
        self.output = 0 if self._is_binary else evidence.focus  # Whose effects are drawn.

    def summary(self) -> str:
        model, constant = self._result["model"], self._result["constant"]
        if not self._is_binary or "recall" not in model:
            return (
                f"The model names the right class for {percentage(model['accuracy'])} of the rows. "
                f"Always naming the commonest would give {percentage(constant['accuracy'])}."
            )
        share = percentage(constant["average_precision"])
        start = f"{self._target.name or 'The class'} is {self._name} in {share} of the rows."
        if not (self._decided == self._evidence.focus).any():
            return f"{start} At its threshold, the model flags none of them. A lower one would."
        return (
            f"{start} The model finds {percentage(model['recall'])} of them. Of the rows that it "
            f"flags, {percentage(model['precision'])} really are {self._name}."
        )

    def scores(self) -> Iterator[Element]:
        yield score_table(self._result, self._name)
        if self._is_binary:
            chosen = self._evidence.record.tabular.options.get("threshold")
            aim = {"f1": "F1 score", "balanced_accuracy": "balanced accuracy"}.get(str(chosen))
            yield tag(
                "p",
                f"A row is flagged as {self._name} when its probability is above the threshold of "
                f"{plain_number(100 * self._target.threshold)}%"
                + (f", which was chosen for the best {aim} on held-out rows." if aim else "."),
            )

    def details(self) -> Iterator[Iterator[Element]]:
        if curves := self._tally.curves():
            yield self._curves(curves)
        yield self._confusion()

    def _curves(self, curves: ThresholdCurves) -> Iterator[Element]:
        evidence, name = self._evidence, self._name
        flagged = np.average(self._decided == evidence.focus, weights=evidence.weights)
        selected = float(flagged) if self._is_binary else None
        found = float(np.interp(_TOP_SHARE, [0, *curves.selected], [0, *curves.recall]))
        calibration = partial(
            charts.calibration,
            chances=evidence.predicted[:, evidence.focus],
            happened=evidence.truth == evidence.focus,
            weights=evidence.weights,
        )
        pictures: list[tuple[charts.Drawing, str, str]] = [
            (
                partial(charts.roc, curves=curves, selected=selected),
                "ROC curve",
                "A lower threshold finds more cases, and flags more rows by mistake.",
            ),
            (
                partial(charts.precision_recall, curves=curves, selected=selected),
                "Precision-recall curve",
                "How many of the flags are right, for each share of the cases that is found.",
            ),
            (
                partial(charts.lift, curves=curves, selected=selected),
                "Lift curve",
                f"The likeliest {_TOP_SHARE:.0%} of the rows hold {found:.0%} of the cases, "
                f"{found / _TOP_SHARE:.1f} times as many as rows picked at random.",
            ),
            (calibration, "Calibration", "Near the dashed line, a probability means what it says."),
        ]
        yield tag("h2", f"Finding the rows where {self._target.name or 'the class'} is {name}")
        yield side_by_side(
            figure(charts.svg(draw), kind, f"{kind}. {words}") for draw, kind, words in pictures
        )

    def _confusion(self) -> Iterator[Element]:
        truth, (precisions, recalls) = self._evidence.truth, self._tally.by_class()
        sizes = np.bincount(truth, minlength=len(self._target.labels))
        kept, texts = np.sort(np.argsort(-sizes, kind="stable")[:_MOST_LABELS]), self._target.texts
        names = [short_name(texts[label], 60) for label in kept]
        others = ["(others)"] * (len(kept) < len(sizes))
        places = np.full(len(sizes), len(kept))
        places[kept] = np.arange(len(kept))
        counts = np.zeros((len(names + others),) * 2, np.int64)
        np.add.at(counts, (places[truth], places[self._decided]), 1)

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
        yield tag("h2", "Confusion matrix")
        yield tag("p", "Rows are the actual classes, and columns the predicted ones.")
        yield table(["", *names, *others, "Recall"], rows, class_="grid" * (len(names) > 10))
