"""Which networks learn from a table in pieces. There is no race, so a long table gets few."""

from dataclasses import replace
from typing import NamedTuple

from densekit.tabular.designs import Design
from densekit.tabular.features import Layout
from densekit.tabular.goals import Goal
from densekit.tabular.plans import choose_designs, grown

_LONG = 1_000_000  # Beyond this many rows, small networks add nothing to large ones.
_MOST_BATCH = 256  # A larger batch of a large network leaves the cache, and each row takes longer.
_ROWS_SEEN = 2560  # Times the square root of the rows.


class _Effort(NamedTuple):
    n_large: int
    n_small: int  # On a long table, only if there are no large ones.
    growth: float  # How many times longer the large ones train.
    passes: int  # The fewest.


_EFFORTS = {
    "fast": _Effort(0, 2, 1, 1),
    "default": _Effort(2, 6, 4, 1),
    "best": _Effort(4, 8, 8, 3),
}


def choose_lineup(effort: str, layout: Layout, goal: Goal, n_rows: int) -> tuple[Design, ...]:
    """The slowest come first, so that threads finish together."""
    settings = _EFFORTS[effort]
    designs = choose_designs("default", layout, goal, n_rows)
    deep = sorted(designs, key=lambda design: (-len(design.hidden), design.focus))
    small = deep[: settings.n_small] if effort == "fast" else designs[: settings.n_small]
    large = [grown(design, layout, goal, 1) for design in deep[: settings.n_large]]

    def lasting(design: Design, growth: float) -> Design:
        n_seen = max(growth * _ROWS_SEEN * n_rows**0.5, settings.passes * n_rows)
        size = min(design.batch_size, _MOST_BATCH)
        return replace(design, batch_size=size, n_steps=round(n_seen / max(size, 128)))

    if n_rows <= _LONG:
        return (*(lasting(design, settings.growth) for design in large), *small)
    return tuple(lasting(design, settings.growth) for design in large or small)
