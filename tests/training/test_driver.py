import pytest

from densekit.training.driver import Ending, run


def counting(log, name, n_turns, error=None):
    try:
        for _ in range(n_turns):
            log.append(name)
            yield
        if error:
            raise error
    finally:
        log.append(f"{name} ended")


def test_works_run_together_take_turns():
    log = []
    assert run([counting(log, "a", 2), counting(log, "b", 1)], together=True) is Ending.FINISHED
    assert log == ["a", "b", "a", "b ended", "a ended"]


def test_threads_finish_every_work():
    log = []
    assert run([counting(log, name, 50) for name in "abcde"], n_jobs=3) is Ending.FINISHED
    assert sorted(log) == sorted([*"abcde" * 50, *(f"{name} ended" for name in "abcde")])


def test_a_time_limit_closes_the_first_work_and_starts_no_other():
    log = []
    assert run([counting(log, name, 10**9) for name in "ab"], time_limit=-1) is Ending.OUT_OF_TIME
    assert log == ["a", "a ended"]


def test_an_error_in_one_work_stops_the_others_and_is_raised():
    works = [counting([], "a", 10**9), counting([], "b", 1, ZeroDivisionError)]
    with pytest.raises(ZeroDivisionError):
        run(works, n_jobs=2)
