"""densekit export: a model file as ONNX or C."""

from pathlib import Path
from typing import Annotated

from densekit.cli.options import Model, option
from densekit.cli.output import Outcome, check_output, say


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

    check_output(out, "--out", model)
    files = storage.export_file(model, out, prefix=prefix)
    say(f"Wrote {' and '.join(map(str, files))}.")
    return Outcome({"files": files})
