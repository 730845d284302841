"""A text file's bytes: decoded, cut into chunks, and held to the limit on a line."""

import codecs
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from densekit.messages import quoted
from densekit.spec.limits import MAX_LINE_BYTES
from densekit.tables.io.unpacking import Content, blocks_of, opened
from densekit.tables.table import MOJIBAKE, Table

_LINES_SEARCHED = 10_000
# Among many numbers, a few accents are too little for a guess between one-byte encodings.
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
_WIDE_ENCODINGS = ["utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
WINDOWS = "Windows-1252"


def with_lines_checked(blocks: Iterable[bytes], origin: Table) -> Iterator[bytes]:
    """Refuse a line over the limit. No block is longer than that."""
    length = 0  # Of the line so far.
    for block in blocks:
        ending = b"\n" if b"\n" in block else b"\r"
        first, last = block.find(ending), block.rfind(ending)
        length += len(block) if first < 0 else first
        if length > MAX_LINE_BYTES:
            raise origin.error(
                f"a line is longer than the limit of {MAX_LINE_BYTES // 2**20} MiB. Check that "
                "this is a table with one row on each line, or save it as Parquet."
            )
        length = length if last < 0 else len(block) - last - 1
        yield block


def line_chunks(
    blocks: Iterable[bytes], size: int, first_lines: int = 0, has_quotes: bool = False
) -> Iterator[bytes]:
    """Yield at least one run of whole lines, each of `size` bytes or a block more.

    The first has `first_lines` further lines, so that it holds all that the layout is judged by.
    """
    parts: list[bytes] = []
    n_bytes = n_lines = 0
    for block in blocks:
        # A carriage return at the very end may be half of a line end.
        end = block.rfind(b"\n") + 1 or block.rfind(b"\r", 0, -1) + 1
        if first_lines and n_bytes >= size:
            n_lines += block.count(b"\n") or block.count(b"\r", 0, -1)
        n_bytes += len(block)
        if end and n_bytes >= size and n_lines >= first_lines:
            chunk = b"".join([*parts, memoryview(block)[:end]])
            cut = _outside_quotes(chunk) if has_quotes else len(chunk)
            parts, first_lines = [chunk[cut:] + block[end:]], 0
            n_bytes, chunk = len(parts[0]), chunk[:cut]
            yield chunk
        else:
            parts.append(block)
    if n_bytes or len(parts) != 1:
        yield b"".join(parts)


def _outside_quotes(lines: bytes) -> int:
    """The last line end after an even number of quotes, if one is near; or else the very last.

    A stray quote, as in 5", misleads this. The reader then finds out, which only costs time.
    """
    end, n_quotes = len(lines), lines.count(b'"') if b'"' in lines else 0
    for _ in range(_LINES_SEARCHED):
        if n_quotes % 2 == 0 or not end:
            break
        start = lines.rfind(b"\n", 0, end - 1) + 1
        n_quotes, end = n_quotes - lines.count(b'"', start, end), start
    return len(lines) if n_quotes % 2 or 2 * end < len(lines) else end


def in_utf8(content: Content, size: int, encoding: str | None, origin: Table) -> Iterator[bytes]:
    """Yield blocks in which a line feed's byte is no part of a letter, as it can be in UTF-16."""
    import chardet

    if encoding is None and b"\0" in (head := next(blocks_of(content, 2**18), b"")):
        found = chardet.detect(head, include_encodings=_WIDE_ENCODINGS)["encoding"]
        encoding = found if found and found.lower() != "utf-8" else None
    blocks = with_lines_checked(blocks_of(content, size), origin)
    if encoding is None:
        yield from blocks
    else:
        with _decoding(origin):
            yield from map(str.encode, codecs.iterdecode(blocks, encoding))


@dataclass
class Decoder:
    """Turns one file into text, whole or a chunk at a time."""

    origin: Table
    encoding: str | None = None  # As the user gave it.
    found: str | None = None  # For the first chunk that was not plain ASCII.

    def decode(self, content: Content) -> str:
        import chardet

        with opened(content) as file:
            data = file.read()
        if self.encoding is None and data.isascii() and b"\0" not in data:
            return data.decode()
        encoding = self.encoding or self.found
        if encoding is None:
            guess = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS)
            encoding = self.found = guess["encoding"] or "utf-8"
        with _decoding(self.origin):
            text = data.decode(encoding).removeprefix("\ufeff")
        if self.found == WINDOWS and (mixed := re.search(MOJIBAKE, text)):
            around = text[max(mixed.start() - 15, 0) : mixed.end() + 15]
            raise self.origin.error(
                f"its text is damaged, or in more than one encoding, near {quoted(around)}."
            )
        return text

    def noted(self, table: Table) -> Table:
        if self.found != WINDOWS:
            return table
        return table.noting("Read as Windows-1252. If letters look wrong, give --encoding.")


@contextmanager
def _decoding(origin: Table) -> Iterator[None]:
    try:
        yield
    except (UnicodeError, LookupError) as error:
        raise origin.error(
            f"this is not a table in a known format, or its text cannot be decoded ({error}). Save "
            "it as CSV in UTF-8, or name its encoding with --encoding (encoding= in Python)."
        ) from error
