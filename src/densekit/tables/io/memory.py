"""How much memory a job may use, and how large its chunks may therefore be."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from densekit.errors import InputError

Limit = int | float | str | None

_DEFAULT_SHARE = 0.5
_LIBRARIES = 480_000_000  # For Python and the libraries, with what their allocators hold back.
_LEAST_SPARE = 100_000_000  # With less, starting on each chunk would take most of the time.
_PREFIXES = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}
_LIMIT_FILES = ("", "memory.max"), ("memory", "memory.limit_in_bytes")  # Of cgroup 2 and 1.


@dataclass(frozen=True)
class Budget:
    limit: int  # For the whole process, in bytes.

    @classmethod
    def of(cls, limit: Limit) -> "Budget":
        """Take bytes, a text such as "2GB" or "512 MiB", or None for half of what there is."""
        if limit is None:
            return cls(int(_DEFAULT_SHARE * usable_memory()))
        found = re.fullmatch(
            r"(\d+\.?\d*(?:e\+?\d\d?)?) *(?:([kmgt])(i?))?b?", str(limit).strip().lower()
        )
        if found:
            size = float(found[1]) * (1024 if found[3] else 1000) ** _PREFIXES[found[2] or ""]
        if not found or size < 10**5:
            raise InputError(
                f"The memory limit {limit!r} is not valid. Give a size with its unit, such as 2GB."
            )
        return cls(int(size))

    @property
    def chunk(self) -> int:
        """The bytes of a chunk. Several are alive at once, each in several forms."""
        return max(self.limit - _LIBRARIES, _LEAST_SPARE) // 10

    def holds(self, n_bytes: float) -> bool:
        """Under any limit, a table of a tenth of it is not worth streaming."""
        return n_bytes <= max(self.limit - _LIBRARIES, self.limit / 10)


def usable_memory() -> int:
    """The machine's memory, or less if a container allows less."""
    import psutil

    limits = [int(psutil.virtual_memory().total)]
    own = Path("/proc/self/cgroup")
    for line in own.read_text().splitlines() if os.access(own, os.R_OK) else ():
        group = Path(line.split(":", 2)[2].lstrip(os.sep))
        for folder, (root, name) in product((group, *group.parents), _LIMIT_FILES):
            with suppress(OSError, ValueError):  # No limit is written "max".
                limits.append(int(Path("/sys/fs/cgroup", root, folder, name).read_text()))
    return min(limits)
