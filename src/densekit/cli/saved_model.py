"""densekit inspect and densekit export: the commands that take only a model file."""

from pathlib import Path
from typing import Annotated

from densekit.cli.options import Model, option
from densekit.cli.output import Outcome, check_output, say


def inspect(model: Model) -> Outcome:
    """Describe a model: its target, loss, columns, networks and score."""
    from densekit.cli.describe import say_model
    from densekit.formats.model_file import read_record

    return Outcome(say_model(str(model), read_record(model)))


def export(
    model: Model,
    out: Annotated[Path, option("FILE", "NAME.onnx, or NAME.c, which also writes NAME.h.")],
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
    files = storage.export(record if record.schema else storage.load(model), out, prefix=prefix)
    say(f"Wrote {' and '.join(map(str, files))}.")
    return Outcome({"files": files})
