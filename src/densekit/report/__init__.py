"""One self-contained HTML page about a fitted tabular model."""

from typing import Any

from densekit.errors import InputError
from densekit.formats.atomic import PathLike, replacing
from densekit.prediction import Predictor
from densekit.report.evidence import gather
from densekit.report.page import page
from densekit.tabular.result import FitResult


def write_report(estimator: Any, X: Any, y: Any, path: PathLike) -> None:
    """Describe the model on these rows.

    If they are the rows that this very object was validated on, each is predicted only by networks
    that were not trained on it. Any other rows are predicted as `predict` would.
    """
    from densekit.tabular.estimators import TabularClassifier, TabularRegressor

    if not isinstance(estimator, TabularClassifier | TabularRegressor):
        raise InputError("A report needs a fitted TabularClassifier or TabularRegressor.")
    _write(page(gather(estimator._ready(), estimator._held_out, X, y)), path)


def write_fit_report(result: FitResult, X: Any, y: Any, path: PathLike, n_jobs: int | None) -> None:
    """Like `write_report`, for a fit that no estimator holds."""
    _write(page(gather(Predictor(result.record, n_jobs), result.held_out, X, y)), path)


def _write(text: str, path: PathLike) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8")
