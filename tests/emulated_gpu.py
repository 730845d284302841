"""A stand-in for `Gpu` that compiles the same kernel source with g++ and runs it slowly."""

import ctypes
import hashlib
import subprocess
from pathlib import Path

import numpy as np

from densekit.engine.cuda.gpu import Memory
from densekit.engine.cuda.records import SHARED_BYTES

_HEADER = Path(__file__).with_suffix(".hpp")


class EmulatedGpu:
    """`folder` keeps what has been compiled."""

    n_processors = 6

    def __init__(self, folder):
        self._folder = folder
        self._libraries = {}

    def allocate(self, n_bytes, purpose):
        owner = np.zeros(n_bytes + 16, np.uint8)
        return Memory(owner.ctypes.data + -owner.ctypes.data % 16, owner)

    def staging(self, n_bytes):
        return np.full(n_bytes, 0xFF, np.uint8)

    def copy(self, to, source, n_bytes):
        ctypes.memmove(to, source, n_bytes)

    def most_blocks(self, program):
        return self.n_processors

    def launch(self, program, n_blocks, addresses):
        assert n_blocks <= self.most_blocks(program)
        if program not in self._libraries:
            self._libraries[program] = self._compile(_HEADER.read_text() + program.source())
        arguments = (ctypes.c_void_p * len(addresses))(*addresses)
        stuck = self._libraries[program].launch(n_blocks, SHARED_BYTES, arguments)
        assert not stuck, "The blocks wait for one another for ever."

    def mark(self):
        return lambda: None

    def _compile(self, source):
        path = self._folder / f"{hashlib.sha256(source.encode()).hexdigest()[:20]}.so"
        if not path.exists():
            options = ["-std=c++20", "-O1", "-fno-strict-aliasing", "-shared", "-fPIC", "-w"]
            unfinished = path.with_suffix(f".{id(self)}")
            command = ["g++", *options, "-x", "c++", "-", "-o", unfinished]
            subprocess.run(command, input=source, text=True, check=True)
            unfinished.replace(path)
        return ctypes.CDLL(str(path))
