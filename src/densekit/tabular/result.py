"""What a tabular fit returns."""

from dataclasses import dataclass
from typing import NamedTuple

from densekit.messages import Notice
from densekit.spec.arrays import Array
from densekit.spec.record import Record
from densekit.training.driver import Ending


@dataclass(frozen=True, eq=False)
class HeldOut:
    """The out-of-fold outputs of a fit in memory. They are never saved."""

    rows: Array  # Positions in the table that was validated on.
    outputs: Array  # For those rows.
    weights: Array  # For every row of that table.
    digest: str  # Of that table.
    places: Array  # For each row that `fit` was given: its place in `rows`, or -1.


class FitResult(NamedTuple):
    """What a tabular fit returns, however it ran. The record holds the notices' texts."""

    record: Record
    ending: Ending
    notices: tuple[Notice, ...] = ()
    held_out: HeldOut | None = None
