"""densekit export: a model file as ONNX or C."""

from pathlib import Path
from typing import Annotated

import typer

from densekit.cli.options import Json, Model
from densekit.cli.output import check_output, say, say_json


def export(
    model: Model,
    out: Annotated[
        Path, typer.Option(metavar="FILE", help="NAME.onnx, or NAME.c, which also writes NAME.h.")
    ],
    prefix: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="The start of every C symbol.  [default: the file's name]"
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Write a model as ONNX, or as C99 that needs only libm."""
    from densekit import storage

    check_output(out, "--out", model)
    files = storage.export_file(model, out, prefix=prefix)
    if as_json:
        say_json({"files": files})
    else:
        say(f"Wrote {' and '.join(map(str, files))}.")
