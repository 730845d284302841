"""Tables from several places as one, whose errors still name each row's own file."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from densekit.messages import Notice, listed
from densekit.spec.arrays import Array
from densekit.tables.parse.text import as_text
from densekit.tables.table import PER_SOURCE, Table

_MOST_NOTES = 10
_MORE = Notice("There are more such notes.")


def with_columns_of(first: Table, table: Table) -> Table:
    """The table with the first one's column names, in their order."""
    if table.names == first.names:
        return table
    found = [table.find(name) for name in first.names]
    if lacking := [name for name, own in zip(first.names, found, strict=True) if own is None]:
        raise table.error(f"it lacks {listed(lacking)}, unlike {first.source}. Mend or move it.")
    if extra := [name for name in table.names if name not in found]:
        raise table.error(f"it has {listed(extra)}, unlike {first.source}. Mend or move one.")
    cells = {name: table.frame[str(own)] for name, own in zip(first.names, found, strict=True)}
    return replace(table, frame=pl.DataFrame(cells))


def joined(tables: Sequence[Table], name: str) -> Table:
    """The tables have the same columns. One whose types disagree becomes text."""
    places: dict[str, int] = {}
    rows: list[Array] = []
    for table in tables:
        sources = table.sources or (table.source,)
        own = np.array([places.setdefault(source, len(places)) for source in sources])
        numbers = table.row_numbers.astype(np.int64)
        rows.append(own[numbers // PER_SOURCE] * PER_SOURCE + numbers % PER_SOURCE)
    whole = replace(tables[0], source=name, sources=tuple(places), rows=np.concatenate(rows))
    notes = few_notes([note for table in tables for note in table.notes])
    return replace(whole, frame=_stacked(tables), notes=notes, typed=all(t.typed for t in tables))


def appended(tables: Sequence[Table]) -> Table:
    """Consecutive chunks of one file as one."""
    notes = tuple(note for table in tables for note in table.notes)
    first, *others = [table for table in tables if len(table)] or tables[:1]
    if not others:
        return replace(first, notes=notes)
    rows = np.concatenate([table.row_numbers for table in (first, *others)])
    return replace(first, frame=_stacked([first, *others]), rows=rows, notes=notes)


def _stacked(tables: Sequence[Table]) -> pl.DataFrame:
    frames = [table.frame for table in tables]
    if all(frame.schema == frames[0].schema for frame in frames):
        return pl.concat(frames, rechunk=True)
    columns = zip(*(frame.get_columns() for frame in frames), strict=True)
    return pl.DataFrame([_stacked_column(parts) for parts in columns])


def _stacked_column(parts: Sequence[pl.Series]) -> pl.Series:
    types = {part.dtype for part in parts if part.count()} or {parts[0].dtype}
    if len(types) == 1:
        [dtype] = types
        return pl.concat([p if p.count() else p.cast(pl.Null).cast(dtype) for p in parts])
    if all(t.is_numeric() for t in types) or all(t in (pl.Date, pl.Datetime) for t in types):
        frames = [(part if part.count() else part.cast(pl.Null)).to_frame() for part in parts]
        return pl.concat(frames, how="vertical_relaxed").to_series()
    return pl.concat([as_text(part) for part in parts])


def few_notes(notes: Sequence[Notice]) -> tuple[Notice, ...]:
    """The first few different notes, and the first of each further kind of risk."""
    distinct = [note for note in dict.fromkeys(notes) if note != _MORE]
    kept = distinct[:_MOST_NOTES]
    for note in distinct[_MOST_NOTES:]:
        if note.risk and all(note.risk != other.risk for other in kept):
            kept.append(note)
    return (*kept, _MORE) if len(kept) < len(distinct) or _MORE in notes else tuple(kept)
