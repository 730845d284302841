"""These tests use the GPU if there is one, and otherwise run its kernel on the processor."""

import shutil
import sys

import pytest
from emulated_gpu import EmulatedGpu

from densekit.engine.cuda import gpu as module
from densekit.errors import UnavailableError


@pytest.fixture(scope="session")
def real_gpu():
    try:
        return module.current_gpu()
    except UnavailableError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def _any_gpu(pytestconfig):
    try:
        return module.current_gpu()
    except UnavailableError:
        if sys.platform != "linux" or not shutil.which("g++"):
            pytest.skip("There is no GPU, and emulating one needs Linux and g++.")
        return EmulatedGpu(pytestconfig.cache.mkdir("emulated_gpu"))


@pytest.fixture
def gpu(_any_gpu, monkeypatch):
    monkeypatch.setattr(module, "current_gpu", lambda: _any_gpu)
    return _any_gpu
