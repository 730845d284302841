"""A fitted record as an ONNX graph or as C source."""

from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path

from densekit.errors import InputError, UnavailableError
from densekit.formats.atomic import replacing
from densekit.formats.export.c_model import c_files
from densekit.formats.export.common import Conversion, Spellings
from densekit.formats.model_file import check_record
from densekit.messages import listed
from densekit.spec.record import Record


def check_exportable(record: Record) -> None:
    try:
        check_record(record)
    except ValueError as error:
        raise InputError(f"The model cannot be exported: {error}.") from error
    if record.schema and record.schema.sparse_width:
        raise InputError(
            "A model of a wide sparse matrix cannot be exported. If the matrix comes from text, "
            "fit on the text itself, and export that model as C."
        )
    if names := [column.name for column in record.columns if column.means]:
        raise InputError(
            f"A model that reads vectors, as in {listed(names)}, cannot be exported. Give their "
            "elements as separate columns, or leave them out with ignore."
        )


def export_record(
    record: Record,
    path: Path,
    prefix: str | None,
    spellings: Spellings,
    conversion: Conversion | None,
) -> list[Path]:
    """Write the format that the suffix names, and return the files: all whole, or none."""
    if path.suffix.lower() == ".c":
        contents = c_files(record, path, prefix, spellings, conversion)
    elif path.suffix.lower() != ".onnx":
        raise InputError(f"{path} names no format to export to. End it with .onnx or .c.")
    elif prefix is not None:
        raise InputError("prefix is for the symbols of C code. Leave it out for ONNX.")
    elif find_spec("onnx") is None:
        raise UnavailableError(
            "Exporting to ONNX needs the onnx extra. In densekit's source folder, run: "
            'pip install ".[onnx]"'
        )
    else:
        from densekit.formats.export.onnx_model import onnx_bytes

        contents = {path: onnx_bytes(record, spellings, conversion)}
    with ExitStack() as stack:
        for file, content in contents.items():
            stack.enter_context(replacing(file)).write_bytes(content)
    return list(contents)
