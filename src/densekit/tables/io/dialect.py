"""How a text file is split into cells: its separator, its width and the lines above its data."""

import importlib.util
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from densekit.tables.io.header import find_layout
from densekit.tables.io.layout import TOP_ROWS, Layout, Row
from densekit.tables.table import check_width

_SEPARATORS = "\t;|,"  # The first wins a tie: cells hold commas more often than the others.


def _own_csv_module() -> Any:
    """A second instance of csv's C module, whose limit on a cell is not the whole process's."""
    spec = importlib.util.find_spec("_csv")
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(2**31 - 1)
    return module


_csv = _own_csv_module()
CsvError = _csv.Error


def split_rows(lines: Iterable[str], separator: str, strict: bool = False) -> Any:
    return _csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


@dataclass(frozen=True)
class Dialect:
    """All that the top of a file says about splitting the rest."""

    separator: str
    layout: Layout
    width: int
    skip_lines: int  # Lines above the data, which can be more than rows.
    sample: list[Row]  # The rows of data that were seen.


def find_dialect(lines: list[str], source: str, header_row: int | None) -> Dialect:
    if lines and (hint := re.fullmatch(r'"?sep=(.)"?\s*', lines[0])):
        separator, lines = hint[1], ["\n", *lines[1:]]
    else:
        spaced = source.lower().removesuffix(".gz").endswith((".txt", ".dat", ".data"))
        separator = _find_separator(lines[: TOP_ROWS * 2], _SEPARATORS + " " * spaced)
    check_width(max((line.count(separator) for line in lines if '"' not in line), default=0) + 1)
    reader = split_rows(lines, separator)
    rows, ends = [], [0]
    for row in reader:
        rows.append(row)
        ends.append(reader.line_num)
    layout = find_layout(rows[: max(TOP_ROWS, header_row or 0)], header_row)
    sample = [row for row in rows[layout.start :] if any(row)]
    width = len(layout.headings) or max(map(len, sample[:TOP_ROWS]), default=0)
    # R gives its row names no heading. With commas, an unquoted decimal comma looks the same.
    longer = all(len(row) == width + 1 for row in sample) and any(row[-1] for row in sample)
    if longer and separator != "," and len({row[0] for row in sample}) == len(sample):
        layout, width = replace(layout, headings=["", *layout.headings]), width + 1
    return Dialect(separator, layout, width, ends[min(layout.start, len(rows))], sample)


def _find_separator(lines: list[str], candidates: str) -> str:
    """The one that splits most rows into equally many cells."""
    lines = [line for line in lines if line.strip()] or [""]

    def agreement(separator: str) -> int:
        widths = Counter(map(len, split_rows(lines, separator)))
        if 3 * widths.pop(1, 0) > 2 * len(lines) + 6:
            return 0
        return max(widths.values(), default=0)

    best = max(candidates, key=agreement)
    if best == "," and "," not in lines[0]:
        decimals = all(re.fullmatch(r"\W*[\d. ]+(,\d+)?\W*", line) for line in lines[1:])
        best = ";" if decimals else best
    # In a file of one column, a comma is part of the cell.
    return best if agreement(best) or best == ";" else "\t"
