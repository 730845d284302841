"""One core's multiply-add peak: independent vector FMAs on registers, with no memory traffic."""

import ctypes
from dataclasses import dataclass

import numpy as np

from benchmarks.timing import best_seconds
from densekit.engine.cpu.compiler.bfloat16 import add_pair_products
from densekit.engine.cpu.compiler.code import Code
from densekit.engine.cpu.compiler.jit import address_of
from densekit.engine.cpu.compiler.target import Simd, current_target
from densekit.engine.cpu.compiler.values import VOID


@dataclass(frozen=True)
class MultiplyAdds:
    n_chains: int
    bfloat16: bool

    def build(self, simd):
        code = Code(simd, n_pointers=1, n_integers=1, result=VOID)
        memory, [repeats] = code.pointers[0].cast(code.real), code.integers
        places = [memory + i * code.lanes for i in range(self.n_chains + 1)]
        factor, sums = places[0].load(), [code.variable(place.load()) for place in places[1:]]
        for _ in code.range(0, repeats):
            for total in sums * 2:
                if self.bfloat16:
                    total.value = add_pair_products(code, factor, factor, total.value)
                else:
                    total.value = factor.multiply_add(factor, total.value)
        for place, total in zip(places[1:], sums, strict=True):
            place.store(total.value)
        code.builder.ret_void()
        return code


def peak_gflops(bfloat16=False, repeats=1_000_000):
    simd = Simd(current_target(), np.dtype(np.float32))
    n_chains = 6 * simd.target.tile_vectors
    address = address_of(MultiplyAdds(n_chains, bfloat16), simd)
    run = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(address)
    values = np.full((n_chains + 1, simd.lanes), 0.5, np.float32)
    seconds = best_seconds({"peak": lambda: run(values.ctypes.data, repeats)}, 10)["peak"]
    assert values[1:].min() > 1000  # The sums really were computed.
    return (8 if bfloat16 else 4) * n_chains * simd.lanes * repeats / seconds / 1e9


def processor_name():
    return current_target().cpu


def main():
    print(f"{processor_name()}: {peak_gflops():.0f} GFLOP/s in float32")
    if current_target().has_bfloat16:
        print(f"{peak_gflops(bfloat16=True):.0f} GFLOP/s in bfloat16")
