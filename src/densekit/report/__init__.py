"""One self-contained HTML page about a fitted tabular model."""

from typing import Any

from densekit.errors import InputError
from densekit.formats.atomic import PathLike, replacing
from densekit.prediction import Predictor
from densekit.report.evidence import Basis, gather
from densekit.report.page import page
from densekit.tabular.finish.record import FitResult


def write_report(estimator: Any, X: Any, y: Any, path: PathLike) -> None:
    """Describe the model on these rows. `y` holds their targets, or names columns of X.

    If they are the rows that this very object was validated on, the scores come from its held-out
    predictions. Any other rows are predicted as `predict` would.
    """
    from densekit.tabular.estimators import TabularClassifier, TabularRegressor

    if not isinstance(estimator, TabularClassifier | TabularRegressor):
        raise InputError("A report needs a fitted TabularClassifier or TabularRegressor.")
    _write(page(gather(estimator._ready(), estimator._held_out, X, y, Basis.GIVEN)), path)


def write_fit_report(result: FitResult, X: Any, y: Any, path: PathLike, n_jobs: int | None) -> None:
    """Like `write_report`, for a fit that no estimator holds, and its `report_rows`."""
    basis = Basis.GIVEN if result.held_out else Basis.SET_ASIDE
    _write(page(gather(Predictor(result.record, n_jobs), result.held_out, X, y, basis)), path)


def _write(text: str, path: PathLike) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8")
