"""The densekit command. Each subcommand imports what it needs when it runs, so help is instant."""

import io
import sys
import warnings
from typing import Annotated

import typer

import densekit
from densekit.cli.approximate import approximate
from densekit.cli.fit import fit
from densekit.cli.options import as_command
from densekit.cli.output import warn
from densekit.cli.prediction import evaluate, explain, predict
from densekit.cli.saved_model import export, inspect
from densekit.errors import DensekitError

app = typer.Typer(
    name="densekit",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for function in (fit, predict, evaluate, explain, inspect, export):
    app.command()(as_command(function))
# An expression may start with a minus sign, and "-sinh(x)" must not be read as holding -h.
_NO_SHORT_OPTIONS = {"ignore_unknown_options": True, "help_option_names": ["--help"]}
app.command(context_settings=_NO_SHORT_OPTIONS)(as_command(approximate))


@app.callback(invoke_without_command=True, subcommand_metavar="COMMAND [ARGS]...")
def _root(
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Train and use fully connected neural networks."""
    if version:
        print(f"densekit {densekit.__version__}")
        raise typer.Exit


def main(arguments: list[str] | None = None) -> None:
    """Exit with 0 on success, 1 on bad input, 2 on bad usage and 130 on Ctrl-C."""
    given = sys.argv[1:] if arguments is None else arguments
    arguments = ["--help" if word == "-h" else word for word in given]  # See `_NO_SHORT_OPTIONS`.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: warn(str(message))
        try:
            # densekit expands globs itself. On Windows, Click would expand even quoted ones.
            app(arguments, prog_name="densekit", windows_expand_args=False)
        except (DensekitError, OSError) as error:
            warn(str(error), "Error")
            sys.exit(1)
        except MemoryError:
            warn("There is not enough memory. Use fewer rows or columns.", "Error")
            sys.exit(1)
