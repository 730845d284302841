import ctypes
import mmap
import sys

import numpy as np
import pytest
import reference

from densekit.engine.cpu.builtin import address_reader
from densekit.engine.cpu.runner import Runner
from densekit.engine.cpu.target import Simd, current_target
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
    out = runner(X)
    assert (sys.getrefcount(X), sys.getrefcount(out)) == (before, before)
