"""Which kernel and layout a shape gets. Each rule compares rough counts of cycles."""

from enum import Enum, auto

import numpy as np

from densekit.engine.cpu.compiler.target import Simd
from densekit.engine.cpu.memory import round_up
from densekit.engine.samples import Inputs, SparseRows
from densekit.spec.operations import Operations, Pointwise, Product

LEAST_SAMPLED_ROWS = 192  # Fewer inputs are not worth searching for zeros.


class InputKind(Enum):
    """How a network's inputs come. The dense forms give the same predictions."""

    DENSE = auto()
    IN_PLACE = auto()  # In order and of the working type, so a first layer needs no copy.
    MANY_ZEROS = auto()  # Such as pixels or one-hot columns.
    SPARSE = auto()


def kind_of(inputs: Inputs) -> InputKind:
    if isinstance(inputs, SparseRows):
        return InputKind.SPARSE
    if len(inputs) < LEAST_SAMPLED_ROWS:
        return InputKind.DENSE
    sample = inputs[:: len(inputs) // 32]
    return InputKind.MANY_ZEROS if np.count_nonzero(sample) < 0.6 * sample.size else InputKind.DENSE


def block_rows(simd: Simd) -> int:
    """Return how many rows go through the layers together.

    More repay loading the weights better, until they crowd the second-level cache. A multiple of
    48 suits both tiles and vectors of rows.
    """
    return 48 * (simd.target.l2_bytes // (128 * 1024))


def prefers_dots(product: Product, simd: Simd) -> bool:
    """Say whether dot products beat a tile whose vectors would be mostly empty."""
    depth, width, lanes = product.n_inputs, product.n_outputs, simd.lanes
    return width < lanes and width * (2 * depth / lanes + 6) < depth


def makes_zeros(operation: Pointwise | None) -> bool:
    return operation is not None and operation.makes_zeros


def skipping_pays(depth: int, width: int, simd: Simd, bfloat16: bool) -> bool:
    """Skipping needs two vector loads a cycle, and work that repays a loop of unknown length."""
    n_vectors = -(-width // simd.lanes)
    if bfloat16:
        return n_vectors > 8 and depth >= 48
    if simd.target.vector_bytes < 32:
        return False
    return (n_vectors > 6 and depth >= 16) or (n_vectors > 3 and depth >= 48)


def pairs_fit(simd: Simd, bfloat16: bool) -> bool:
    """Two rows that skip zeros need 32 registers. In bfloat16, one row's sums fill half of them."""
    return simd.target.tile_vectors >= 4 and not bfloat16


def bfloat16_pays(product: Product, simd: Simd, batch: int) -> bool:
    """A layer with few inputs or outputs would gain little, and keeps its precision."""
    able = simd.target.has_bfloat16 and simd.dtype == np.float32
    large = product.n_inputs >= simd.lanes and min(batch, product.n_outputs) >= 8
    return able and large and not prefers_dots(product, simd)


def learns_transposed(
    operations: Operations, number: int, simd: Simd, batch: int, bfloat16: bool
) -> bool:
    """Say whether a layer's gradient is quicker as deltasᵀ·inputs than as inputsᵀ·deltas."""
    product, above = operations.layers[number]
    below = operations.layers[number - 1][1] if number else None

    def cost(left: Pointwise | None, height: int, width: int, when_skipping: float) -> float:
        skips = makes_zeros(left) and skipping_pays(batch, width, simd, bfloat16)
        return height * round_up(width, simd.lanes) * (when_skipping if skips else 1)

    # Training leaves later layers with more zeros, and the deltas have those of the later one.
    transposed = cost(above, product.n_outputs, product.n_inputs, 0.6)
    upright = cost(below, product.n_inputs, product.n_outputs, 0.7)
    # Only a first layer would otherwise need no transposed copy.
    return transposed * (1.05 if below else 1.25) < upright
