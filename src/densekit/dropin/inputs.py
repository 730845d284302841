"""Checks on X, y and sample_weight. All but plainly good input goes to scikit-learn's checks."""

from typing import Any

import numpy as np
from sklearn.utils.validation import _check_sample_weight, column_or_1d, validate_data

from densekit.engine.samples import require_finite
from densekit.spec.arrays import Array
from densekit.validation import working_type

_FORMS: dict[str, Any] = {"accept_sparse": "csr", "dtype": (np.float64, np.float32)}


def read_rows(model: Any, X: Any) -> Any:
    """Return a float array or sparse matrix to predict on. The engine checks that it is finite."""
    rows = _plain_rows(model, X)
    if rows is None:
        return validate_data(model, X, reset=False, ensure_all_finite=False, **_FORMS)
    return rows


def read_examples(model: Any, X: Any, y: Any, *, reset: bool) -> tuple[Any, Array]:
    """Return finite rows and a dense y, in which a single column has become 1-D."""
    rows = None if reset else _plain_rows(model, X)
    targets = np.asarray(y) if type(y) in (list, np.ndarray) else None
    if rows is not None and targets is not None and _is_plain(targets, len(rows)):
        require_finite(rows, "X", rows.dtype)
    else:
        rows, targets = validate_data(model, X, y, reset=reset, multi_output=True, **_FORMS)
        targets = targets.toarray() if hasattr(targets, "toarray") else targets
    return rows, column_or_1d(targets, warn=True) if targets.shape[1:] == (1,) else targets


def read_weights(weights: Any, X: Any, *, allow_all_zero: bool = False) -> Array | None:
    if weights is None:
        return None
    checked: Array = _check_sample_weight(weights, X, allow_all_zero_weights=allow_all_zero)
    return checked


def _plain_rows(model: Any, X: Any) -> Array | None:
    """Return X as floats if it is numbers in the fitted columns, about which none would warn."""
    names = getattr(model, "feature_names_in_", None)
    if names is None and type(X) in (np.ndarray, list):
        rows = np.asarray(X)
    elif (
        names is not None
        and hasattr(X, "to_numpy")
        and list(getattr(X, "columns", ())) == list(names)
    ):
        rows = X.to_numpy()
    else:
        return None
    columns = (getattr(model, "n_features_in_", None),)
    if rows.shape[1:] != columns or not len(rows) or rows.dtype.kind not in "biuf":
        return None
    return rows.astype(working_type(rows.dtype), copy=False)


def _is_plain(y: Array, n_rows: int) -> bool:
    if y.ndim not in (1, 2) or len(y) != n_rows or not y.size:
        return False
    return y.dtype.kind in "biuU" or (y.dtype.kind == "f" and bool(np.isfinite(y).all()))
