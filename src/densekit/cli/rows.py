"""The rows that a command runs a saved model on, and the table of results that it writes."""

from collections.abc import Callable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from densekit.cli.output import say_notices
from densekit.errors import InputError
from densekit.formats.atomic import replacing
from densekit.messages import Notice, listed
from densekit.prediction.inputs import InputReader
from densekit.spec.arrays import Array
from densekit.spec.record import Record
from densekit.tables.io.files import ReadOptions
from densekit.tables.io.sources import Files
from densekit.tables.io.writing import output_format, write_table
from densekit.tables.preparation.roles import column_names
from densekit.tables.preparation.targets import as_column

Compute = Callable[[Any], Mapping[str, Array]]  # From a model's inputs to columns of results.


class InputFiles(InputReader):
    """Reads a command's FILE for a model. `keep` names the columns to copy to the results."""

    def __init__(
        self, record: Record, file: str, reading: ReadOptions, limit: str | None, *keep: str
    ) -> None:
        super().__init__(record, limit)
        self.files = Files.of(file, reading, [*keep, *self.texts])
        self._keep = keep
        self.kept: list[str] = []  # Spelt as in the first file.

    def results(self, compute: Compute, most_rows: int | None = None) -> Iterator[pl.DataFrame]:
        """Yield each chunk's kept columns and results, which may have several lines for a row."""
        for table in self.tables(self.files, most_rows):
            own = column_names(table, self._keep, "--keep")
            self.kept[:] = self.kept or own
            columns = compute(self.inputs(table, own))
            if clash := [name for name in self.kept if name in columns]:
                raise InputError(
                    f"--keep {listed(clash)} is also a column of the output. Rename it."
                )
            frame = pl.DataFrame({name: as_column(values) for name, values in columns.items()})
            rows = np.arange(len(table)).repeat(len(frame) // max(len(table), 1))
            kept = zip(self.kept, own, strict=True)
            yield pl.DataFrame([*(table.frame[old][rows].alias(new) for new, old in kept), *frame])

    def write(self, results: Iterator[pl.DataFrame], out: Path) -> dict[str, Any]:
        """Write a file in the format that its suffix names, and return the facts about it."""
        output_format(out)
        first = next(results)  # Most mistakes show here, before any output is begun.
        with replacing(out) as temporary, temporary.open("wb") as stream:
            write_table(chain([first], results), stream, out, self.kept)
        return {"out": out, "columns": first.columns}

    def say_notices(self, *others: Notice) -> dict[str, Any]:
        """Print the notices on the rows, and these others. Return the facts that they make."""
        say_notices(notices := [*self.notices(), *others])
        return {"rows": self.n_rows, "notices": [notice.text for notice in notices]}
