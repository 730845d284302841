"""A pipeline of scikit-learn's scalers and a drop-in, as one record, and back.

The record's network includes the scalers, so whatever runs or exports a record needs no more.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler
from sklearn.utils.validation import check_is_fitted

from densekit.dropin._sklearn_compat import output_setting
from densekit.dropin.base import BaseMLP
from densekit.dropin.estimators import MLPClassifier, MLPRegressor
from densekit.errors import InputError
from densekit.formulas import maximum, minimum
from densekit.formulas.activations import as_activation
from densekit.spec.architecture import Architecture, Network
from densekit.spec.details import DropInDetails, PipelineDetails, PipelineStep, Scaling
from densekit.spec.editing import LayerArrays, layers_of, network_of
from densekit.spec.record import Record

_SCALERS = {k.__name__: k for k in (StandardScaler, MinMaxScaler, MaxAbsScaler, RobustScaler)}
_MODELS: dict[str, type[BaseMLP]] = {"MLPClassifier": MLPClassifier, "MLPRegressor": MLPRegressor}
_PASSTHROUGH, _COLUMNS = "passthrough", "feature_names_in_"
# In spreads. In float32, a larger offset would cancel against the bias and take digits with it.
_MOST_FOLDED_OFFSET = 8


def pipeline_record(pipeline: Any) -> Record:
    *scalers, (name, model) = pipeline.steps
    if not isinstance(model, BaseMLP):
        raise InputError(
            f"The pipeline ends in a {type(model).__module__}.{type(model).__name__}. It must end "
            "in densekit's MLPClassifier or MLPRegressor; from_sklearn converts scikit-learn's."
        )
    steps = tuple(_described(*step) for step in scalers)
    record = model._to_record()
    [member] = record.members
    network = member.network
    active = [scaler for _, scaler in scalers if scaler not in (None, _PASSTHROUGH)]
    for scaler in reversed(active):
        network = _after(network, scaler)
    own = record.details
    assert isinstance(own, DropInDetails)
    details = PipelineDetails(
        own.parameters,
        _with_columns(own.attributes, getattr((*active, model)[0], _COLUMNS, None)),
        own.optimizer,
        scalers=steps,
        name=name,
        kind=record.kind,
        weights=dict(member.network.parameters),
        model_columns=own.attributes.get(_COLUMNS),
    )
    return Record("Pipeline", (replace(member, network=network),), record.target, details=details)


def pipeline_from(record: Record) -> Any:
    [member], details = record.members, record.details
    if not isinstance(details, PipelineDetails):
        raise ValueError("it lacks the details of a pipeline")
    layers = member.network.architecture.layers[-(len(details.weights) // 2) :]
    network = Network(Architecture(record.n_inputs, layers), details.weights)
    attributes = _with_columns(details.attributes, details.model_columns)
    own = replace(
        record,
        kind=details.kind,
        members=(replace(member, network=network),),
        details=DropInDetails(details.parameters, attributes, details.optimizer),
    )
    steps = [(step.name, _rebuilt(step)) for step in details.scalers]
    pipeline = Pipeline([*steps, (details.name, _MODELS[details.kind]._from_record(own))])
    pipeline_record(pipeline)  # Raises unless the scalers fit the network.
    return pipeline


def input_scaling(record: Record) -> Scaling | None:
    """Return what a pipeline's scalers do together, if that brings the columns to about 1."""
    assert isinstance(record.details, PipelineDetails)
    steps = [step for step in record.details.scalers if step.kind != _PASSTHROUGH]
    centre, scale = np.zeros(record.n_inputs), np.ones(record.n_inputs)
    for step in steps:
        own_centre, own_scale = _affine(_rebuilt(step))
        centre, scale = centre + scale * own_centre, scale * own_scale
    switches = (on for step in steps for key, on in step.parameters.items() if "with_" in key)
    return Scaling(centre, scale) if steps and all(switches) else None


def _with_columns(attributes: Mapping[str, Any], columns: Any) -> dict[str, Any]:
    others = {name: value for name, value in attributes.items() if name != _COLUMNS}
    return others if columns is None else others | {_COLUMNS: columns}


def _described(name: str, scaler: Any) -> PipelineStep:
    if scaler in (None, _PASSTHROUGH):
        return PipelineStep(name, _PASSTHROUGH, {}, {})
    kind = type(scaler).__name__
    if type(scaler) is not _SCALERS.get(kind):  # A subclass may compute anything.
        raise InputError(
            f"The pipeline's step {name!r} is a {kind}, which cannot be saved or exported. Before "
            f"the model use only {', '.join(_SCALERS)}; or give the raw table to "
            "TabularClassifier or TabularRegressor."
        )
    check_is_fitted(scaler)
    fitted = {key: value for key, value in vars(scaler).items() if _is_fitted_attribute(key)}
    # A transformer that was set to give frames passes their names on, and the model expects them.
    wrapped = output_setting(scaler)
    return PipelineStep(name, kind, scaler.get_params(), fitted, wrapped)


def _rebuilt(step: PipelineStep) -> Any:
    if step.kind == _PASSTHROUGH:
        return _PASSTHROUGH
    scaler = _SCALERS[step.kind](**step.parameters).set_output(transform=step.output)
    for key, value in step.attributes.items():
        if _is_fitted_attribute(key):
            setattr(scaler, key, value.copy() if isinstance(value, np.ndarray) else value)
    return scaler


def _is_fitted_attribute(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")


def _after(network: Network, scaler: Any) -> Network:
    """Return the network that applies the scaler first."""
    n_inputs, layers = network.architecture.n_inputs, layers_of(network)
    if scaler.n_features_in_ != n_inputs:
        raise InputError(
            f"The {type(scaler).__name__} has {scaler.n_features_in_} columns and the model "
            f"{n_inputs}. Fit the pipeline as a whole."
        )
    if getattr(scaler, "clip", False):
        low, high = getattr(scaler, "feature_range", (-1, 1))
        clip = as_activation(lambda z: minimum(maximum(z, low), high))
        layers.insert(0, LayerArrays(np.eye(n_inputs), np.zeros(n_inputs), clip))
    centre, scale = (np.broadcast_to(each, n_inputs).astype(float) for each in _affine(scaler))
    front = []
    if network.dtype != np.float64 and (abs(centre) > _MOST_FOLDED_OFFSET * scale).any():
        # Rounded to the network's type, the offset is subtracted exactly, and the rest is folded.
        offset = centre.astype(network.dtype)
        front, centre = [LayerArrays(np.eye(n_inputs), -offset)], centre - offset
    return network_of([*front, layers[0].after_scaling(centre, scale), *layers[1:]], network.dtype)


def _affine(scaler: Any) -> tuple[Any, Any]:
    """Return the centre and scale of (x − centre) / scale."""
    if isinstance(scaler, StandardScaler):
        return scaler.mean_ if scaler.with_mean else 0, scaler.scale_ if scaler.with_std else 1
    if isinstance(scaler, RobustScaler):
        centre = scaler.center_ if scaler.with_centering else 0
        return centre, scaler.scale_ if scaler.with_scaling else 1
    if isinstance(scaler, MinMaxScaler):
        scale = scaler.scale_.astype(float)
        return -scaler.min_ / scale, 1 / scale
    return 0, scaler.scale_
