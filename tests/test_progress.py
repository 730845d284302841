import io
from contextlib import redirect_stderr

import numpy as np

import densekit as dk
from densekit.messages import progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_a_log_gets_the_first_text_and_the_last():
    log = io.StringIO()
    with progress(log=log) as show:
        for number in range(1000):
            show(text=str(number))
    lines = log.getvalue().split()
    assert (lines[0], lines[-1]) == ("0", "999") and len(set(lines)) == len(lines) < 1000


def test_a_terminal_gets_a_bar_in_place_of_the_log(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    terminal, log = Terminal(), io.StringIO()
    with redirect_stderr(terminal), progress("Training", live=True, log=log) as show:
        show(0.25)
    assert "Training" in terminal.getvalue() and "25%" in terminal.getvalue()
    assert not log.getvalue()


def test_progress_needs_no_standard_error(capsys):
    with redirect_stderr(None):
        found = dk.approximate(np.square, (0, 1), 1e-2, time_limit=None, verbose=True)
    assert found.converged and not capsys.readouterr().out
