import subprocess
import sys

import densekit as dk


def test_importing_the_package_loads_no_large_library():
    script = "import sys, densekit; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"llvmlite", "matplotlib", "numpy", "polars", "sklearn"} & set(loaded)


def test_every_public_name_resolves():
    assert [getattr(dk, name).__name__.split(".")[-1] for name in dk.__all__] == dk.__all__
