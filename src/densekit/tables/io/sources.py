"""A table that may not fit in memory: a file, a folder, a glob or a LazyFrame, read in chunks."""

import glob
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar
from urllib.parse import unquote

import polars as pl

from densekit.errors import InputError
from densekit.messages import Notice
from densekit.tables.forks import require_polars
from densekit.tables.io.content import PARQUET_SUFFIXES, TABLE_SUFFIXES, is_hidden, is_table
from densekit.tables.io.files import STANDARD_INPUT, load_table, numbered, read_chunks, title_of
from densekit.tables.io.formats.delimited import AsText
from densekit.tables.io.formats.parquet import is_plain_scan, rows_per_chunk, slices
from densekit.tables.io.memory import Budget
from densekit.tables.table import ReadOptions, Table, joined, name_key, with_columns_of

_NO_VALUE_IN_PATH = "__HIVE_DEFAULT_PARTITION__"

T = TypeVar("T")


class Source(ABC):
    name: str

    @abstractmethod
    def _read(self, size: int) -> Iterator[Table]: ...

    def chunks(self, size: int) -> Iterator[Table]:
        """Yield the rows in order, about `size` bytes at a time. No chunk is empty."""
        notes: tuple[Notice, ...] = ()
        found = False
        for chunk in self._read(size):
            notes += chunk.notes
            if len(chunk):
                yield replace(chunk, notes=notes)
                notes, found = (), True
        if not found:
            problem = "the table is empty: there are no rows below its header."
            raise Table(pl.DataFrame(), source=self.name).error(problem)

    def whole(self, budget: Budget) -> Table | None:
        """All the rows, if training on them in memory would keep within the budget."""
        chunks: list[Table] = []
        needed = 0.0
        for chunk in self.chunks(budget.chunk):
            chunks.append(with_columns_of(chunks[0], chunk) if chunks else chunk)
            # The cells, joined and parsed; three inputs for each; each row's place in the folds.
            needed += 2 * chunk.frame.estimated_size() + len(chunk) * (24 * chunk.shape[1] + 200)
            if self.repeatable and not budget.holds(needed):
                return None
        return chunks[0] if len(chunks) == 1 else joined(chunks, self.name)

    @property
    def repeatable(self) -> bool:
        """Standard input and pipes can be read only once."""
        return True


@dataclass(frozen=True)
class Files(Source):
    """Columns that `as_text` may name keep their cells exactly as written."""

    name: str
    paths: Sequence[Path]
    options: ReadOptions
    as_text: Sequence[str]

    @classmethod
    def of(cls, name: str, options: ReadOptions, as_text: Sequence[str]) -> "Files":
        return cls(name, _find_files(name), options, as_text)

    @property
    def title(self) -> str:
        return title_of(self.name)

    @property
    def repeatable(self) -> bool:
        return self.name != STANDARD_INPUT and all(path.is_file() for path in self.paths)

    def _read(self, size: int) -> Iterator[Table]:
        keys = {name_key(part) for name in self.as_text for part in (name, *name.split(","))}

        def as_text(name: str) -> bool:
            return name_key(name) in keys

        if self.name == STANDARD_INPUT:
            return iter([load_table(self.name, self.options, as_text)])
        if self.paths == [Path(self.name).expanduser()]:
            return read_chunks(self.paths[0], self.options, as_text, size)
        return _without_strays(self._read_several(as_text, size))

    def _read_several(self, as_text: AsText, size: int) -> Iterator[Table]:
        options = replace(self.options, is_shared=len(self.paths) > 1)
        for path in self.paths:
            # An export can have empty parts of text, but a Parquet file always holds something.
            if path.is_file() and not path.stat().st_size and path.suffix not in PARQUET_SUFFIXES:
                continue
            for chunk in read_chunks(path, options, as_text, size):
                notes = tuple(replace(note, text=f"{path}: {note.text}") for note in chunk.notes)
                yield replace(_with_folder_columns(chunk, path, self.name), notes=notes)


@dataclass(frozen=True, eq=False)
class Query(Source):
    frame: pl.LazyFrame
    name: str = ""

    def _read(self, size: int) -> Iterator[Table]:
        require_polars()
        if is_plain_scan(self.frame):
            batches = slices(self.frame, size)
        else:
            batches = iter(self.frame.collect_batches(chunk_size=rows_per_chunk(self.frame, size)))
        return numbered(batches, Table(pl.DataFrame()), first=0)


def ahead(items: Iterator[T]) -> Generator[T, None, None]:
    """Make each item on another thread, while the one before it is in use."""
    with ThreadPoolExecutor(1, "densekit-reader") as reader:
        coming = reader.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = reader.submit(next, items, None)
            yield item


def is_source(X: object) -> bool:
    return isinstance(X, str | os.PathLike | pl.LazyFrame)


def open_source(where: str | os.PathLike[str] | pl.LazyFrame, as_text: Sequence[str]) -> Source:
    if isinstance(where, pl.LazyFrame):
        return Query(where)
    return Files.of(os.fspath(where), ReadOptions(), as_text)


def _find_files(name: str) -> list[Path]:
    """A folder's tables at any depth, or a glob's matches, with part-2 before part-10."""
    path = Path(name).expanduser()
    if name == STANDARD_INPUT:
        return []
    if path.is_dir():
        found = _tables_in(path)
    elif not path.exists() and re.search(r"[*?[]", name):
        matches = map(Path, glob.glob(str(path), recursive=True))
        found = {file for m in matches for file in (_tables_in(m) if m.is_dir() else [m])}
        found = {file for file in found if not re.match(r"~\$|_SUCCESS$|_metadata$", file.name)}
    else:
        return [path]
    if not found:
        suffixes = ", ".join(TABLE_SUFFIXES)
        raise InputError(f"{name}: found no files of tables ({suffixes}). Check it.")
    return sorted(found, key=lambda file: re.sub(r"\d+", lambda n: n[0].zfill(20), str(file)))


def _tables_in(folder: Path) -> set[Path]:
    files = (file for file in folder.rglob("*") if is_table(file.name))
    return {file for file in files if not is_hidden(file.relative_to(folder)) and not file.is_dir()}


def _without_strays(chunks: Iterator[Table]) -> Iterator[Table]:
    """One line of rubbish reads as a header with no rows, and must not pass for an empty part."""
    first, empty = None, []
    for chunk in chunks:
        if not len(chunk):
            empty.append(chunk)
        elif first is None:
            first = replace(chunk, frame=pl.DataFrame(schema=chunk.frame.schema), rows=None)
        while first is not None and empty:
            with_columns_of(first, empty.pop())
        yield chunk


def _with_folder_columns(chunk: Table, path: Path, root: str) -> Table:
    """Below the root, a folder such as year=2024 holds a column that its files leave out."""
    pairs = [p.split("=", 1) for p in path.parent.parts if "=" in p and p not in Path(root).parts]
    columns = [
        pl.lit(None if value == _NO_VALUE_IN_PATH else unquote(value), pl.String).alias(name)
        for name, value in pairs
        if name and name not in chunk.names
    ]
    return replace(chunk, frame=chunk.frame.with_columns(columns)) if columns else chunk
