"""A file's bytes, taken out of their compression or of an archive that holds one table."""

import bz2
import gzip
import io
import lzma
import re
import tarfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePath
from typing import IO, Any
from zipfile import ZipFile

from densekit.errors import InputError
from densekit.messages import listed
from densekit.spec.limits import MAX_UNZIPPED_BYTES, MAX_UNZIPPED_RATIO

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


def opened(content: Content) -> IO[bytes]:
    return content.open("rb") if isinstance(content, Path) else io.BytesIO(content)


def size_of(content: Content) -> int:
    return content.stat().st_size if isinstance(content, Path) else len(content)


def blocks_of(content: Content, size: int) -> Iterator[bytes]:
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
