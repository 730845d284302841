"""densekit export: a model file as ONNX or C."""

from pathlib import Path
from typing import Annotated

import typer

from densekit.errors import InputError


def export(
    model: Annotated[Path, typer.Argument(help="A model file written by fit.")],
    out: Annotated[
        Path, typer.Option(help="FILE.onnx, or FILE.c, which also writes the header FILE.h.")
    ],
    prefix: Annotated[
        str | None,
        typer.Option(help="The start of every C symbol.", show_default="from the file's name"),
    ] = None,
) -> None:
    """Write a model as ONNX, or as C99 that needs only libm."""
    from densekit import storage

    loaded = storage.load(model)
    if out.exists() and out.samefile(model):
        raise InputError(f"--out {out} is the model itself. Choose another name.")
    for file in storage.export(loaded, out, prefix=prefix):
        typer.echo(f"Wrote {file}")
