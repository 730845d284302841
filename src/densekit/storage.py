"""Saving, loading and exporting any model, through its fitted record."""

import sys
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from densekit.errors import InputError
from densekit.formats.atomic import PathLike
from densekit.formats.model_file import read_record, refusing, write_record
from densekit.spec.record import Record

if TYPE_CHECKING:
    from densekit.formats.export.common import Conversion

# The only classes that a file can name. Each is imported when a file does.
KINDS = (
    "Dense",
    "MLP",
    "MLPClassifier",
    "MLPRegressor",
    "SurrogateRegressor",
    "TabularClassifier",
    "TabularRegressor",
)


def save(model: object, path: PathLike) -> None:
    """Write a fitted model to one safetensors file. An old file is replaced whole or not at all."""
    write_record(_record_of(model), path)


def load(path: PathLike) -> Any:
    """Return the model that `save` wrote. The file is checked in full, and none of it is run."""
    record = read_record(path)
    with refusing(path):
        if record.kind == "Pipeline":
            from densekit.dropin.pipelines import pipeline_from

            return pipeline_from(record)
        if record.kind not in KINDS:
            raise ValueError(f"it holds an unknown kind of model, {record.kind!r}")
        return getattr(import_module("densekit"), record.kind)._from_record(record)


def export(
    model: object,
    path: PathLike,
    dtype: Any = None,
    calibration: Any = None,
    *,
    prefix: str | None = None,
) -> list[Path]:
    """Write a fitted model as ONNX (.onnx) or as C with a header (.c); return the files written.

    dtype: "float32" or "int8" converts the model, which otherwise keeps its own precision. The
        export states what the conversion loses. One that changes over 5% of the labels, or the
        outputs by over a tenth of their spread, is refused.
    calibration: typical rows of inputs, as an array, a frame or the path of a table. They set the
        ranges of int8, and the loss is measured on them. Without them the rows are made up, which
        serves int8 only if the model has a domain, as an approximation does.
    prefix: starts every symbol of the C code. By default it is made from the file's name.
    """
    return export_and_measure(model, path, dtype, calibration, prefix)[0]


def export_and_measure(
    model: object, path: PathLike, dtype: Any, calibration: Any, prefix: str | None
) -> tuple[list[Path], "Conversion | None"]:
    """Do what `export` does, and also return the conversion if there is one."""
    from densekit.formats.export import check_exportable, export_record

    record, spellings, conversion = _record_of(model), {}, None
    check_exportable(record)
    if dtype is not None:
        from densekit.prediction.conversion import converted

        scaling = None
        if record.kind == "Pipeline":
            from densekit.dropin.pipelines import input_scaling

            scaling = input_scaling(record)
        conversion = converted(record, dtype, calibration, scaling)
    elif calibration is not None:
        raise InputError("calibration is for a conversion. Give dtype too: float32 or int8.")
    if record.schema:  # Array models need no polars.
        from densekit.tables.schema.categories import export_spellings

        spellings = export_spellings(record.schema)
    return export_record(record, Path(path), prefix, spellings, conversion), conversion


def _record_of(model: object) -> Record:
    if isinstance(model, Record):
        return model
    pipelines = sys.modules.get("sklearn.pipeline")  # Without it, the model is no pipeline.
    if pipelines and type(model) is pipelines.Pipeline:
        from densekit.dropin.pipelines import pipeline_record

        return pipeline_record(model)
    if not hasattr(model, "_to_record") or isinstance(model, type):
        raise InputError(
            f"model is a {type(model).__name__}. Pass one of densekit's own first, then the path: "
            f"{', '.join(KINDS)}, the .network of an approximation, or a scikit-learn Pipeline "
            "of scalers and a drop-in."
        )
    record: Record = model._to_record()
    return record
