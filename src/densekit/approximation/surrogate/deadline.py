"""The time that is left for a fit, which its stages divide among them."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self


@dataclass(frozen=True)
class Deadline:
    end: float = math.inf
    clock: Callable[[], float] = time.monotonic

    @property
    def seconds_left(self) -> float:
        return self.end - self.clock()

    @property
    def has_passed(self) -> bool:
        return self.seconds_left < 0

    def share(self, fraction: float) -> Self:
        """Return the deadline for a stage that may take this fraction of the time left."""
        now = self.clock()
        return replace(self, end=now + fraction * (self.end - now))
