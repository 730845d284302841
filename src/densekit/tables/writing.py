"""Writing a table in the format that its file's suffix names. Text stays text in a spreadsheet."""

import gzip
from pathlib import Path
from typing import IO

import polars as pl

from densekit.errors import InputError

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


def write_table(frame: pl.DataFrame, file: IO[bytes], path: Path, kept: list[str]) -> None:
    """`path` gives the format. The columns in `kept` hold identifiers."""
    suffix = output_format(path)
    if path.suffix.lower() == ".gz":
        with gzip.GzipFile("", "wb", compresslevel=6, fileobj=file) as packed:
            write_table(frame, packed, path.with_suffix(""), kept)  # type: ignore[arg-type]
    elif suffix == ".parquet":
        frame.write_parquet(file)
    elif suffix in (".jsonl", ".ndjson"):
        frame.write_ndjson(file)
    elif suffix == ".xlsx":
        _write_workbook(pl.DataFrame([_as_cells(cells) for cells in frame]), file, path)
    else:
        safe = pl.DataFrame([_as_inert(_as_cells(cells), cells.name in kept) for cells in frame])
        safe.columns = _as_inert(pl.Series(frame.columns), False).to_list()
        safe.write_csv(file, separator="\t" if suffix == ".tsv" else ",")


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


def _write_workbook(frame: pl.DataFrame, file: IO[bytes], path: Path) -> None:
    import xlsxwriter

    if frame.height >= _SHEET_ROWS or frame.width > _SHEET_COLUMNS:
        raise InputError(f"{path}: {frame.shape} is too large for a sheet. Use .csv or .parquet.")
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
