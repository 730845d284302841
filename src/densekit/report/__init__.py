"""One self-contained HTML page about a fitted tabular model."""

from typing import Any

from densekit.errors import InputError
from densekit.formats.atomic import PathLike, replacing
from densekit.report.evidence import gather
from densekit.report.page import page
from densekit.tabular.estimators import TabularClassifier, TabularRegressor


def write_report(estimator: Any, X: Any, y: Any, path: PathLike) -> None:
    """Describe the model on these rows.

    If they are the rows that this very object was validated on, each is predicted only by networks
    that were not trained on it. Any other rows are predicted as `predict` would.
    """
    if not isinstance(estimator, TabularClassifier | TabularRegressor):
        raise InputError("A report needs a fitted TabularClassifier or TabularRegressor.")
    text = page(gather(estimator._ready(), estimator._held_out, X, y))
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8")
