import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import densekit
from densekit.engine.cpu.compiler.jit import assembly_of
from densekit.engine.cpu.compiler.target import Simd, current_target, targets_for
from densekit.engine.cpu.kernels.products import ForwardProduct, Method
from densekit.engine.cpu.loops import _StepLoopRoutine
from densekit.errors import InputError
from densekit.formulas.expression import trace

SCRIPT = "import densekit as dk; print(dk.Dense.from_weights([[1.0]], None, 'tanh')([0.5])[0])"
# By default these processes announce any compiling, however brief.
EAGER = (
    "import os; from densekit.engine.cpu.compiler import jit; "
    "jit.NOTICEABLE_SECONDS = float(os.environ.get('NOTICEABLE', -1)); "
)


def start(cache, before="", **environment):
    environment = {**os.environ, "DENSEKIT_CACHE_DIR": str(cache), **environment}
    return subprocess.Popen(
        [sys.executable, "-c", before + EAGER + SCRIPT],
        env=environment,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )


def outcome(process):
    """Return the value printed, and whether the process said that it compiled."""
    out, err = process.communicate()
    assert process.returncode == 0, err
    return float(out), "compiling" in err


RIGHT = pytest.approx(np.tanh(0.5))


@pytest.mark.slow
def test_processes_may_compile_at_once_and_later_ones_compile_nothing(tmp_path):
    together = [outcome(process) for process in [start(tmp_path), start(tmp_path)]]
    assert [value for value, _ in together] == [RIGHT, RIGHT]
    assert any(compiled for _, compiled in together)
    assert outcome(start(tmp_path)) == (RIGHT, False)
    for path in tmp_path.iterdir():
        path.write_bytes(path.read_bytes()[:-9])
    assert outcome(start(tmp_path)) == (RIGHT, True)


@pytest.mark.slow
def test_a_short_wait_for_the_compiler_is_not_announced(tmp_path):
    assert outcome(start(tmp_path, NOTICEABLE="600")) == (RIGHT, False)
    assert any(tmp_path.iterdir())


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.slow
def test_the_cache_never_serves_code_from_older_sources(tmp_path, zipped):
    copy = shutil.copytree(
        Path(densekit.__file__).parent,
        tmp_path / "src" / "densekit",
        ignore=shutil.ignore_patterns("__pycache__"),
    )

    def after_replacing(file, old, new):
        text = (copy / file).read_text(encoding="utf-8")
        assert old in text
        (copy / file).write_text(text.replace(old, new), encoding="utf-8")
        path = shutil.make_archive(tmp_path / "all", "zip", copy.parent) if zipped else copy.parent
        return outcome(start(tmp_path / "cache", PYTHONPATH=str(path)))[0]

    assert after_replacing("errors.py", "", "") == RIGHT
    assert (
        after_replacing("formulas/activations.py", "return tanh(z)", "return 2 * tanh(z)") / 2
        == RIGHT
    )
    assert (
        after_replacing("engine/cpu/compiler/elementary.py", "return grown /", "return 2 * grown /")
        / 4
        == RIGHT
    )


@pytest.mark.slow
def test_pythons_with_different_abis_share_no_code(tmp_path):
    other = (
        "import importlib.machinery as m; m.EXTENSION_SUFFIXES = ['.t.so', *m.EXTENSION_SUFFIXES];"
    )
    assert outcome(start(tmp_path)) == (RIGHT, True)
    assert outcome(start(tmp_path, other)) == (RIGHT, True)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="Needs prctl.")
def test_without_executable_memory_there_is_an_error_and_no_crash(tmp_path):
    # PR_SET_MDWE is what systemd's MemoryDenyWriteExecute uses.
    deny = "import ctypes, sys; ctypes.CDLL(None).prctl(65, 1, 0, 0, 0) and sys.exit(77);"
    process = start(tmp_path, deny)
    _, err = process.communicate()
    if process.returncode == 77:
        pytest.skip("This Linux is older than 6.3.")
    assert process.returncode == 1
    assert re.search("UnavailableError: .*may not make memory executable", err)


@pytest.mark.slow
def test_no_writable_cache_folder_is_needed(tmp_path):
    (tmp_path / "file").touch()
    assert outcome(start(tmp_path / "file" / "cache")) == (RIGHT, True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("triple", "level", "dtype", "instruction"),
    [
        ("aarch64-unknown-linux-gnu", "generic", "float32", r"fmla\s+v\d+\.4s"),
        ("aarch64-unknown-linux-gnu", "generic", "float64", r"fmla\s+v\d+\.2d"),
        ("x86_64-unknown-linux-gnu", "avx512", "float32", r"vfmadd\d+ps\s.*%zmm"),
    ],
)
def test_vector_code_is_generated_for_other_processors(triple, level, dtype, instruction):
    simd = Simd(targets_for(triple)[level], np.dtype(dtype))
    assert (
        len(
            re.findall(
                instruction,
                assembly_of(ForwardProduct(Method.DENSE, trace(lambda z, _: z, 2)), simd),
            )
        )
        > 100
    )
    assert re.search("FPCR|ldmxcsr", assembly_of(_StepLoopRoutine(), simd))


def test_an_unknown_target_is_refused(monkeypatch):
    monkeypatch.setenv("DENSEKIT_TARGET", "z80")
    with pytest.raises(InputError, match="generic"):
        current_target()
