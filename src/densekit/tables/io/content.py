"""A file's bytes: unpacked, decoded, cut into chunks, and held to the limit on a line."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import tarfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import IO, Any
from zipfile import ZipFile

from densekit.errors import InputError
from densekit.messages import listed, quoted
from densekit.spec.limits import MAX_LINE_BYTES, MAX_UNZIPPED_BYTES, MAX_UNZIPPED_RATIO
from densekit.tables.table import MOJIBAKE, ReadOptions, Table

Content = Path | bytes

BLOCK_BYTES = 2**22
PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
TABLE_SUFFIXES = (".csv", ".tsv", *PARQUET_SUFFIXES, ".jsonl", ".ndjson", ".xlsx")
_MOST_LAYERS = 4  # A workbook, compressed, in a compressed archive.
_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d1AY&SY": bz2.open,
    rb"\xfd7zXZ\0": lzma.open,
}

_LINES_SEARCHED = 10_000
# Among many numbers, a few accents are too little for a guess between one-byte encodings.
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
_WIDE_ENCODINGS = ["utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
_WINDOWS = "Windows-1252"


def opened(content: Content) -> IO[bytes]:
    return content.open("rb") if isinstance(content, Path) else io.BytesIO(content)


def size_of(content: Content) -> int:
    return content.stat().st_size if isinstance(content, Path) else len(content)


def _blocks(content: Content, size: int) -> Iterator[bytes]:
    """Yield the unpacked bytes, `size` at a time."""
    with unpacking(content) as (file, _):
        yield from iter(lambda: file.read(size), b"")


@contextmanager
def unpacking(content: Content) -> Iterator[tuple[IO[bytes], str | None]]:
    """Yield the table's stream, and its name in an archive: "" if compressed, None if plain."""
    with ExitStack() as stack:
        file, name = stack.enter_context(opened(content)), None
        for _ in range(_MOST_LAYERS):
            start = file.read(512)
            file.seek(0)
            if found := [read for mark, read in _DECOMPRESSORS.items() if re.match(mark, start)]:
                file, name = stack.enter_context(found[0](file)), name or ""
            elif start[257:263] in (b"ustar\0", b"ustar "):
                tar = stack.enter_context(tarfile.open(fileobj=file, mode="r:"))
                for member in tar:
                    _check_size(member.offset + member.size, content)
                name = _only_table([member.name for member in tar if member.isfile()])
                file = tar.extractfile(name) or file
            elif start.startswith(b"PK\x03\x04"):
                archive = stack.enter_context(ZipFile(file))
                _check_size(sum(part.file_size for part in archive.infolist()), content)
                names = [part.filename for part in archive.infolist() if not part.is_dir()]
                if not any(re.match(r"(?i)xl[/\\]workbook\.|content\.xml", n) for n in names):
                    file = stack.enter_context(archive.open(name := _only_table(names)))
                file.seek(0)
        yield file, name


def is_hidden(path: PurePath) -> bool:
    """Whether a file is bookkeeping, such as Spark's _SUCCESS, __MACOSX or Excel's ~$ locks."""
    return any(part.startswith(("_", ".", "~$")) for part in path.parts)


def is_table(name: str) -> bool:
    """Whether a file's name has the suffix of a table."""
    return name.lower().removesuffix(".gz").endswith(TABLE_SUFFIXES)


def _only_table(members: list[str]) -> str:
    names = [name for name in members if not is_hidden(PurePath(name))] or members
    names = list(filter(is_table, names)) or names  # Not the notes beside a table.
    if len(names) != 1:
        held = listed(names, 12) or "no file"
        raise InputError(f"the archive holds {held}. Unpack it, and name a table or the folder.")
    return names[0]


def _check_size(n_bytes: int, content: Content) -> None:
    if n_bytes > max(MAX_UNZIPPED_BYTES, MAX_UNZIPPED_RATIO * size_of(content)):
        raise InputError(
            f"it unpacks to {n_bytes // 10**6:,} MB, and the limit is "
            f"{MAX_UNZIPPED_BYTES // 10**6} MB or {MAX_UNZIPPED_RATIO} times its size. "
            "Save the table as plain CSV."
        )


def whole(content: Content, origin: Table, is_packed: bool, is_lines: bool) -> Content:
    """The content unpacked, if none of its lines is too long."""
    blocks = _blocks(content, BLOCK_BYTES)
    blocks = with_lines_checked(blocks, origin) if is_lines else blocks
    if is_packed:
        (unpacked := io.BytesIO()).writelines(blocks)
        return unpacked.getvalue()
    if is_lines and size_of(content) > MAX_LINE_BYTES:
        deque(blocks, maxlen=0)  # Only to check the lines.
    return content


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


@dataclass
class TextFile:
    """Turns one file into text, whole or a chunk at a time."""

    content: Content
    origin: Table
    options: ReadOptions
    size: int | None  # Of a chunk, if the file is not read whole.
    found: str | None = None  # The encoding of the first chunk that was not plain ASCII.

    @property
    def encoding(self) -> str | None:
        """What is known of the encoding of `chunks`. Reading in chunks applies the user's."""
        return self.found if self.size else self.options.encoding or self.found

    def chunks(self, has_quotes: bool = False) -> Iterable[Content]:
        if self.size is None:
            return [self.content]
        blocks = self._recoded(min(self.size // 4, BLOCK_BYTES))
        return line_chunks(blocks, self.size, self.options.n_top, has_quotes)

    def _recoded(self, size: int) -> Iterator[bytes]:
        """Yield blocks in which no letter holds a line feed's byte, as one can in UTF-16."""
        import chardet

        encoding = self.options.encoding
        if encoding is None and b"\0" in (head := next(_blocks(self.content, 2**18), b"")):
            found = chardet.detect(head, include_encodings=_WIDE_ENCODINGS)["encoding"]
            encoding = found if found and found.lower() != "utf-8" else None
        blocks = with_lines_checked(_blocks(self.content, size), self.origin)
        with _decoding(self.origin):
            yield from map(str.encode, codecs.iterdecode(blocks, encoding)) if encoding else blocks

    def decode(self, content: Content) -> str:
        import chardet

        with opened(content) as file:
            data = file.read()
        if self.encoding is None and data.isascii() and b"\0" not in data:
            return data.decode()
        if (encoding := self.encoding) is None:
            guess = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS)
            encoding = self.found = guess["encoding"] or "utf-8"
        with _decoding(self.origin):
            text = data.decode(encoding).removeprefix("\ufeff")
        if self.found == _WINDOWS and (mixed := re.search(MOJIBAKE, text)):
            around = text[max(mixed.start() - 15, 0) : mixed.end() + 15]
            raise self.origin.error(
                f"its text is damaged, or in more than one encoding, near {quoted(around)}."
            )
        return text

    def noted(self, table: Table) -> Table:
        if self.found != _WINDOWS:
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
