"""All compiler policy: optimisation, the cache on disk, and loading code into the process.

A cached object is named by a digest of all that decides its code: the engine's sources, the
routine with its formulas, the target and llvmlite's version. So the cache cannot be stale.
"""

import hashlib
import os
import sys
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, Protocol

import llvmlite
import llvmlite.binding as llvm
from platformdirs import user_cache_path

from densekit.engine.cpu.code import ENTRY, Code
from densekit.engine.cpu.target import Machine, Target


class Routine(Protocol):
    """Hashable, with a `repr` that tells it from every routine with other code."""

    def __hash__(self) -> int: ...

    def build(self, machine: Machine) -> Code: ...


_lock = threading.Lock()
_addresses: dict[tuple[Routine, Machine], int] = {}
_libraries: list[Any] = []  # Machine code lives as long as its library.

if hasattr(os, "register_at_fork"):
    # Forking while another thread is inside LLVM would leave the child's copy locked.
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


def address_of(routine: Routine, machine: Machine) -> int:
    """Return the address of the routine's code, compiling it only if no process has before."""
    key = routine, machine
    if (address := _addresses.get(key)) is None:
        with _lock:
            if key not in _addresses:
                _addresses[key] = _link(_object_code(routine, machine), machine.target)
            address = _addresses[key]
    return address


def assembly_of(routine: Routine, machine: Machine) -> str:
    """Compile for any target, for inspection."""
    with _lock:
        return str(_target_machine(machine.target).emit_assembly(_optimised(routine, machine)))


def cache_folder() -> Path:
    return Path(os.environ.get("DENSEKIT_CACHE_DIR") or user_cache_path("densekit"))


def _object_code(routine: Routine, machine: Machine) -> bytes:
    identity = f"{_sources_digest()} {llvmlite.__version__} {machine} {routine!r}"
    name = f"{type(routine).__name__}-{hashlib.sha256(identity.encode()).hexdigest()[:40]}.o"
    path = cache_folder() / name
    with suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(stored[32:]).digest() == stored[:32]:
            return stored[32:]
    _say_why_it_waits()
    code = bytes(_target_machine(machine.target).emit_object(_optimised(routine, machine)))
    # With no writable folder, each process compiles. The checksum rejects a half-written file.
    with suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.write_bytes(hashlib.sha256(code).digest() + code)
    return code


@cache
def _say_why_it_waits() -> None:
    print(
        "densekit: compiling kernels for this processor; they are kept for next time.",
        file=sys.stderr,
    )


@cache
def _sources_digest() -> str:
    digest, here = hashlib.sha256(), Path(__file__).parent
    for path in sorted([*here.rglob("*.py"), *here.parent.glob("*.py")]):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def _target_machine(target: Target) -> Any:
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


def _optimised(routine: Routine, machine: Machine) -> Any:
    target_machine = _target_machine(machine.target)
    module = llvm.parse_assembly(str(routine.build(machine).module))
    module.data_layout = str(target_machine.target_data)
    module.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    # Kernels vectorise and unroll themselves.
    options.loop_vectorization = options.slp_vectorization = False
    options.loop_unrolling = options.loop_interleaving = False
    builder = llvm.create_pass_builder(target_machine, options)
    builder.getModulePassManager().run(module, builder)
    return module


def _link(object_code: bytes, target: Target) -> int:
    library = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target_machine(target))
    library.add_object_file(llvm.ObjectFileRef.from_data(object_code))
    library.finalize_object()
    _libraries.append(library)
    return int(library.get_function_address(ENTRY))
