"""Which designs run on a table, for how long and on how many folds."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from densekit.tabular.designs import N_ROUNDS, Design
from densekit.tabular.features import Layout
from densekit.tabular.goals import Goal
from densekit.tabular.splits import Folds

_FINE = Design("fine", (128, 128), pieces=256, level_size=0, rate=0.012, decay=0.35, easing=True)
# No one design suits every table, so they differ on purpose. The later ones guard against noise,
# which a long table does not need.
DESIGNS = (
    _FINE,
    Design("wide", (256,), pieces=32, embedding_decay=10),
    Design("plain", (128, 128), view="scaled", decay=0.4, dropout=0.15),
    Design("focused", (256,), view="scaled", pieces=8, size=2, focus=0.3, dropout=0.3),
    replace(
        _FINE, name="rich", hidden=(256,), size=8, level_size=4, embedding_rate=0.2, dropout=0.3
    ),
    Design("additive", (), pieces=32, size=1, embedding_rate=0.15, dropout=0.0),
    Design("waves", (256,), frequency=0.3, size=2, embedding_rate=1, dropout=0.35),
    Design("smooth", (128,), "silu", pieces=32, size=2, rate=0.025, decay=0.1, embedding_decay=10),
    replace(_FINE, name="stiff", hidden=(96, 96), decay=2, easing=False),
    Design("damped", (128, 128), pieces=16, size=2, rate=0.004, decay=1.5, dropout=0.5),
    Design("bent", (64,), "silu", "scaled", pieces=16, embedding_rate=2, embedding_decay=15),
    Design("lean", (128,), view="scaled", pieces=8, focus=0.2, decay=0.8, dropout=0.3),
    replace(_FINE, name="brief", length=0.25),
)
_SPECIAL_HEADS = {"robust": ("wide", "plain"), "poisson": ("fine", "focused", "waves", "lean")}

_FEWEST_STEPS = 160
_AMPLE_ROWS = 40_000
_FOR_AMPLE_ROWS = 7
_MANY_COLUMNS = 150
_EMBEDDED = 200  # Values for all the numbers' embeddings, unless that leaves them less than 1 each.
_PIECES = 8_192  # For all the numbers' ramps.
_FIRST_WEIGHTS = 80_000


class _Effort(NamedTuple):
    n_designs: int
    length: float
    heat_rows: int  # Held-out rows enough to choose the finalists,
    final_rows: int  # and to weigh them.
    n_finalists: int
    growth: float  # How many times longer a design that has more to learn is trained.
    n_refits: int


EFFORTS = {
    "fast": _Effort(4, 1, 0, 2_500, 2, 0, 0),
    "default": _Effort(len(DESIGNS), 1, 1_300, 6_000, 6, 4, 7),
    "best": _Effort(len(DESIGNS), 2, 4_000, 40_000, 8, 5, 16),
}


@dataclass(frozen=True)
class Plan:
    """Every design runs on the first `n_heats` splits, and the finalists on all `n_folds`.

    Then `n_refits` networks learn from all the rows.
    """

    designs: tuple[Design, ...]
    n_heats: int
    n_finalists: int
    n_folds: int
    growth: float
    n_refits: int


def choose_plan(effort: str, layout: Layout, goal: Goal, folds: Folds) -> Plan:
    settings, (training, held) = EFFORTS[effort], folds.split(0)
    n_heats, n_folds = (
        int(np.clip(round(rows / len(held)), 1, folds.n_distinct))
        for rows in (settings.heat_rows, settings.final_rows)
    )
    # Networks that would have gone to more folds learn from all the rows instead.
    n_refits = max(settings.n_refits, 3 - n_folds, folds.in_time * 2)
    designs = choose_designs(effort, layout, goal, len(training))
    return Plan(designs, n_heats, settings.n_finalists, n_folds, settings.growth, n_refits)


def choose_designs(effort: str, layout: Layout, goal: Goal, n_rows: int) -> tuple[Design, ...]:
    """Return the designs, sized for this many training rows."""
    settings = EFFORTS[effort]
    designs = DESIGNS[: settings.n_designs][: _FOR_AMPLE_ROWS if n_rows > _AMPLE_ROWS else None]
    if layout.n_sources > _MANY_COLUMNS or n_rows < 4 * layout.n_sources:
        # Most of so many columns are likely to be noise.
        designs = tuple(replace(d, focus=(1, 0.5, 0)[i % 3]) for i, d in enumerate(designs))
    for head, names in _SPECIAL_HEADS.items():
        if head in goal.heads:
            designs = tuple(replace(d, head=head) if d.name in names else d for d in designs)
    return tuple(_sized(_narrowed(d, layout), n_rows, settings.length) for d in designs)


def grown(parent: Design, layout: Layout, goal: Goal, growth: float) -> Design:
    """A larger network, trained for longer, with the parent's view of the table."""
    larger = replace(
        parent,
        name=f"large {parent.name}",
        hidden=(256, 256),
        activation="relu",
        rate=0.01,
        easing=True,
        embedding_rate=parent.embedding_rate / 2,
        decay=min(parent.decay, 0.2),
        n_steps=_whole_rounds(parent.n_steps * growth),
    )
    if "smoothed" in goal.heads:
        # Labels with little noise are soon learnt by heart, and sooner through fine ramps.
        larger = replace(larger, pieces=min(parent.pieces, 4), size=2, embedding_rate=0.1)
        larger = replace(
            larger, head="smoothed", decay=larger.decay / 2, dropout=parent.dropout / 2
        )
    return _narrowed(larger, layout)


def _sized(design: Design, n_rows: int, length: float) -> Design:
    """Steps grow as the square root of the rows, until that would be under two passes."""
    excess = max(n_rows / _AMPLE_ROWS, 1)
    batch_size = min(128 * 2 ** min(round(math.log(excess, 8)), 2), n_rows)
    n_seen = max(2560 * n_rows**0.5, 2 * n_rows)
    return replace(
        design,
        batch_size=batch_size,
        n_steps=_whole_rounds(
            length * design.length * max(n_seen / max(batch_size, 128), _FEWEST_STEPS)
        ),
        # With ample rows there is less to guard against.
        decay=design.decay / excess**0.5,
        dropout=design.dropout / excess**0.5,
    )


def _narrowed(design: Design, layout: Layout) -> Design:
    """Keep the first layer of a wide table to a size that its rows and the time can bear."""
    count = max(layout.n_numbers, 1)
    size = int(np.clip(_EMBEDDED // count, 1, design.size))
    design = replace(design, size=size, pieces=min(design.pieces, max(_PIECES // count, 8)))
    if not design.hidden:
        return design
    width = _FIRST_WEIGHTS // design.architecture(layout, 1).layers[0].n_inputs // 16 * 16
    return replace(design, hidden=(int(np.clip(width, 32, design.hidden[0])), *design.hidden[1:]))


def _whole_rounds(n_steps: float) -> int:
    return N_ROUNDS * math.ceil(n_steps / N_ROUNDS)
