"""Arguments and options that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from densekit.tables.io.files import ReadOptions


class DecimalMark(StrEnum):
    POINT = "point"
    COMMA = "comma"


class Order(StrEnum):
    DMY = "dmy"
    MDY = "mdy"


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
Sheet = Annotated[str | None, typer.Option(metavar="NAME", help="The sheet's name or number.")]
HeaderRow = Annotated[
    int | None, typer.Option(metavar="N", min=0, help="The row of column names; 0 for none.")
]
Decimal = Annotated[
    DecimalMark | None, typer.Option(help="The decimal mark, where 1,234 could mean either.")
]
DateOrder = Annotated[Order | None, typer.Option(help="Whether 01/02/2024 has the day first.")]
Encoding = Annotated[
    str | None, typer.Option(metavar="NAME", help="For text in neither Unicode nor Windows-1252.")
]


def read_options(
    sheet: Sheet, header_row: HeaderRow, decimal: Decimal, date_order: DateOrder, encoding: Encoding
) -> "ReadOptions":
    from densekit.tables.io.files import ReadOptions

    mark = {DecimalMark.POINT: ".", DecimalMark.COMMA: ",", None: None}[decimal]
    return ReadOptions(sheet, header_row, mark, date_order and date_order.value, encoding)
