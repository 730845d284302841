"""The instruction set to compile for, and the tile that fits its registers."""

import os
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import numpy as np

from densekit.errors import InputError
from densekit.fork_safe import process_lock

TILE_ROWS = 6
_L2_SIZE = Path("/sys/devices/system/cpu/cpu0/cache/index2/size")

LLVM_LOCK = process_lock()  # Held for every call into LLVM.


@dataclass(frozen=True)
class CpuTarget:
    triple: str
    cpu: str
    features: str
    vector_bytes: int
    tile_vectors: int  # TILE_ROWS times this many sums stay in registers.
    has_bfloat16: bool = False
    l2_bytes: int = 512 * 1024  # One core's second-level cache.

    @property
    def operand_bytes(self) -> int:
        """The part of one operand that stays in the second-level cache as the others go by."""
        return self.l2_bytes * 3 // 8

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def has_fma(self) -> bool:
        return self.is_arm or self.has("fma")

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")


class Simd(NamedTuple):
    """A target's vector unit, for one type of float."""

    target: CpuTarget
    dtype: np.dtype[Any]

    @property
    def lanes(self) -> int:
        return self.target.vector_bytes // self.dtype.itemsize

    @property
    def panel(self) -> int:
        """The columns in a tile."""
        return self.lanes * self.target.tile_vectors


_X86_LEVELS = {
    "avx512": ("x86-64-v4", "+avx512f,+avx512vl,+avx512dq,+avx512bw,+avx2,+fma", 64, 4),
    "avx2": ("x86-64-v3", "+avx2,+fma", 32, 2),
}


def targets_for(triple: str) -> dict[str, CpuTarget]:
    """Return the instruction sets of a processor family, best first."""
    generic = CpuTarget(triple, "generic", "", 16, 2)
    if generic.is_arm:
        return {"generic": replace(generic, features="+neon", tile_vectors=4)}
    levels = _X86_LEVELS if generic.is_x86 else {}
    best = {name: CpuTarget(triple, *level) for name, level in levels.items()}
    return {**best, "generic": generic}


def current_target() -> CpuTarget:
    """Return this processor's target, or the one that DENSEKIT_TARGET names."""
    return _target_named(os.environ.get("DENSEKIT_TARGET", ""))


@cache
def _target_named(name: str) -> CpuTarget:
    with LLVM_LOCK:
        features = llvm.get_host_cpu_features().flatten()
        triple, cpu = llvm.get_process_triple(), llvm.get_host_cpu_name()
    usable = {
        level: target
        for level, target in targets_for(triple).items()
        if level == "generic" or set(target.features.split(",")) <= set(features.split(","))
    }
    if l2_bytes := _l2_bytes():
        usable = {level: replace(target, l2_bytes=l2_bytes) for level, target in usable.items()}
    if not name:
        best = next(iter(usable.values()))
        host = replace(best, cpu=cpu, features=features or best.features)
        return replace(host, has_bfloat16=host.has("avx512bf16"))
    if name not in usable:
        raise InputError(f"DENSEKIT_TARGET={name} cannot run here. Use {' or '.join(usable)}.")
    return usable[name]


def _l2_bytes() -> int | None:
    """Only Linux is asked. A larger cache than the limit here is shared among cores."""
    try:
        size = _L2_SIZE.read_text("ascii")
        return min(max(int(size.strip().removesuffix("K")), 256), 2048) * 1024
    except (OSError, ValueError):
        return None
