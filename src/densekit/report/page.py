"""The report's outline, and the sections that every kind of model has."""

from collections.abc import Iterator
from functools import partial
from xml.etree.ElementTree import Element

import numpy as np
from matplotlib.axes import Axes

from densekit import metrics
from densekit.messages import counted
from densekit.plots import effect, importances
from densekit.plots.numbers import percentage, plain_number
from densekit.prediction.explanation import Explanation
from densekit.prediction.inputs import output_names
from densekit.report import charts
from densekit.report.classes import ClassSections
from densekit.report.evidence import Basis, Evidence
from densekit.report.markup import document, figure, picture, side_by_side, tag
from densekit.report.quantities import QuantitySections
from densekit.spec.record import Classes

_MOST_COLUMNS, _MOST_EFFECTS = 15, 6
_LEAST_DRAWN_SHARE = 0.01


def page(evidence: Evidence) -> str:
    record, target = evidence.record, evidence.record.target
    assert target is not None
    own = (
        ClassSections(evidence, target)
        if isinstance(target, Classes)
        else QuantitySections(evidence, target)
    )
    names = output_names(record)
    sections = [
        [tag("h2", "How good it is"), *own.scores(), tag("p", _basis(evidence))],
        *own.details(),
        _importance(evidence.explanation),
        _effects(evidence.explanation, own.output),
    ]
    if notices := record.tabular.notices:
        sections.append(
            [tag("h2", "Notes from training"), tag("ul", *(tag("li", n) for n in notices))]
        )
    title = f"Predicting {', '.join(names[:5])}" if names else "Model report"
    return document(title + " and more" * (len(names) > 5), own.summary(), sections)


def _basis(evidence: Evidence) -> str:
    """Say which rows the scores come from, and how far they can be trusted."""
    validation, rows = evidence.record.tabular.validation, counted(len(evidence.truth), "row")
    if evidence.basis is Basis.GIVEN:
        return (
            f"Measured on the {rows} given for this report. If the model was trained on them, "
            f"these figures flatter it. In training, its {metrics.NAMES[validation.metric]} "
            f"measured {validation.method} was {plain_number(validation.score)}."
        )
    if evidence.basis is Basis.SET_ASIDE:
        return (
            f"Measured on {rows} that were set aside. The model was not trained on their targets, "
            "though they did decide when training stopped and which networks were kept."
        )
    weighted = " Scores weigh the rows as training did." * bool(np.ptp(evidence.weights))
    return (
        f"Measured {validation.method}. Each of these {rows} was predicted by models that were not "
        "trained on it. The final model was made from those models, and has no separate test."
        + weighted
    )


def _importance(found: Explanation) -> Iterator[Element]:
    every = found.importances
    ranked = every.ranked(_MOST_COLUMNS)
    yield tag("h2", "What matters most")
    if not ranked.shares.any():
        yield tag("p", "No column matters: the model predicts the same for every row.")
        return
    words = (
        "Each column's share in moving the final model's predictions, by Shapley values on "
        f"{counted(len(found.values), 'row')}. The black lines are 95% error bars for the choice "
        "of rows. Columns that say the same thing share the credit."
    )
    if n_left := len(every.names) - len(ranked.names):
        rest = percentage(max(1 - ranked.shares.sum(), 0))
        words += f" The remaining {rest} belongs to {counted(n_left, 'other column')}."
    yield tag("p", words)
    svg = charts.svg(lambda ax: importances(ranked, ax=ax), (8, 0.8 + 0.28 * len(ranked.names)))
    pairs = zip(ranked.names, map(percentage, ranked.shares), strict=True)
    yield picture(svg, "Importance: " + "; ".join(map(" ".join, pairs)))


def _effects(found: Explanation, output: int) -> Iterator[Element]:
    shares = found.importances.shares
    order = np.argsort(-shares, kind="stable")[: np.count_nonzero(shares >= _LEAST_DRAWN_SHARE)]
    places = [int(place) for place in order if found.is_drawable(place)][:_MOST_EFFECTS]
    if not places:
        return
    yield tag("h2", "How the main columns act")
    yield tag(
        "p",
        f"Each blue dot is a row: how far its value in that column moves the "
        f"{found.output_titles[output]} up or down. Orange marks the mean. This is what the model "
        "has learnt, and need not be cause and effect.",
    )

    def draw(ax: Axes, place: int) -> None:
        effect(found, place, output=output, ax=ax)

    yield side_by_side(
        figure(charts.svg(partial(draw, place=place)), f"Effect of {found.feature_names[place]}")
        for place in places
    )
