"""One self-contained HTML page about a fitted tabular model: its outline and common sections."""

import warnings
from collections.abc import Iterator
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np
from matplotlib import rc_context

from densekit import metrics
from densekit.errors import InputError
from densekit.formats.atomic import PathLike, replacing
from densekit.messages import counted
from densekit.plots import effect, importances
from densekit.plots.canvas import percentage, plain_number
from densekit.prediction import Predictor
from densekit.prediction.explanation import Explanation
from densekit.prediction.inputs import output_names
from densekit.report import charts
from densekit.report.evidence import Basis, Evidence, gather
from densekit.report.forecasts import with_forecast
from densekit.report.markup import document, side_by_side, tag
from densekit.report.scores import assess_classes, assess_quantities
from densekit.spec.record import Classes
from densekit.tabular.finish.record import FitResult

_MOST_COLUMNS, _MOST_EFFECTS = 15, 6
_LEAST_DRAWN_SHARE = 0.01
# The browser draws the text, so it needs no font of matplotlib's, and can be in any script.
_SETTINGS: Any = {"svg.fonttype": "none", "svg.hashsalt": "densekit", "text.usetex": False}


def write_report(estimator: Any, X: Any, y: Any, path: PathLike, sample_weight: Any = None) -> None:
    """Describe the model on these rows. `y` holds their targets, or names columns of X.

    If they are the rows that this very object was validated on, the scores come from its held-out
    predictions. Any other rows are predicted as `predict` would. `sample_weight` holds a weight
    for each row or names a column. By default, rows are weighed as in training.
    """
    from densekit.tabular.estimators import TabularClassifier, TabularRegressor

    if not isinstance(estimator, TabularClassifier | TabularRegressor):
        raise InputError("A report needs a fitted TabularClassifier or TabularRegressor.")
    _write(gather(estimator._ready(), estimator._held_out, X, y, sample_weight, Basis.GIVEN), path)


def write_fit_report(result: FitResult, X: Any, y: Any, path: PathLike, n_jobs: int | None) -> None:
    """Like `write_report`, for a fit that no estimator holds, and its `report_rows`."""
    basis = Basis.GIVEN if result.held_out else Basis.SET_ASIDE
    _write(gather(Predictor(result.record, n_jobs), result.held_out, X, y, None, basis), path)


def _write(evidence: Evidence, path: PathLike) -> None:
    with rc_context(_SETTINGS), warnings.catch_warnings(), replacing(path) as temporary:
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        temporary.write_text(_page(evidence), encoding="utf-8")


def _page(evidence: Evidence) -> str:
    record, target = evidence.record, evidence.record.target
    assert target is not None
    if isinstance(target, Classes):
        own = assess_classes(evidence, target)
    else:
        own = with_forecast(assess_quantities(evidence, target), evidence)
    names = output_names(record)
    sections = [
        own.opening,
        [
            tag("h2", "How good it is"),
            *own.scores,
            tag("p", f"{_basis(evidence)} {evidence.weighing}"),
        ],
        *own.sections,
        _importance(evidence.explanation),
        _effects(evidence.explanation, own.output),
    ]
    if notes := [tag("li", notice) for notice in record.tabular.notices]:
        sections.append([tag("h2", "Notes from training"), tag("ul", *notes)])
    title = f"Predicting {', '.join(names[:5])}" if names else "Model report"
    return document(title + " and more" * (len(names) > 5), own.summary, sections)


def _basis(evidence: Evidence) -> str:
    """Say which rows the scores come from, and how far they can be trusted."""
    validation, rows = evidence.record.tabular.validation, counted(len(evidence.truth), "row")
    trained = (
        f"In training, its {metrics.name_of(validation.metric)} measured {validation.method} was "
        f"{plain_number(validation.score)}, against {plain_number(validation.constant)} for a "
        "constant guess"
    )
    if evidence.basis is Basis.GIVEN:
        return (
            f"Measured on the {rows} given for this report. If the model was trained on them, "
            f"these figures flatter it. {trained}."
        )
    other = f" {trained}, with the classes weighted." * evidence.is_reweighted
    if evidence.basis is Basis.SET_ASIDE:
        return (
            f"Measured on {rows} that were set aside. The model was not trained on their targets, "
            f"though they did decide when training stopped and which networks were kept.{other}"
        )
    return (
        f"Measured {validation.method}. Each of these {rows} was predicted by models that were not "
        f"trained on it. The final model was made from those models, and has no other test.{other}"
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
    ax = charts.new_axes((8, 0.8 + 0.28 * len(ranked.names)))
    importances(ranked, ax=ax)
    pairs = zip(ranked.names, map(percentage, ranked.shares), strict=True)
    yield charts.picture(ax, "Importance: " + "; ".join(map(" ".join, pairs)))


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
    figures = []
    for place in places:
        effect(found, place, output=output, ax=(ax := charts.new_axes()))
        figures.append(charts.figure(ax, f"Effect of {found.feature_names[place]}"))
    yield side_by_side(*figures)
