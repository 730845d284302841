"""densekit inspect and densekit export: the commands that take only a model file."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from densekit.cli.options import Model, Reading, option
from densekit.cli.output import Outcome, check_output, say


def inspect(model: Model) -> Outcome:
    """Describe a model: its target, loss, columns, networks and score."""
    from densekit.cli.describe import say_model
    from densekit.formats.model_file import read_record

    return Outcome(say_model(str(model), read_record(model)))


def export(
    model: Model,
    out: Annotated[Path, option("FILE", "NAME.onnx, or NAME.c, which also writes NAME.h.")],
    reading: Reading,
    dtype: Annotated[
        Literal["float32", "int8"] | None,
        typer.Option(help="Convert the model to this type.  [default: its own]"),
    ] = None,
    calibration: Annotated[
        str | None, option("FILE", "Typical rows, to set int8's ranges and measure the loss.")
    ] = None,
    prefix: Annotated[
        str | None,
        option("NAME", "The start of every C symbol.  [default: the file's name]"),
    ] = None,
) -> Outcome:
    """Write a model as ONNX, or as C99 that needs only libm."""
    from densekit import storage
    from densekit.formats.model_file import read_record

    check_output(out, "--out", model)
    record = read_record(model)  # A tabular model is not loaded, which spares scikit-learn.
    loaded, rows = record if record.schema else storage.load(model), None
    if calibration:
        from densekit.cli.rows import InputFiles

        rows = InputFiles(record, calibration, reading, None).files
    files, conversion = storage.export_and_measure(loaded, out, dtype, rows, prefix)
    say(f"Wrote {' and '.join(map(str, files))}.")
    if not conversion:
        return Outcome({"files": files})
    say(conversion.summary)
    return Outcome({"files": files, "dtype": dtype, "loss": conversion.loss._asdict()})
