"""What densekit tells its users: notices, warnings, and the wording that messages share."""

import sys
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from densekit.errors import DensekitWarning

_MOST_SENTENCES = 10  # In one warning.


@dataclass(frozen=True)
class Notice:
    """A sentence for the user.

    If what it tells of may make a result wrong, `risk` names the kind of trouble, such as
    "rows left out", and the notice is also a warning. Otherwise it is merely worth knowing.
    """

    text: str
    risk: str = ""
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
