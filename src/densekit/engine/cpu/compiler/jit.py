"""All compiler policy: optimisation, the cache on disk, and loading code into the process.

A cached object is named by a digest of all that decides its code: the engine's sources, the
routine with its formulas, the target, Python's ABI and llvmlite's version. So the cache cannot be
stale.
"""

import ctypes
import gc
import hashlib
import os
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any, Protocol

import llvmlite
import llvmlite.binding as llvm
from platformdirs import user_cache_path

from densekit.engine.cpu.compiler.code import ENTRY, Code
from densekit.engine.cpu.compiler.target import LLVM_LOCK, CpuTarget, Simd
from densekit.errors import UnavailableError


class Routine(Protocol):
    """Hashable, with a `repr` that tells it from every routine with other code."""

    def __hash__(self) -> int: ...

    def build(self, simd: Simd) -> Code: ...


_PYTHON_FUNCTIONS = (  # All that routines call by name.
    "PyEval_RestoreThread",
    "PyEval_SaveThread",
    "PyLong_AsLongLong",
    "PyLong_FromLongLong",
    "PyObject_CallObject",
    "Py_DecRef",
    "Py_IncRef",
)
NOTICEABLE_SECONDS = 1.0
_compile_seconds: list[float] = []
_addresses: dict[tuple[Routine, Simd], int] = {}
_libraries: list[Any] = []  # Machine code lives as long as its library.


def address_of(routine: Routine, simd: Simd) -> int:
    """Return the address of the routine's code, compiling it only if no process has before."""
    key = routine, simd
    if (address := _addresses.get(key)) is None:
        with LLVM_LOCK:
            if key not in _addresses:
                _require_executable_memory()
                _addresses[key] = _link(_object_code(routine, simd), simd.target)
            address = _addresses[key]
    return address


def assembly_of(routine: Routine, simd: Simd) -> str:
    """Compile for any target, for inspection."""
    with LLVM_LOCK:
        return str(_target_machine(simd.target).emit_assembly(_optimised(routine, simd)))


def cache_folder() -> Path:
    return Path(os.environ.get("DENSEKIT_CACHE_DIR") or user_cache_path("densekit"))


@cache
def _require_executable_memory() -> None:
    try:
        llvm.check_jit_execution()
    except OSError as error:
        raise UnavailableError(
            "densekit compiles its kernels as it runs, but this process may not make memory "
            "executable. Allow that (SELinux's execmem, or systemd's MemoryDenyWriteExecute=no), "
            "or export the model as ONNX or C elsewhere and run the export here."
        ) from error


def _object_code(routine: Routine, simd: Simd) -> bytes:
    if (sources := _sources_digest()) is None:
        return _compiled(routine, simd)
    # Kernels read NumPy's array objects, whose layout depends on Python's ABI.
    identity = f"{sources} {EXTENSION_SUFFIXES[0]} {llvmlite.__version__} {simd} {routine!r}"
    name = f"{type(routine).__name__}-{hashlib.sha256(identity.encode()).hexdigest()[:40]}.o"
    path = cache_folder() / name
    with suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(stored[32:]).digest() == stored[:32]:
            return stored[32:]
    if sum(_compile_seconds) > NOTICEABLE_SECONDS:
        _say_why_it_waits()
    started = time.monotonic()
    code = _compiled(routine, simd)
    _compile_seconds.append(time.monotonic() - started)
    # With no writable folder, each process compiles. The checksum rejects a half-written file.
    with suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.write_bytes(hashlib.sha256(code).digest() + code)
    return code


def _compiled(routine: Routine, simd: Simd) -> bytes:
    return bytes(_target_machine(simd.target).emit_object(_optimised(routine, simd)))


@cache
def _say_why_it_waits() -> None:
    print(
        "densekit: compiling kernels for this processor; they are kept for next time.",
        file=sys.stderr,
    )


@cache
def _sources_digest() -> str | None:
    """Return None if the engine's modules cannot be read, as in some frozen applications."""
    modules = b"".join(_modules_in(files("densekit.engine")))
    return hashlib.sha256(modules).hexdigest() if modules else None


def _modules_in(folder: Traversable) -> Iterator[bytes]:
    """The folder may be in a zip file, and may hold bytecode in place of sources."""
    for entry in sorted(folder.iterdir() if folder.is_dir() else [], key=lambda each: each.name):
        if entry.name.endswith((".py", ".pyc")):
            yield entry.read_bytes()
        elif entry.name not in ("__pycache__", "cuda"):
            yield from _modules_in(entry)


def _target_machine(target: CpuTarget) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu,
        features=target.features,
        opt=2,
        reloc="static" if target.is_x86 else "default",
        codemodel="jitdefault",
        jit=True,
    )


def _source_of(routine: Routine, simd: Simd) -> str:
    """Return LLVM's text. Collecting garbage among its many objects would take most of the time."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        return str(routine.build(simd).module)
    finally:
        if was_collecting:
            gc.enable()


def _optimised(routine: Routine, simd: Simd) -> Any:
    target_machine = _target_machine(simd.target)
    module = llvm.parse_assembly(_source_of(routine, simd))
    module.data_layout = str(target_machine.target_data)
    module.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    # Kernels vectorise and unroll themselves.
    options.loop_vectorization = options.slp_vectorization = False
    options.loop_unrolling = options.loop_interleaving = False
    builder = llvm.create_pass_builder(target_machine, options)
    builder.getModulePassManager().run(module, builder)
    return module


def _link(object_code: bytes, target: CpuTarget) -> int:
    for name in _PYTHON_FUNCTIONS:
        llvm.add_symbol(name, ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value)
    library = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target_machine(target))
    library.add_object_file(llvm.ObjectFileRef.from_data(object_code))
    library.finalize_object()
    _libraries.append(library)
    return int(library.get_function_address(ENTRY))
