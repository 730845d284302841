from dataclasses import replace

import llvmlite.binding as llvm
import pytest

from densekit.engine.cpu.compiler import target as targets
from densekit.errors import InputError


@pytest.fixture(params=["host", "avx2", "generic", "widest tile"])
def target(request, monkeypatch):
    """Run the test on each instruction set that this processor has."""
    monkeypatch.delenv("DENSEKIT_TARGET", raising=False)
    host = targets.current_target()
    if request.param == "widest tile":
        if host.vector_bytes == 64:
            pytest.skip("The host has it.")
        # LLVM splits vectors that are too wide, so AVX-512's layouts can be checked anywhere.
        wide = replace(host, vector_bytes=64, tile_vectors=4)
        monkeypatch.setattr(targets, "_target_named", lambda name: wide)
    elif request.param != "host":
        monkeypatch.setenv("DENSEKIT_TARGET", request.param)
    try:
        return targets.current_target()
    except InputError:
        pytest.skip(f"{llvm.get_host_cpu_name()} lacks {request.param}.")
