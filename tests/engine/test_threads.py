import subprocess
import sys
import threading

import pytest

from densekit.engine import threads

WORK = """
def work(n_jobs=2):
    import numpy as np
    import densekit as dk
    X = np.random.default_rng(0).normal(size=(2000, 64)).astype("float32")
    net = dk.MLP([64, 256, 1], random_state=0)
    net.fit(X, X[:, 0], epochs=3, random_state=0, n_jobs=n_jobs)
    return float(np.mean((net(X, n_jobs)[:, 0] - X[:, 0]) ** 2))
"""


def printed_by(script):
    command = [sys.executable, "-W", "ignore", "-c", WORK + script]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=250)
    assert "Traceback" not in ended.stderr, ended.stderr
    return [float(line) for line in ended.stdout.split()]


@pytest.mark.slow
@pytest.mark.parametrize("before", ["", "work()"])
def test_a_thread_that_outlives_the_main_one_can_fit_and_predict(before):
    two_threads, all_cores = printed_by(f"""
import threading
{before}
def late():
    threading.main_thread().join()
    print(work(2), work(None))
threading.Thread(target=late).start()
""")
    assert two_threads == all_cores < 0.5  # A constant would give 1.


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="Needs fork.")
def test_children_forked_while_other_threads_train_do_not_hang():
    expected, *children = printed_by("""
import os, threading
print(work(), flush=True)
over = threading.Event()
def keep_busy():
    while not over.is_set():
        work()
threading.Thread(target=keep_busy).start()
for _ in range(5):
    if not os.fork():
        print(work(), flush=True)
        os._exit(0)
    os.wait()
over.set()
""")
    assert children == [expected] * 5


def test_the_caller_does_the_work_if_no_thread_can_start(monkeypatch):
    def refuse(self):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threads, "_pool", threads._ThreadPool)
    monkeypatch.setattr(threading.Thread, "start", refuse)
    numbers = []
    threads.share(numbers.append, 4)
    assert numbers == [0]


def test_an_error_on_another_thread_reaches_the_caller():
    both = threading.Barrier(2)

    def work(number):
        both.wait(60)
        if number:
            raise KeyError(number)

    with pytest.raises(KeyError):
        threads.share(work, 2)


def test_every_block_is_claimed_once():
    seen = []
    threads.share_blocks(range(0, 5000, 5), seen.extend, 4)
    assert sorted(seen) == list(range(0, 5000, 5))


def test_an_error_leaves_no_block_for_the_other_threads():
    claims = []

    def work(starts):
        claims.append(starts)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        threads.share_blocks(range(100), work, 2)
    assert [list(starts) for starts in claims] == [[]] * len(claims)
