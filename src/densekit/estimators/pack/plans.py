"""Which designs run on a table, for how long and on how many folds."""

from dataclasses import dataclass, replace

from densekit.estimators.pack.designs import Design
from densekit.estimators.pack.features import Layout
from densekit.estimators.pack.goals import Goal

EFFORTS = ("fast", "default", "best")


@dataclass(frozen=True)
class Plan:
    """Every design runs on the first `n_heats` folds, and the finalists on all `n_folds`."""

    designs: tuple[Design, ...]
    n_heats: int
    n_finalists: int
    n_folds: int
    n_refits: int = 0


def choose_plan(effort: str, layout: Layout, goal: Goal, n_rows: int) -> Plan:
    designs = [
        Design("ramps", pieces=128, embedding_rate=0.3),
        Design("smooth", frequency=0.1),
        Design("sharp", frequency=2, embedding_rate=1),
        Design(
            "shallow",
            (256,),
            "relu",
            False,
            "normal",
            32,
            rate=0.01,
            scale_rate=1,
            embedding_rate=0.1,
            decay=0.1,
            dropout=0.5,
        ),
    ]
    n_steps = 16 * int(max(1000 * (n_rows / 3000) ** 0.5, n_rows / 64) / 16 + 1)
    sized = tuple(replace(d, n_steps=n_steps, batch_size=min(128, n_rows)) for d in designs)
    return Plan(sized[:2], 1, 1, 5) if effort == "fast" else Plan(sized, 1, 3, 5)
