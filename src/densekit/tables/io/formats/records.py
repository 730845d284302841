"""JSON Lines and JSON lists: one object for each row, within the limits on nesting and keys."""

import io
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from densekit.errors import InputError
from densekit.spec.limits import MAX_COLUMNS, MAX_JSON_DEPTH
from densekit.tables.frames import as_frame
from densekit.tables.io.content import BLOCK_BYTES, TextFile
from densekit.tables.table import SPARSE_LIMIT, Table, is_too_sparse

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"\n'))
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_MANY_KEYS = 1000


@dataclass
class _Shape:
    """What has been seen of a file so far. Each key becomes a column as long as the table."""

    origin: Table
    keys: set[str] = field(default_factory=set)
    n_values: int = 0
    n_rows: int = 0
    n_objects: int = 0

    def check(self, text: str) -> None:
        """Refuse what the parser would crash on, or need gigabytes for."""
        bare = text.replace("\\\\", "__").replace('\\"', "__") if "\\" in text else text
        self._check_nesting(bare.encode(errors="replace"), _is_list(text))
        for start in range(0, len(bare), BLOCK_BYTES):
            block = pl.Series([bare[start : start + BLOCK_BYTES]])
            keys = block.str.extract_all(r'"[^"\n]*"[ \t]*:')[0]
            self.keys.update(keys.unique())
            self.n_values += len(keys)
            if len(self.keys) > MAX_COLUMNS:
                raise self._too_many_keys(f", and the limit is {MAX_COLUMNS:,}")
        # Objects in a nested list share their keys as rows do.
        n_cells = len(self.keys) * (self.n_objects if len(self.keys) > _MANY_KEYS else self.n_rows)
        if is_too_sparse(n_cells, self.n_values):
            raise self._too_many_keys(f". They would make {n_cells:,} cells, and {SPARSE_LIMIT}")

    def _check_nesting(self, data: bytes, is_list: bool) -> None:
        marks = data.translate(None, _NOT_STRUCTURE).replace(b'""', b"")
        brackets = re.sub(rb'"[^"\n]*"?', b"", marks).replace(b"\n", b"")
        depth = 0
        for start in range(0, len(brackets), BLOCK_BYTES):
            block = brackets[start : start + BLOCK_BYTES]
            depths = depth + np.frombuffer(block.translate(_STEPS), np.int8).cumsum(dtype=np.int32)
            if depths.max() > MAX_JSON_DEPTH:
                raise self.origin.error(
                    f"its lists and objects are nested deeper than the limit of {MAX_JSON_DEPTH}. "
                    "Check that each line is whole, and leave out the nested values."
                )
            objects = depths[np.frombuffer(block, np.uint8) == ord("{")]
            self.n_rows += int(np.count_nonzero(objects == 1 + is_list))
            depth = int(depths[-1])
        self.n_objects += brackets.count(b"}{") + 1

    def _too_many_keys(self, limit: str) -> InputError:
        return self.origin.error(
            f"its objects have {len(self.keys):,} different keys{limit}. Use keys for the names "
            "of columns only, and write ids, tags and dates as values."
        )


def json_frames(file: TextFile) -> Iterator[pl.DataFrame]:
    """One object a line, or a list of objects. Every frame has every key of the file."""
    frames = _frames(file, _Shape(file.origin))
    if file.size is None:
        yield from frames
        return
    names = dict.fromkeys(name for frame in frames for name in frame.columns)
    for frame in _frames(file, None):
        empty = pl.Series([None] * frame.height)
        yield pl.DataFrame({name: frame.get_column(name, default=empty) for name in names})


def _frames(file: TextFile, shape: _Shape | None) -> Iterator[pl.DataFrame]:
    n_lines = 0
    for text in map(file.decode, file.chunks()):
        if shape is not None:
            shape.check(text)
        try:
            read = pl.read_json if _is_list(text) else pl.read_ndjson
            frame = read(text.encode(), infer_schema_length=None)
        except pl.exceptions.PolarsError:
            # polars does not say where, and takes neither NaN nor columns of mixed types.
            frame = _parsed(text, file.origin, n_lines)
        yield frame
        n_lines += text.count("\n")


def _is_list(text: str) -> bool:
    return re.match(r"\s*\[", text) is not None


def _parsed(text: str, origin: Table, lines_above: int) -> pl.DataFrame:
    is_list, values = _is_list(text), []
    for number, line in enumerate([text] if is_list else io.StringIO(text, newline=None), 1):
        try:
            values += [json.loads(line)] if line.strip() else []
        except (ValueError, RecursionError) as error:
            own = getattr(error, "lineno", 1) if is_list else number
            raise InputError(
                f"{origin.source}, line {lines_above + own}: this is not JSON "
                f"({getattr(error, 'msg', error)}). Write one whole object on each line."
            ) from error
    records = values[0] if is_list else values
    if not all(isinstance(record, dict) for record in records):
        raise origin.error("not every JSON value is an object. Write one object for each row.")
    return as_frame(records).frame if records else pl.DataFrame()
