"""The private names of scikit-learn that the drop-ins use, so that a change there is one here.

They give the drop-ins scikit-learn's own rules and errors for each parameter.
"""

from typing import Any

from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import LabelBinarizer
from sklearn.utils import _param_validation

Interval, StrOptions = _param_validation.Interval, _param_validation.StrOptions
MLP_CONSTRAINTS: dict[str, list[Any]] = MLPClassifier._parameter_constraints


def validate_parameters(estimator: Any) -> None:
    """Check an estimator against its `_parameter_constraints`."""
    estimator._validate_params()


def optimizer_of(model: Any) -> Any:
    """Return the optimiser of a fitted scikit-learn MLP, or None if it has none."""
    return getattr(model, "_optimizer", None)


def teach_labels(classifier: Any, example: Any) -> None:
    """Give a scikit-learn MLPClassifier the encoder that a fit on such a y would have left."""
    classifier._label_binarizer = LabelBinarizer().fit(example)


def output_setting(transformer: Any) -> str | None:
    """Return what the transformer's `set_output` was given."""
    setting: str | None = getattr(transformer, "_sklearn_output_config", {}).get("transform")
    return setting
