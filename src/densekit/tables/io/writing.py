"""Writing a table in the format that its file's suffix names. Text stays text in a spreadsheet."""

import gzip
import io
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import IO

import polars as pl
from polars.io.plugins import register_io_source

from densekit.errors import InputError
from densekit.tables.io.joining import stacked

_SUFFIXES = (".csv", ".tsv", ".txt", ".parquet", ".jsonl", ".ndjson", ".xlsx", "")
_SHEET_ROWS, _SHEET_COLUMNS = 2**20, 2**14
_FORMULA = r"^\s*[-+=@]"
# A spreadsheet computes nothing from a signed number or a lone sign.
_NUMBER = r"^\s*[-+]+\s*$|^[-+][0-9]*[.,]?[0-9]+(?:[eE][-+]?[0-9]+)?$"
# Nor can these call anything, so as identifiers they are left exactly as they were.
_HARMLESS = r"^[-+](?:[\w .-]*|[0-9 ()./-]*)$"


def output_format(path: Path) -> str:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix not in _SUFFIXES:
        raise InputError(f"{path}: cannot write {suffix} files. Use {', '.join(_SUFFIXES[:-1])}.")
    return suffix


def write_table(
    frames: Iterator[pl.DataFrame], file: IO[bytes], path: Path, kept: list[str]
) -> None:
    """`frames` are its pieces and `path` gives the format. `kept` names columns of identifiers."""
    suffix = output_format(path)
    if path.suffix.lower() == ".gz":
        with gzip.GzipFile("", "wb", compresslevel=6, fileobj=file) as packed:
            write_table(frames, packed, path.with_suffix(""), kept)  # type: ignore[arg-type]
    elif suffix == ".parquet":
        _write_parquet(frames, file, path)
    elif suffix == ".xlsx":
        _write_workbook(_one_sheet(frames, path), file)
    else:
        for number, frame in enumerate(frames):
            text = io.BytesIO()  # Written by Python, a closed pipe ends a command quietly.
            if suffix in (".jsonl", ".ndjson"):
                frame.write_ndjson(text)
            else:
                safe = pl.DataFrame([_as_inert(_as_cells(c), c.name in kept) for c in frame])
                safe.columns = _as_inert(pl.Series(frame.columns), False).to_list()
                separator = "\t" if suffix == ".tsv" else ","
                safe.write_csv(text, separator=separator, include_header=number == 0)
            file.write(text.getbuffer())


def _write_parquet(frames: Iterator[pl.DataFrame], file: IO[bytes], path: Path) -> None:
    first, *second = islice(frames, 2)
    if not second:
        first.write_parquet(file)
        return
    failures: list[BaseException] = []
    schema = {name: pl.String() if t == pl.Null else t for name, t in first.schema.items()}

    def pieces(*_: object) -> Iterator[pl.DataFrame]:
        try:
            for frame in chain([first], second, frames):
                yield pl.DataFrame([_as_type(cells, schema[cells.name], path) for cells in frame])
        except BaseException as error:  # polars would pass on only its text.
            failures.append(error)

    register_io_source(pieces, schema=schema).sink_parquet(file)
    if failures:
        raise failures[0]


def _as_type(cells: pl.Series, dtype: pl.DataType, path: Path) -> pl.Series:
    with suppress(pl.exceptions.PolarsError):
        if cells.dtype == dtype or (cast := cells.cast(dtype)).cast(cells.dtype).equals(cells):
            return cells if cells.dtype == dtype else cast
    raise InputError(
        f'{path}: column "{cells.name}" is {dtype} in some files and {cells.dtype} in others. '
        "Write CSV instead."
    )


def _one_sheet(frames: Iterator[pl.DataFrame], path: Path) -> pl.DataFrame:
    parts, height = [], 0
    for frame in frames:
        parts.append(pl.DataFrame([_as_cells(cells) for cells in frame]))
        if (height := height + frame.height) >= _SHEET_ROWS or frame.width > _SHEET_COLUMNS:
            raise InputError(f"{path}: the table is too large for a sheet. Use .csv or .parquet.")
    return stacked(parts)


def _as_cells(cells: pl.Series) -> pl.Series:
    """A cell cannot hold a list, a duration or bytes, except as text."""
    if cells.dtype.is_nested() or cells.dtype in (pl.Duration, pl.Binary):
        return pl.Series(cells.name, [None if v is None else str(v) for v in cells.to_list()])
    return cells


def _as_inert(cells: pl.Series, identifiers: bool) -> pl.Series:
    """With an apostrophe before any text that a spreadsheet would run as a formula."""
    if not isinstance(cells.dtype, pl.String | pl.Categorical | pl.Enum):
        return cells
    text = cells.cast(pl.String)
    exempt = f"{_NUMBER}|{_HARMLESS}" if identifiers else _NUMBER
    risky = (text.str.contains(_FORMULA) & ~text.str.contains(exempt)).fill_null(False)
    return ("'" + text).zip_with(risky, text).alias(cells.name) if risky.any() else text


def _write_workbook(frame: pl.DataFrame, file: IO[bytes]) -> None:
    import xlsxwriter

    options = {
        "in_memory": True,
        "nan_inf_to_errors": True,
        "remove_timezone": True,
        "default_date_format": "yyyy-mm-dd hh:mm:ss",
    }
    with xlsxwriter.Workbook(file, options) as book:
        sheet = book.add_worksheet()
        for r, row in enumerate([tuple(frame.columns), *frame.iter_rows()]):
            for c, value in enumerate(row):
                # A cell holds 15 digits, and `write` would take some strings for formulas.
                if isinstance(value, str) or (isinstance(value, int) and abs(value) >= 10**15):
                    sheet.write_string(r, c, str(value))
                else:
                    sheet.write(r, c, value)
