import ctypes
import mmap
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import reference

from densekit.engine.cpu.compiler.builtin import address_reader
from densekit.engine.cpu.compiler.target import Simd, current_target
from densekit.engine.cpu.inference.runner import Runner
from densekit.errors import InputError
from densekit.spec.record import Member

FLOAT32 = np.dtype("float32")


def network_and_runner(sizes):
    network = reference.random_network(reference.architecture_of(sizes), FLOAT32)
    return network, Runner([Member(network)], FLOAT32)


def test_small_and_large_jobs_of_either_type_may_follow_one_another():
    network, runner = network_and_runner([7, 20, 2])
    X = np.random.default_rng(0).normal(size=(500, 7)).astype(FLOAT32)
    for rows in (X.astype(float), X[:64], X[:1], X[:64].astype(float), X[:64], X[::9], X[:0], X):
        network.parameters["layer0.weights"] *= 1.1  # Every call reads the weights as they are.
        expected = reference.forward(network.architecture, network.parameters, rows)
        np.testing.assert_allclose(runner(rows), expected, atol=1e-4)


def before_an_unreadable_page(values):
    memory = np.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE), np.uint8)
    guard = ctypes.c_void_p(memory.ctypes.data + mmap.PAGESIZE)
    assert ctypes.CDLL(None).mprotect(guard, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    placed = memory[mmap.PAGESIZE - values.nbytes : mmap.PAGESIZE].view(values.dtype)
    placed[:] = values.ravel()
    return placed.reshape(values.shape)


@pytest.mark.skipif(sys.platform != "linux", reason="Needs mprotect.")
@pytest.mark.usefixtures("target")
def test_an_infinite_input_is_named_and_reads_nothing_past_the_weights():
    network, _ = network_and_runner([3, 5, 17])
    for name, values in network.parameters.items():
        network.parameters[name] = before_an_unreadable_page(values)
    for n_rows in (1, 30):
        X = before_an_unreadable_page(np.full((n_rows, 3), [1, np.inf, 1], FLOAT32))
        with pytest.raises(InputError, match="row 0, column 1 is infinity"):
            Runner([Member(network)], FLOAT32)(X)


def test_compiled_functions_see_an_arrays_data_and_keep_no_reference_to_it():
    address = address_reader(Simd(current_target(), FLOAT32))
    _, runner = network_and_runner([3, 1])
    X = np.ones((9, 3), FLOAT32)[4:5]
    before = sys.getrefcount(X)
    assert address(X) == X.ctypes.data
    for _ in range(2):
        out = runner(X)
        assert (sys.getrefcount(X), sys.getrefcount(out)) == (before, before)


def test_a_few_rows_in_any_form_are_right_after_the_first_call():
    network, runner = network_and_runner([3, 9, 2])
    X = np.random.default_rng(0).normal(size=(8, 3)).astype(FLOAT32)
    unaligned = np.frombuffer(b"." + X[:2].tobytes(), FLOAT32, offset=1).reshape(2, 3)
    forms = [X[:1], X[:4], X[:5], X[:0], X[::2], X[:3].T, X[:2].astype(">f4"), unaligned]
    for rows in (*forms, X[:2].astype(float), X[:2].view(np.recarray)):
        expected = reference.forward(network.architecture, network.parameters, np.asarray(rows))
        np.testing.assert_allclose(runner(rows), expected, atol=1e-5)
    for wrong in (X[0], X[:1, :2], X[None, :1], X[:1] * np.float32("nan")):
        with pytest.raises(InputError):
            runner(wrong)


def test_threads_may_predict_single_rows_at_once():
    _, runner = network_and_runner([20, 300, 300, 2])
    X = np.random.default_rng(0).normal(size=(400, 1, 20)).astype(FLOAT32)
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(runner, X))
    np.testing.assert_equal(together, [runner(row) for row in X])


@pytest.mark.skipif(sys.platform != "linux", reason="Needs mprotect.")
@pytest.mark.usefixtures("target")
@pytest.mark.parametrize("sizes", [[3, 5], [37, 1], [70, 2, 4], [21, 70, 3]])
def test_rows_read_in_place_match_copied_ones_and_nothing_past_them_is_read(sizes):
    network, runner = network_and_runner(sizes)
    for n_rows in (5, 9, 14):
        X = np.random.default_rng(0).normal(size=(n_rows, sizes[0])).astype(FLOAT32)
        found = runner(before_an_unreadable_page(X))
        expected = reference.forward(network.architecture, network.parameters, X)
        np.testing.assert_allclose(found, expected, atol=1e-4)
        np.testing.assert_array_equal(found, runner(X.astype(float)))


@pytest.mark.parametrize("sizes", [[37, 1], [37, 20, 2]])
@pytest.mark.parametrize("value", [np.nan, -np.inf])
def test_a_bad_input_is_found_even_if_its_weights_are_zero(sizes, value):
    network, runner = network_and_runner(sizes)
    network.parameters["layer0.weights"][[0, 36]] = 0
    for row, column in ((0, 0), (1000, 36), (499, 17)):
        X = np.ones((1001, 37), FLOAT32)
        X[row, column] = value
        with pytest.raises(InputError, match=f"row {row}, column {column} is"):
            runner(X)


def test_a_row_gets_the_same_bits_whatever_its_neighbours():
    _, runner = network_and_runner([40, 200, 130, 3])
    X = np.random.default_rng(0).normal(size=(300, 40)).astype(FLOAT32)
    order = np.random.default_rng(1).permutation(300)
    for run in (runner, runner.jacobian):
        np.testing.assert_array_equal(run(X[order]), run(X)[order])


def test_one_row_that_overflows_leaves_the_others_right():
    network, runner = network_and_runner([300, 400, 2])
    X = np.random.default_rng(0).normal(size=(9000, 300)).astype(FLOAT32)
    X[0] = 3e38 * np.sign(network.parameters["layer0.weights"][:, 0])
    expected = reference.forward(network.architecture, network.parameters, X[1:])
    np.testing.assert_allclose(runner(X, 1)[1:], expected, atol=1e-3)
