"""Arguments and options that several commands share."""

import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeAlias

import typer

from densekit.cli.output import Outcome, say_json
from densekit.errors import InputError

if TYPE_CHECKING:
    from densekit.tables.io.files import ReadOptions


def option(metavar: str, text: str, **limits: Any) -> Any:
    return typer.Option(metavar=metavar, help=text, **limits)


Reading: TypeAlias = "ReadOptions"  # See `as_command`.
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
Keep = Annotated[list[str] | None, option("COLUMN", "Copy to the output; repeatable.")]
Jobs = Annotated[int | None, option("N", "Threads to use.  [default: every core]")]
MemoryLimit = Annotated[
    str | None,
    option("SIZE", "Read in chunks to stay under this, like 2GB.  [default: half of all]"),
]


def numbers(text: str | None, name: str) -> Any:
    """Return an option's one number, or its list of several."""
    if text is None:
        return None
    try:
        values = [float(part) for part in text.split(",")]
    except ValueError:
        raise InputError(
            f"{name} {text} is not valid. Give a number, or several: 0.1,0.5."
        ) from None
    return values if values[1:] else values[0]


def _reading_options(
    sheet: Annotated[str | None, option("NAME", "The sheet's name or number.")] = None,
    header_row: Annotated[
        int | None, option("N", "The row of column names; 0 for none.", min=0)
    ] = None,
    skip_rows: Annotated[
        list[str] | None, option("N,N", "Rows to leave out, counted from 1.")
    ] = None,
    separator: Annotated[str | None, option("CHAR", "The character between cells, or tab.")] = None,
    na_values: Annotated[
        list[str] | None, option("TEXT", "Means a missing value; repeatable.")
    ] = None,
    decimal: Annotated[
        Literal["point", "comma"] | None,
        typer.Option(help="The decimal mark, where 1,234 could mean either."),
    ] = None,
    date_order: Annotated[
        Literal["dmy", "mdy", "ymd"] | None,
        typer.Option(help="Whether 01/02/03 has the day, month or year first."),
    ] = None,
    encoding: Annotated[
        str | None, option("NAME", "For text in neither Unicode nor Windows-1252.")
    ] = None,
) -> "ReadOptions":
    from densekit.tables.io.files import ReadOptions

    rows = ",".join(skip_rows or []).replace(",", " ").split()
    if not all(map(str.isdecimal, rows)):
        raise typer.BadParameter("Give row numbers, such as 2,3.", param_hint="--skip-rows")
    return ReadOptions(
        sheet,
        header_row,
        {"point": ".", "comma": ",", None: None}[decimal],
        date_order,
        encoding,
        "\t" if separator in ("tab", r"\t") else separator,
        tuple(map(str.strip, na_values or [])),
        frozenset(map(int, rows)),
    )


def as_command(function: Callable[..., Outcome]) -> Callable[..., None]:
    """Give a function --json, which prints its facts and moves all else to standard error.

    If it takes `reading`, it also gets the reading options, as that one argument.
    """
    own = dict(signature(function).parameters)
    group = dict(signature(_reading_options).parameters) if own.pop("reading", None) else {}

    @wraps(function)
    def command(**given: Any) -> None:
        json = given["json"] if "json" in own else given.pop("json")
        if group:
            given["reading"] = _reading_options(**{name: given.pop(name) for name in group})
        with redirect_stdout(sys.stderr if json else sys.stdout):
            outcome = function(**given)
        if json:
            say_json(outcome.facts)
        raise typer.Exit(outcome.status)

    flag = Parameter("json", Parameter.POSITIONAL_OR_KEYWORD, default=False, annotation=Json)
    parameters = own | {"json": flag} | group
    command.__signature__ = Signature(list(parameters.values()))  # type: ignore[attr-defined]
    command.__annotations__ = {name: p.annotation for name, p in parameters.items()}
    return command
