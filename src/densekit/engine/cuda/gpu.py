"""The GPU itself: memory, compiling and launching. This is the only importer of CuPy."""

import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from densekit.engine.cuda.records import MOST_BLOCKS_PER_PROCESSOR, SHARED_BYTES, THREADS
from densekit.engine.cuda.source import Program
from densekit.errors import UnavailableError
from densekit.spec.arrays import Array

# Division and square roots within two units in the last place, without a slow path.
OPTIONS = ("--std=c++17", "--prec-div=false", "--prec-sqrt=false")
_LEAST_CAPABILITY = 80
_INSTALL = "Install the extra, as in `pip install \".[cuda]\"`, or use device='cpu'."


class Memory(NamedTuple):
    """Device memory, which lasts as long as `owner` does."""

    address: int
    owner: Any


class Gpu:
    """All work goes in order through the default stream."""

    def __init__(self, cupy: Any, number: int) -> None:
        self._cupy, self._runtime = cupy, cupy.cuda.runtime
        properties = self._runtime.getDeviceProperties(number)
        self.name = properties["name"].decode()
        self.n_processors: int = properties["multiProcessorCount"]
        if 10 * properties["major"] + properties["minor"] < _LEAST_CAPABILITY:
            raise UnavailableError(
                f"device='cuda' needs compute capability 8.0 or more (Ampere or newer), and the "
                f"{self.name} has {properties['major']}.{properties['minor']}. Use device='cpu'."
            )
        if not properties["cooperativeLaunch"]:
            raise UnavailableError(
                f"device='cuda' needs cooperative launches, which the {self.name} does not support "
                "with this driver. Use device='cpu'."
            )
        self._runtime.memGetInfo()  # Fails if other programs leave no room even to connect.
        self.process = os.getpid()
        self._kernels: WeakKeyDictionary[Program, Any] = WeakKeyDictionary()

    def allocate(self, n_bytes: int, purpose: str) -> Memory:
        """Return memory full of zeros."""
        try:
            owner = self._cupy.cuda.alloc(max(n_bytes, 1))
        except self._cupy.cuda.memory.OutOfMemoryError as error:
            free, total = self._runtime.memGetInfo()
            raise UnavailableError(
                f"The GPU is out of memory: {n_bytes / 1e9:,.2f} GB are needed for {purpose}, and "
                f"the {self.name} has {free / 1e9:,.2f} of {total / 1e9:,.2f} GB free. Use fewer "
                "rows, smaller layers or batches, or device='cpu'."
            ) from error
        self._runtime.memsetAsync(owner.ptr, 0, n_bytes, 0)
        return Memory(owner.ptr, owner)

    def staging(self, n_bytes: int) -> Array:
        """Return bytes on the host that the GPU can copy while Python goes on."""
        return np.frombuffer(self._cupy.cuda.alloc_pinned_memory(n_bytes), np.uint8, n_bytes)

    def copy(self, to: int, source: int, n_bytes: int) -> None:
        """Either address may be the host's. Only a copy to or from `staging` ends later."""
        self._runtime.memcpyAsync(to, source, n_bytes, self._runtime.memcpyDefault, 0)

    def most_blocks(self, program: Program) -> int:
        """Return how many of the program's thread blocks can be resident at once."""
        per_processor: int = self._cupy.cuda.driver.occupancyMaxActiveBlocksPerMultiprocessor(
            self._kernel(program).kernel.ptr, THREADS, SHARED_BYTES
        )
        if not per_processor:
            raise UnavailableError(
                f"The GPU's kernel does not fit on a multiprocessor of the {self.name}. "
                "Use device='cpu'."
            )
        return min(per_processor, MOST_BLOCKS_PER_PROCESSOR) * self.n_processors

    def launch(self, program: Program, n_blocks: int, addresses: Sequence[int]) -> None:
        # CuPy would shrink the grid with only a warning, and the blocks would wait for ever.
        if n_blocks > self.most_blocks(program):
            raise ValueError(f"{n_blocks} thread blocks cannot all be resident.")
        kernel = self._kernel(program)
        arguments = tuple(map(np.uint64, addresses))
        stream = self._cupy.cuda.Stream.null
        kernel((n_blocks,), (THREADS,), arguments, shared_mem=SHARED_BYTES, stream=stream)

    def mark(self) -> Callable[[], None]:
        """Return a function that waits for all the work so far."""
        event = self._cupy.cuda.Event(disable_timing=True)
        event.record(self._cupy.cuda.Stream.null)
        wait: Callable[[], None] = event.synchronize
        return wait

    def _kernel(self, program: Program) -> Any:
        if program not in self._kernels:
            # CuPy keeps what it compiles on disk.
            kernel = self._cupy.RawKernel(
                program.source(), "run", OPTIONS, enable_cooperative_groups=True
            )
            try:
                kernel.compile()
            except RuntimeError as error:
                raise UnavailableError(
                    f"CuPy could not compile or load the GPU's kernel ({error}). {_INSTALL}"
                ) from error
            kernel.max_dynamic_shared_size_bytes = SHARED_BYTES
            self._kernels[program] = kernel
        return self._kernels[program]


_gpus: dict[int, Gpu] = {}


def current_gpu() -> Gpu:
    try:
        import cupy
    except ImportError as error:
        raise UnavailableError(
            f"device='cuda' needs CuPy, which could not be imported ({error}). {_INSTALL}"
        ) from error
    if any(gpu.process != os.getpid() for gpu in _gpus.values()):
        raise UnavailableError(
            "CUDA cannot be used in a process that was forked after its parent had used it. "
            "Start the process with multiprocessing's 'spawn' method, or use device='cpu'."
        )
    try:
        number = cupy.cuda.runtime.getDevice()
        return _gpus.get(number) or _gpus.setdefault(number, Gpu(cupy, number))
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise UnavailableError(
            f"device='cuda' found no NVIDIA GPU that it can use ({error}). Check that `nvidia-smi` "
            "shows one, with free memory and a driver for CUDA 13, or use device='cpu'."
        ) from error
