import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest

from densekit.formats.atomic import WriteError, replacing

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files and signals")


@pytest.fixture
def old(tmp_path):
    path = tmp_path / "model.bin"
    path.write_text("old")
    return path


def write(path, text):
    with replacing(path) as temporary:
        temporary.write_text(text)


def run_writer(path, setup, then):
    script = f"""
import os, resource, signal, sys
from densekit.formats.atomic import replacing
{setup}
with replacing(sys.argv[1]) as temporary:
    temporary.write_bytes(bytes(100_000))
    {then}
"""
    return subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True)


def test_an_interrupted_write_leaves_only_the_old_file(old):
    with pytest.raises(KeyboardInterrupt), replacing(old) as temporary:
        temporary.write_text("half")
        raise KeyboardInterrupt
    assert [path.read_text() for path in old.parent.iterdir()] == ["old"]


@posix
def test_running_out_of_room_leaves_only_the_old_file(old):
    result = run_writer(old, "resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))", "")
    assert f"{old} could not be written" in result.stderr
    assert [path.read_text() for path in old.parent.iterdir()] == ["old"]


@posix
def test_a_kill_leaves_the_old_file_whole(old):
    assert run_writer(old, "", "os.kill(os.getpid(), 9)").returncode == -signal.SIGKILL
    assert old.read_text() == "old"


@posix
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_signal_to_stop_leaves_only_the_old_file(old, name):
    setup = f"signal.signal(signal.{name}, signal.SIG_DFL)"
    result = run_writer(old, setup, f"signal.raise_signal(signal.{name})")
    assert result.returncode == -getattr(signal, name)
    assert [path.read_text() for path in old.parent.iterdir()] == ["old"]


@posix
def test_a_programs_own_handler_still_decides(old):
    setup = "signal.signal(signal.SIGTERM, lambda *_: print('later'))"
    result = run_writer(old, setup, "signal.raise_signal(signal.SIGTERM)")
    assert (result.returncode, result.stdout, old.stat().st_size) == (0, "later\n", 100_000)


def test_the_handler_is_put_back(old):
    before = signal.getsignal(signal.SIGTERM)
    with replacing(old), replacing(old.with_name("other")):
        pass
    assert signal.getsignal(signal.SIGTERM) == before


@posix
def test_a_new_file_has_ordinary_permissions_and_an_old_one_keeps_its_own(old):
    new = old.with_name("new.bin")
    write(new, "new")
    assert new.stat().st_mode == old.stat().st_mode
    old.chmod(0o640)
    write(old, "new")
    assert (old.read_text(), old.stat().st_mode & 0o777) == ("new", 0o640)


@posix
def test_a_link_is_written_through(old):
    link = old.with_name("latest.bin")
    link.symlink_to(old)
    write(link, "new")
    assert link.is_symlink() and old.read_text() == "new"


@posix
def test_a_pipe_stays_a_pipe(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    with ThreadPoolExecutor() as pool:
        received = pool.submit(pipe.read_text)
        write(pipe, "new")
    assert received.result() == "new" and pipe.is_fifo()


@pytest.mark.parametrize(("name", "cause"), [(".", "folder"), ("absent/file", "No such")])
def test_a_path_that_cannot_be_a_file_is_named(tmp_path, name, cause):
    with pytest.raises(WriteError, match=f"could not be written: .*{cause}"):
        write(tmp_path / name, "new")


@pytest.mark.parametrize("n_refusals", [2, 100])
def test_finished_work_outlasts_a_file_that_is_held_open(tmp_path, monkeypatch, n_refusals):
    refusals = iter(range(n_refusals))

    def refuse(source, target, real=os.replace):
        if next(refusals, None) is not None:
            raise PermissionError(13, "Access is denied")  # As Windows does.
        real(source, target)

    for name in "a.csv", "new-a.csv":
        (tmp_path / name).write_text("old")
    monkeypatch.setattr(os, "replace", refuse)
    monkeypatch.setattr(time, "sleep", lambda _: None)
    message = r"another program has it open.*new2-a\.csv"
    expecting = pytest.raises(OSError, match=message) if n_refusals > 2 else nullcontext()
    with expecting, replacing(tmp_path / "a.csv") as temporary:
        temporary.write_text("new")
    expected = {"a.csv": "old", "new2-a.csv": "new"} if n_refusals > 2 else {"a.csv": "new"}
    assert {p.name: p.read_text() for p in tmp_path.iterdir()} == {"new-a.csv": "old"} | expected
