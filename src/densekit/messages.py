"""What densekit tells its users: notices, warnings, progress, and the wording that they share."""

import math
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TextIO

from densekit.errors import DensekitWarning

_MOST_SENTENCES = 10  # In one warning.
_SECONDS_BETWEEN_LINES = 0.5


@dataclass(frozen=True)
class Notice:
    """A sentence for the user.

    If what it tells of may make a result wrong, `risk` names the kind of trouble, such as
    "rows left out", and the notice is also a warning. Otherwise it is merely worth knowing.
    """

    text: str
    risk: str = ""
    redacted: str = ""  # What a model saves in its place, if the text quotes a cell.
    column: str = ""  # Set where the chunks of a table would each say the same of one column.


def warn_of(notices: Iterable[Notice]) -> None:
    """Give one warning for each kind of risk. A public function calls this once."""
    texts: dict[str, dict[str, None]] = {}
    for notice in notices:
        if notice.risk:
            texts.setdefault(notice.risk, {})[notice.text] = None
    for sentences in texts.values():
        shown, n_more = list(sentences)[:_MOST_SENTENCES], len(sentences) - _MOST_SENTENCES
        warn(" ".join(shown) + f" There are {n_more:,} more of this kind." * (n_more > 0))


def warn(text: str) -> None:
    """Give a `DensekitWarning` that points at the user's own line."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("densekit."):
        frame, level = frame.f_back, level + 1
    warnings.warn(text, DensekitWarning, stacklevel=level)


@contextmanager
def progress(
    title: str = "", *, live: bool = False, log: TextIO | None = None
) -> Iterator[Callable[..., None]]:
    """Yield `show(done=None, text=title)`, which takes the share of the work that is done.

    If `live`, it draws a bar on a terminal or in a notebook. Otherwise it prints to `log`, if there
    is one: the first text, the last, and one every half second.
    """
    is_notebook = "ipykernel" in sys.modules
    if live and sys.stderr and (sys.stderr.isatty() or is_notebook):
        from rich.console import Console
        from rich.progress import Progress, TimeElapsedColumn

        columns = *Progress.get_default_columns()[:-1], TimeElapsedColumn()
        with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task(title, total=None)
            yield lambda done=None, text=title: bar.update(
                task, total=None if done is None else 1, completed=done, description=text
            )
        return
    unprinted, due = "", -math.inf

    def show(done: float | None = None, text: str = title) -> None:
        nonlocal unprinted, due
        unprinted = text
        if log and time.monotonic() > due:
            print(text, file=log, flush=True)
            unprinted, due = "", time.monotonic() + _SECONDS_BETWEEN_LINES

    yield show
    if log and unprinted:
        print(unprinted, file=log, flush=True)


def left_out(n_rows: int) -> tuple[Notice, ...]:
    return (Notice(f"Left out {counted(n_rows, 'row')} with no target."),) if n_rows else ()


def quoted(value: object) -> str:
    """A user's text for a message: short and on one line."""
    text = " ".join(str(value).splitlines())
    return f'"{text}"' if len(text) <= 60 else f'"{text[:57]}..."'


def listed(values: Sequence[object], limit: int = 3) -> str:
    more = f" and {len(values) - limit:,} more" if len(values) > limit else ""
    return ", ".join(map(quoted, values[:limit])) + more


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
