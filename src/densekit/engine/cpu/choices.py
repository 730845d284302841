"""Which kernel and layout a shape gets. Each rule compares rough counts of cycles."""

from enum import Enum, auto

import numpy as np

from densekit.engine.cpu.memory import round_up
from densekit.engine.cpu.target import Simd
from densekit.engine.samples import Inputs, SparseRows
from densekit.spec.operations import Operations, Pointwise, Product

# Rows that go through the layers together. It suits tiles and vectors of rows, and is enough to
# repay loading the weights.
BLOCK_ROWS = 192


class InputKind(Enum):
    """How a network's inputs come. The two dense forms give the same results."""

    DENSE = auto()
    MANY_ZEROS = auto()  # Such as pixels or one-hot columns.
    SPARSE = auto()


def kind_of(inputs: Inputs) -> InputKind:
    if isinstance(inputs, SparseRows):
        return InputKind.SPARSE
    if len(inputs) < BLOCK_ROWS:
        return InputKind.DENSE
    glance = inputs[:: len(inputs) // 32]
    return InputKind.MANY_ZEROS if np.count_nonzero(glance) < 0.6 * glance.size else InputKind.DENSE


def prefers_dots(product: Product, simd: Simd) -> bool:
    """Say whether dot products beat a tile whose vectors would be mostly empty."""
    depth, width, lanes = product.n_inputs, product.n_outputs, simd.lanes
    return width < lanes and width * (depth / lanes + 6) < depth


def makes_zeros(operation: Pointwise | None) -> bool:
    return operation is not None and operation.makes_zeros


def skipping_pays(depth: int, width: int, simd: Simd) -> bool:
    """Skipping needs two vector loads a cycle, and a strip that hides the multiplier's latency."""
    return simd.target.vector_bytes >= 32 and depth >= 32 and width > 6 * simd.lanes


def bfloat16_pays(n_rows: int, depth: int, width: int, simd: Simd) -> bool:
    """Both operands are rounded on every call, which only a large enough product repays."""
    able = simd.target.has_bfloat16 and simd.dtype == np.float32
    return able and min(n_rows, depth, width) >= 48


def learns_transposed(operations: Operations, number: int, simd: Simd, batch: int) -> bool:
    """Say whether a layer's gradient is quicker as deltasᵀ·inputs than as inputsᵀ·deltas."""
    product, above = operations.layers[number]
    below = operations.layers[number - 1][1] if number else None

    def cost(left: Pointwise | None, height: int, width: int) -> float:
        skips = makes_zeros(left) and skipping_pays(batch, width, simd)
        return height * round_up(width, simd.lanes) * (0.7 if skips else 1)

    shape = product.n_inputs, product.n_outputs
    return 1.15 * cost(above, *shape[::-1]) < cost(below, *shape)
