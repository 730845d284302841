"""Arguments and options that several commands share."""

from collections.abc import Callable
from enum import StrEnum
from functools import wraps
from inspect import Signature, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias

import typer

if TYPE_CHECKING:
    from densekit.tables.io.files import ReadOptions


class DecimalMark(StrEnum):
    POINT = "point"
    COMMA = "comma"


class Order(StrEnum):
    DMY = "dmy"
    MDY = "mdy"
    YMD = "ymd"


Reading: TypeAlias = "ReadOptions"  # See `reads_tables`.
Model = Annotated[Path, typer.Argument(metavar="MODEL", help="A model file.", readable=False)]
File = Annotated[
    str,
    typer.Argument(
        metavar="FILE",
        help="CSV, TSV, Excel, Parquet or JSON Lines; a folder or a quoted glob of such files; "
        "or - for standard input.",
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print the results as JSON.")]
Keep = Annotated[
    list[str] | None, typer.Option(metavar="COLUMN", help="Copy to the output; repeatable.")
]
Jobs = Annotated[
    int | None, typer.Option(metavar="N", help="Threads to use.  [default: every core]")
]
MemoryLimit = Annotated[
    str | None,
    typer.Option(
        metavar="SIZE", help="Read in chunks to stay under this, like 2GB.  [default: half of all]"
    ),
]


def _reading_options(
    sheet: Annotated[
        str | None, typer.Option(metavar="NAME", help="The sheet's name or number.")
    ] = None,
    header_row: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="The row of column names; 0 for none.")
    ] = None,
    skip_rows: Annotated[
        list[str] | None, typer.Option(metavar="N,N", help="Rows to leave out, counted from 1.")
    ] = None,
    separator: Annotated[
        str | None, typer.Option(metavar="CHAR", help="The character between cells, or tab.")
    ] = None,
    na_values: Annotated[
        list[str] | None, typer.Option(metavar="TEXT", help="Means a missing value; repeatable.")
    ] = None,
    decimal: Annotated[
        DecimalMark | None, typer.Option(help="The decimal mark, where 1,234 could mean either.")
    ] = None,
    date_order: Annotated[
        Order | None, typer.Option(help="Whether 01/02/03 has the day, month or year first.")
    ] = None,
    encoding: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="For text in neither Unicode nor Windows-1252."),
    ] = None,
) -> "ReadOptions":
    from densekit.tables.io.files import ReadOptions

    rows = ",".join(skip_rows or []).replace(",", " ").split()
    if not all(map(str.isdecimal, rows)):
        raise typer.BadParameter("Give row numbers, such as 2,3.", param_hint="--skip-rows")
    return ReadOptions(
        sheet,
        header_row,
        {DecimalMark.POINT: ".", DecimalMark.COMMA: ",", None: None}[decimal],
        date_order and date_order.value,
        encoding,
        "\t" if separator in ("tab", r"\t") else separator,
        tuple(map(str.strip, na_values or [])),
        frozenset(map(int, rows)),
    )


def reads_tables(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the reading options, which it receives as one argument, `reading`."""
    own, group = (dict(signature(f).parameters) for f in (command, _reading_options))
    del own["reading"]

    @wraps(command)
    def with_options(**given: Any) -> None:
        command(reading=_reading_options(**{name: given.pop(name) for name in group}), **given)

    parameters = own | group
    with_options.__signature__ = Signature(list(parameters.values()))  # type: ignore[attr-defined]
    with_options.__annotations__ = {name: p.annotation for name, p in parameters.items()}
    return with_options
