"""What commands print, and where they may write."""

import json
import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from densekit.errors import InputError
from densekit.messages import Notice

PICTURES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")


class Outcome(NamedTuple):
    """What a command returns: the facts that --json prints, and its exit status."""

    facts: Mapping[str, Any]
    status: int = 0


def printable(text: str) -> str:
    """With control characters spelt out, so that a cell cannot send commands to the terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def warn(message: str, label: str = "Warning") -> None:
    print(f"{label}: {printable(message)}", file=sys.stderr)


def say(line: str = "") -> None:
    print(printable(line), flush=True)


def say_notices(notices: Iterable[Notice]) -> None:
    for notice in notices:
        if notice.risk:
            warn(notice.text)
        else:
            say(notice.text)


def say_rows(rows: Sequence[Sequence[str]]) -> None:
    """Rows of cells, in aligned columns."""
    from rich.cells import cell_len

    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [min(max(map(cell_len, column)), 40) for column in zip(*cells, strict=True)]
    for row in cells:
        pairs = zip(row, widths, strict=True)
        say("".join(f"  {cell}{' ' * (width - cell_len(cell))}" for cell, width in pairs).rstrip())


def say_json(results: Mapping[str, Any]) -> None:
    """Print arrays as lists, NaN and infinities as null, and what else JSON lacks as text."""
    text = json.dumps(results, default=lambda x: x.tolist() if hasattr(x, "tolist") else str(x))
    print(json.dumps(json.loads(text, parse_constant=lambda _: None), indent=2))


def figure(value: float) -> str:
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.4g}"


def check_output(path: Path, option: str, *inputs: str | Path) -> None:
    """Refuse, before any work is done, a path that is an input or that cannot be written."""
    path = path.expanduser()
    for other in inputs:
        if _same_file(path, other):
            name = "standard input" if other == "-" else other
            raise InputError(f"{option} {path} would overwrite {name}. Choose another file.")
    if path.is_dir():
        raise InputError(f"{option} {path} is a folder. Name a file.")
    folder = path.resolve().parent
    if not path.exists() and not folder.is_dir():
        raise InputError(f"{option} {path}: there is no folder {path.parent}. Create it first.")
    if not os.access(path if path.exists() else folder, os.W_OK):
        raise InputError(f"{option} {path} cannot be written. Choose a writable place.")


def check_picture(path: Path, *inputs: str | Path) -> None:
    check_output(path, "--plot", *inputs)
    if path.suffix.lower() not in PICTURES:
        raise InputError(f"--plot {path} must end in one of {', '.join(PICTURES)}.")


def _same_file(path: Path, other: str | Path) -> bool:
    try:
        status = os.fstat(0) if other == "-" else Path(other).expanduser().stat()
        return path.is_file() and os.path.samestat(path.stat(), status)
    except OSError:
        return path.resolve() == Path(other).expanduser().resolve()
