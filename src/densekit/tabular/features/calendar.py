"""A date's place in the day, the week, the month and the year, as inputs."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from densekit.formulas import Value, floor
from densekit.formulas.arrays import compute
from densekit.formulas.expression import trace
from densekit.spec.arrays import DAY, YEAR, Array
from densekit.spec.features import Scaled
from densekit.tabular.problem.problem import Views

FEWEST_CYCLES = 1.5  # That the dates must go through, for a season.


def calendar_views(place: int, seconds: Array) -> Iterator[Views]:
    """Yield the phase of each cycle that the dates go round and vary in."""
    for phase, unit, shortest in (
        (_phase, DAY, FEWEST_CYCLES * DAY),
        (_phase, 7 * DAY, FEWEST_CYCLES * 7 * DAY),
        (_year_phase, DAY, FEWEST_CYCLES * YEAR),
        (_month_phase, DAY, YEAR),
    ):
        # Half a second early, so that no whole second lies where the phase wraps round.
        [phases] = compute(trace(phase), (seconds + 0.5) / unit)
        if np.ptp(seconds) > shortest and np.ptp(phases) > 0.25:
            yield share_views(place, phase, -0.5, unit)


def share_views(
    place: int, share: Callable[[Value], Value], centre: float, scale: float, fill: float = 0.5
) -> Views:
    """Return the views of share((x − centre) / scale), which lies between 0 and 1."""
    feature = partial(Scaled, place, centre, scale)
    centred = feature(trace(lambda z: 3 * share(z) - 1.5), 3 * fill - 1.5)
    return Views(centred, feature(trace(share), fill), centred)


def _phase(cycles: Value) -> Value:
    return cycles - floor(cycles)


def _year_phase(days: Value) -> Value:
    return (_day_of_year(days) + 0.5) / 366


def _month_phase(days: Value) -> Value:
    """It follows tomorrow's day of the month, which is the same on every month's last day."""
    day = _day_of_year(days + 1)
    return (day - floor((153 * floor((5 * day + 2.5) / 153) + 2.5) / 5) + 0.5) / 31


def _day_of_year(days: Value) -> Value:
    """The days since 1 March, so that a leap day moves no other day."""
    days = floor(days) + 719_468  # Since 1 March of the year 0.
    days = days - floor(146_097 * floor((4 * days + 3.5) / 146_097) / 4)
    return days - floor(1_461 * floor((4 * days + 3.5) / 1_461) / 4)
