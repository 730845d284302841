"""Checks on X, y and sample_weight. All but plainly good input goes to scikit-learn's checks."""

from typing import Any

import numpy as np
from sklearn.utils.multiclass import type_of_target, unique_labels
from sklearn.utils.validation import column_or_1d, validate_data

from densekit.engine.samples import require_finite
from densekit.errors import InputError
from densekit.spec.arrays import Array, is_sparse
from densekit.spec.limits import MAX_CLASSES
from densekit.validation import check_sample_weight, working_type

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
        targets = targets.toarray() if is_sparse(targets) else targets
    return rows, column_or_1d(targets, warn=True) if targets.shape[1:] == (1,) else targets


def read_weights(weights: Any, X: Any) -> Array | None:
    """Return checked sample weights. As in scikit-learn, they may be negative."""
    if weights is None:
        return None
    return check_sample_weight(weights, X.shape[0], allow_negative=True)


def classes_in(y: Any) -> Array:
    """Return the sorted labels, or the column numbers of a multilabel y."""
    if "multioutput" in type_of_target(y, input_name="y"):
        raise InputError(
            "Multioutput target data is not supported: y must be one column of labels, or columns "
            "of 0 and 1. Wrap the model in MultiOutputClassifier."
        )
    classes: Array = unique_labels(y)
    if len(classes) > MAX_CLASSES:
        raise InputError(
            f"y has {len(classes):,} classes and the limit is {MAX_CLASSES:,}. Merge the rare "
            "ones, or use MLPRegressor if y is a quantity."
        )
    return classes


def encode_labels(y: Array, classes: Array, multilabel: bool) -> Array:
    """Return each row's position in `classes`, or a multilabel y as it is."""
    if y.shape[1:] != ((len(classes),) if multilabel else ()):
        expected = f"{len(classes)} columns of 0 and 1" if multilabel else "one label per row"
        raise InputError(f"y has shape {y.shape}, but the model was fitted on {expected}.")
    if multilabel:
        if not ((y == 0) | (y == 1)).all():
            raise InputError("A multilabel y must hold only 0 and 1.")
        return y
    try:
        codes: Array = classes.searchsorted(y)
        if (classes.take(codes, mode="clip") == y).all():
            return codes
    except TypeError:  # Text and numbers cannot be compared.
        pass
    raise InputError(
        f"`y` has classes not in `self.classes_`, which are {classes}; y has {np.unique(y)}. "
        "Name every class in the first call to partial_fit, or fit afresh."
    )


def _plain_rows(model: Any, X: Any) -> Array | None:
    """Return X as floats if it is numbers in the fitted columns, about which none would warn."""
    names = getattr(model, "feature_names_in_", None)
    is_frame = hasattr(X, "to_numpy") and hasattr(X, "columns")
    if names is None and type(X) in (np.ndarray, list):
        rows = np.asarray(X)
    elif names is not None and is_frame and list(X.columns) == list(names):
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
