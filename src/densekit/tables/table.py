"""A table's cells as they were given, alone or joined, and where they came from, for errors."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any

import numpy as np
import polars as pl

from densekit.errors import InputError
from densekit.fork_safe import cached_property
from densekit.messages import Notice, listed, quoted
from densekit.spec.arrays import Array
from densekit.spec.limits import MAX_CELLS_PER_VALUE, MAX_COLUMNS, MAX_SPARSE_CELLS
from densekit.tables.parse.text import as_text

UNNAMED = "column_"  # With its number, the name of a file's column that has no heading.
TOP_ROWS = 100  # How many rows a file's layout is judged by.
_PER_SOURCE = 2**40
Selection = Iterable[str | int] | str | int | None

# In Windows-1252, the bytes that continue a letter in UTF-8.
_CONTINUATION = f"[{bytes(range(0x80, 0xC0)).decode('cp1252', 'ignore')}\x80-\x9f]"
# UTF-8 that was read as Windows-1252, such as "MÃ¼nchen" and "5 â‚¬".
MOJIBAKE = f"[ÂÃ]{_CONTINUATION}|(?:[ÄÅÐÑ]{_CONTINUATION}){{2}}|[âãï]{_CONTINUATION}{{2}}"
MOJIBAKE += f"|(?:[ä-é]{_CONTINUATION}{{2}}){{2}}"  # Chinese.
_DAMAGED_TEXT = f"\ufffd|{MOJIBAKE}"
LOOKS_DAMAGED = (
    "looks damaged by a wrong encoding. Export the table again as UTF-8, or name the file's "
    "encoding with --encoding (encoding= in Python)."
)
_MOST_NOTES = 10
_MORE = Notice("There are more such notes.")


@dataclass(frozen=True)
class ReadOptions:
    """Answers to what a file may leave open. `read_table` describes each."""

    sheet: str | int | None = None
    header_row: int | None = None
    decimal: str | None = None
    date_order: str | None = None
    encoding: str | None = None
    separator: str | None = None
    na_values: tuple[str, ...] = ()
    skip_rows: frozenset[int] = frozenset()
    is_shared: bool = False  # By several files, whose formats may differ.

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError(f'decimal is {self.decimal!r}. Give "." or ",".')
        if self.date_order not in (None, "dmy", "mdy", "ymd"):
            raise InputError(f'date_order is {self.date_order!r}. Give "dmy", "mdy" or "ymd".')
        if self.header_row is not None and self.header_row < 0:
            raise InputError("header_row counts from 1. Give 0 for a file without a header.")
        if self.separator is not None and not re.fullmatch(r'[^"\r\n]', self.separator):
            raise InputError(f'separator is {self.separator!r}. Give one character, such as ";".')
        if not all(isinstance(row, Integral) and row > 0 for row in self.skip_rows):
            raise InputError("skip_rows takes the numbers of rows, which count from 1.")

    @property
    def n_top(self) -> int:
        """The rows that the layout needs."""
        return TOP_ROWS + (self.header_row or 0) + len(self.skip_rows)

    def with_gaps_marked(self, row: list[str]) -> list[str]:
        """The row with a well-known mark in place of the user's own for a missing value."""
        return ["n/a" if cell in self.na_values else cell for cell in row]


@dataclass(frozen=True, eq=False)
class Table:
    frame: pl.DataFrame
    named: bool = True
    source: str = ""  # The file's name, if there was a file.
    rows: Array | None = None  # Each row's number as the user knows it; by default its position.
    separator: str = ""
    decimal: str | None = None  # The user's answers for cells that can be read in two ways.
    date_order: str | None = None
    notes: tuple[Notice, ...] = ()  # What was left out of the file.
    # False if the cells come from CSV or a workbook, whose text is still to be interpreted.
    typed: bool = True
    # Of a table joined from several. Each of `rows` then has its source's position times 2⁴⁰ added.
    sources: tuple[str, ...] = ()
    numbered: bool = False  # It had pandas' default labels 0, 1, 2..., which count as no names.
    memo: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)

    def __len__(self) -> int:
        return self.frame.height

    @property
    def shape(self) -> tuple[int, int]:
        return self.frame.shape

    @cached_property
    def names(self) -> list[str]:
        return self.frame.columns

    @cached_property
    def places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.names)}

    def take(self, rows: Array) -> "Table":
        """The rows at these positions, or where this mask is true."""
        positions = np.flatnonzero(rows) if rows.dtype == bool else rows
        numbers = positions if self.rows is None else self.rows[positions]
        return replace(self, frame=self.frame[positions], rows=numbers)

    def detached(self) -> "Table":
        """Text that is taken from a larger table points into it, and keeps all of it in memory."""
        return replace(self, frame=self.frame.with_columns(pl.col(pl.String) + ""))

    def without(self, names: Sequence[str]) -> "Table":
        """The other columns. What the whole table showed of its conventions is still known."""
        rest = replace(self, frame=self.frame.drop(pl.selectors.by_name(names)))
        rest.memo["whole"] = self.memo.get("whole", self.frame)
        return rest

    def noting(self, note: str) -> "Table":
        return replace(self, notes=(*self.notes, Notice(note)))

    @property
    def row_numbers(self) -> Array:
        return np.arange(len(self)) if self.rows is None else self.rows

    def row_number(self, row: int) -> int:
        return row if self.rows is None else int(self.rows[row]) % _PER_SOURCE

    def error(self, problem: str, column: str = "", row: int | None = None) -> InputError:
        source, number = self.source, "" if row is None else f"row {self.row_number(row)}"
        if self.sources and row is not None:
            source = self.sources[self.row_numbers[row] // _PER_SOURCE]
        place = ", ".join(filter(None, [source, number, column and f"column {quoted(column)}"]))
        if damaged := _damaged_word(problem):
            problem += f" The text {quoted(damaged)} {LOOKS_DAMAGED}"
        text = f"{place}: {problem}" if place else problem
        return InputError(text if source else text[0].upper() + text[1:])

    def find(self, name: str) -> str | None:
        """The column of this name, whatever its case and spacing."""
        if name in self.places:
            return name
        matches = self._names_by_key.get(name_key(name), [])
        if len(matches) > 1:
            raise self.error(f"{listed(matches)} could each be {quoted(name)}. Rename one of them.")
        return matches[0] if matches else None

    def require(self, name: str | int, purpose: str) -> str:
        """The column of this name or position, or an error that says what it was wanted for."""
        if not isinstance(name, str) and -len(self.names) <= name < len(self.names):
            return self.names[name]
        if not isinstance(name, str) and str(name) not in self.names:
            raise self.error(f"there is no column {name} {purpose}, of {len(self.names)}.")
        name = str(name)  # A number that is too large for a position is a label, such as 2019.
        if (found := self.find(name)) is None:
            raise self.error(f"there is no column {quoted(name)} {purpose}. {self.hint(name)}")
        return found

    def select(self, selection: Selection, purpose: str) -> list[str]:
        return [self.require(name, purpose) for name in as_names(selection)]

    def hint(self, name: str) -> str:
        close = difflib.get_close_matches(name, self.names, n=1, cutoff=0.75)
        guess = f"Did you mean {quoted(close[0])}? " if close else ""
        return f"{guess}The columns are {listed(self.names, 12)}."

    @cached_property
    def _names_by_key(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for name in self.names:
            names.setdefault(name_key(name), []).append(name)
        return names


def as_names(selection: Selection) -> tuple[str | int, ...]:
    if selection is None:
        return ()
    return (selection,) if isinstance(selection, str | int) else tuple(selection)


def _damaged_word(text: str) -> str:
    """The first word that shows signs of a wrong encoding, or "" if there is none."""
    found = re.search(rf'[^\s"]{{0,20}}(?:{_DAMAGED_TEXT})[^\s"]*', text)
    return found[0] if found else ""


def first_damage(frame: pl.DataFrame, n_columns: int) -> str:
    """The first damaged word in the names, or else in the first `n_columns` columns."""
    if damaged := _damaged_word(" ".join(frame.columns)):
        return damaged
    found = [
        (rows[0], cells[rows[0]])
        for cells in frame[:, :n_columns]
        if cells.dtype == pl.String and (cells.str.len_bytes() > cells.str.len_chars()).any()
        if len(rows := cells.str.contains(_DAMAGED_TEXT).arg_true())
    ]
    return _damaged_word(min(found)[1]) if found else ""


def name_key(name: str) -> str:
    return re.sub(r"[\s_.-]+", "", unicodedata.normalize("NFKC", name).casefold())


def usable_name(name: str) -> str:
    """polars takes some names for patterns. A space, which matching ignores, prevents that."""
    return f"{name} " if name in ("", "*") or (name[0] == "^" and name[-1] == "$") else name


def check_width(n_columns: int) -> None:
    if n_columns > MAX_COLUMNS:
        raise InputError(
            f"The table has {n_columns:,} columns and the limit is {MAX_COLUMNS:,}. "
            "Leave some out, or check that rows and columns are not swapped."
        )


SPARSE_LIMIT = f"the limit is {MAX_SPARSE_CELLS:,} unless one in {MAX_CELLS_PER_VALUE} is filled"


def is_too_sparse(n_cells: int, n_filled: int) -> bool:
    return n_cells > max(MAX_SPARSE_CELLS, MAX_CELLS_PER_VALUE * n_filled)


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
        rows.append(own[numbers // _PER_SOURCE] * _PER_SOURCE + numbers % _PER_SOURCE)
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
