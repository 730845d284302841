"""Replacing a file in one step, so that a full disk or a kill leaves the old one whole."""

import errno
import os
import signal
import stat
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain, count
from pathlib import Path

from densekit.errors import DensekitError

PathLike = str | os.PathLike[str]

_STOPS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
_PAUSES = (0.05, 0.1, 0.2, 0.4, 0.8, 0)  # Seconds after each try to replace a file.
_unfinished: dict[Path, int] = {}  # Each temporary file, and the process that is writing it.


class WriteError(DensekitError, OSError):
    """A file that could not be written."""

    kept: Path | None = None  # Where the finished file is, if it could not take its own name.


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
    with _removed_at_the_end(temporary):
        # A private file's new contents must not be readable by others even while they are written.
        temporary.touch(0o600 if target.exists() else 0o666, exist_ok=False)
        mode = stat.S_IMODE((target if target.exists() else temporary).stat().st_mode)
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.chmod(mode)
        _replace(temporary, target)


def _replace(temporary: Path, target: Path) -> None:
    """Windows refuses while any program has the target open, as a virus scanner briefly does."""
    for pause in _PAUSES:
        with suppress(PermissionError):
            temporary.replace(target)
            return
        time.sleep(pause)
    names = (target.with_name(f"new{number}-{target.name}") for number in chain([""], count(2)))
    kept = temporary.rename(next(name for name in names if not name.exists()))
    error = WriteError(
        f"{target} could not be replaced, most likely because another program has it open. "
        f"The new file was saved as {kept}. Close that program, and rename the new file."
    )
    error.kept = kept
    raise error


@contextmanager
def _removed_at_the_end(temporary: Path) -> Iterator[None]:
    """Remove a file when the block ends, or when a signal ends the process first.

    By default SIGTERM runs no `finally`. A program's own handler is left in place, and Python lets
    only the main thread set one.
    """
    is_main = threading.current_thread() is threading.main_thread()
    unhandled = [stop for stop in _STOPS if is_main and signal.getsignal(stop) is signal.SIG_DFL]
    _unfinished[temporary] = os.getpid()
    try:
        for stop in unhandled:
            signal.signal(stop, _clean_up_and_stop)
        yield
    finally:
        with suppress(OSError):
            temporary.unlink()
        del _unfinished[temporary]
        for stop in unhandled:
            signal.signal(stop, signal.SIG_DFL)


def _clean_up_and_stop(number: int, _: object) -> None:
    for temporary, writer in list(_unfinished.items()):
        if writer == os.getpid():  # A forked child inherits its parent's list.
            with suppress(OSError):
                temporary.unlink()
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    os._exit(128 + number)  # The first process of a container outlives its own signal.
