"""Schedules map the share of training that is done, from 0 to 1, to a factor."""

from collections.abc import Callable

import numpy as np

from densekit.spec.arrays import Array

Schedule = Callable[[Array], Array]

_WARM_UP = 0.05


def cosine(done: Array) -> Array:
    """A short warm-up, then half a cosine down to zero."""
    falling = 0.5 + 0.5 * np.cos(np.pi * (done - _WARM_UP) / (1 - _WARM_UP))
    return np.where(done < _WARM_UP, done / _WARM_UP, falling)


def linear(done: Array) -> Array:
    """A short warm-up, then a straight line down to zero."""
    return np.where(done < _WARM_UP, done / _WARM_UP, (1 - done) / (1 - _WARM_UP))


SCHEDULES: dict[str, Schedule | None] = {"constant": None, "cosine": cosine, "linear": linear}
