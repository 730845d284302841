"""Class labels: finding them, and turning them into targets and weights."""

from typing import Any

import numpy as np
from sklearn.utils.multiclass import type_of_target, unique_labels

from densekit.errors import InputError
from densekit.spec.arrays import Array
from densekit.spec.limits import MAX_CLASSES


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


def encode(y: Array, classes: Array, multilabel: bool) -> Array:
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


def class_weights(class_weight: Any, classes: Array, codes: Array, weights: Array | None) -> Array:
    """Return one weight per class."""
    if codes.ndim > 1:
        raise InputError(
            "class_weight needs one label per row. Use sample_weight for multilabel y."
        )
    if class_weight == "balanced":
        totals = np.bincount(codes, weights, len(classes))
        share = totals.sum() / np.count_nonzero(totals)
        balanced: Array = np.divide(share, totals, out=np.zeros(len(classes)), where=totals != 0)
        return balanced
    labels = classes.tolist()
    # A fold may lack a class, but a spare key beside a class with no key is a misspelling.
    if (spare := class_weight.keys() - labels) and labels - class_weight.keys():
        raise InputError(f"class_weight names {spare}, but the classes are {labels}.")
    given = np.array([class_weight.get(label, 1) for label in labels], float)
    if not (np.isfinite(given).all() and given.min() >= 0 and given.any()):
        raise InputError(f"class_weight={class_weight} needs weights of 0 or more, not all zero.")
    return given
