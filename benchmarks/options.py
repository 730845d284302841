"""A command line made from a function's parameters, and the options that benchmarks share.

It uses argparse because typer has no option that takes several values, as in `--tables a b`.
"""

import argparse
import inspect
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal, get_args, get_origin

TableFolder = Annotated[Path, "holds index.json, peers.csv and Parquet files with a `fold` column"]
TableNames = Annotated[Sequence[str], "names; all by default"]
ResultsFile = Annotated[Path, "a CSV file for the results"]
RandomShapes = Annotated[int, "use this many random shapes instead"]
NOWHERE = Path(os.devnull)


def parser_for(function, command, description):
    """Keyword-only parameters become options, and the others become positional arguments."""
    parser = argparse.ArgumentParser(
        command, description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for name, parameter in inspect.signature(function).parameters.items():
        settings, required = settings_for(parameter.annotation), True
        if parameter.default is not parameter.empty:
            settings["default"], required = parameter.default, False
        if parameter.kind is parameter.KEYWORD_ONLY:
            parser.add_argument(f"--{name.replace('_', '-')}", required=required, **settings)
        else:
            parser.add_argument(name, **{"nargs": None if required else "?"} | settings)
    return parser


def settings_for(annotation):
    """Return what `add_argument` needs for a type."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return settings_for(arguments[0]) | {"help": arguments[1]}
    if origin is Sequence:
        return settings_for(arguments[0]) | {"nargs": "*"}
    if origin is Literal:
        return {"choices": arguments}
    if origin:  # A type or None.
        return settings_for(arguments[0])
    return {"action": "store_true"} if annotation is bool else {"type": annotation}
