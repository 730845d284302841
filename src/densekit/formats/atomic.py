"""Replacing a file in one step, so that a full disk or a kill leaves the old one whole."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from densekit.errors import DensekitError

PathLike = str | os.PathLike[str]


class WriteError(DensekitError, OSError):
    """A file that could not be written."""


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path with the same suffix; if the block succeeds, it becomes `path`."""
    target = Path(path).expanduser()
    try:
        if target.is_dir():
            raise OSError(errno.EISDIR, "It is a folder")
        if target.exists() and not target.is_file():
            yield target  # A pipe or a device, such as /dev/stdout, must stay what it is.
        else:
            yield from _swap(target.resolve())
    except WriteError:
        raise
    except OSError as error:
        raise WriteError(
            f"{path} could not be written: {error.strerror or error}. "
            "Choose a file in a folder that exists, is writable and has room."
        ) from error


def _swap(target: Path) -> Iterator[Path]:
    if target.exists() and not os.access(target, os.W_OK):
        raise OSError(errno.EACCES, "It is read-only")
    temporary = target.with_name(f".densekit-{os.urandom(6).hex()}{target.suffix}")
    # A private file's new contents must not be readable by others even while they are written.
    temporary.touch(0o600 if target.exists() else 0o666, exist_ok=False)
    try:
        mode = stat.S_IMODE((target if target.exists() else temporary).stat().st_mode)
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.chmod(mode)
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
