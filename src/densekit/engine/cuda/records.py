"""The data that Python hands to the kernel. `source` declares the same in CUDA, from these."""

from enum import IntEnum, auto
from typing import Any, NamedTuple

import numpy as np

THREADS = 256
SHARED_BYTES = 96 * 1024  # Within every supported GPU's limit; the largest fit two such blocks.
MOST_BLOCKS_PER_PROCESSOR = 2
COUNTER_STRIDE = 32  # Each counter has a cache line to itself.


class TaskKind(IntEnum):
    """What a task does. Those before LEARN work on some of the batch's rows."""

    EMBED = 0
    FORWARD = auto()
    SCORE = auto()
    BACKWARD = auto()
    LEARN = auto()
    LEARN_FRONT = auto()
    GATHER = auto()


class BlockKind(IntEnum):
    COPY = 0
    COSINE = auto()
    RAMPS = auto()
    LOOKUP = auto()


class TileShape(NamedTuple):
    """A thread block's part of a product, and a warp's part of that. Spare warps split the sum."""

    rows: int
    columns: int
    warp_rows: int
    warp_columns: int
    depth: int  # The terms of the sum that are fetched at a time.


_TILES = (
    TileShape(16, 16, 16, 16, 128),
    TileShape(16, 64, 16, 16, 64),
    TileShape(64, 16, 16, 16, 64),
    TileShape(32, 32, 16, 16, 64),
    TileShape(32, 64, 16, 16, 64),
    TileShape(32, 128, 16, 32, 32),
    TileShape(64, 64, 32, 32, 64),
    TileShape(64, 128, 32, 32, 32),
    TileShape(128, 128, 32, 64, 32),
)


def tiles_for(dtype: np.dtype[Any]) -> tuple[TileShape, ...]:
    """Two slabs of a tile's operands must fit in shared memory."""
    most = SHARED_BYTES // (2 * dtype.itemsize)
    return tuple(tile for tile in _TILES if (tile.rows + tile.columns) * tile.depth <= most)


class DeviceMatrix(NamedTuple):
    """Row-major values in a network's memory. A stride of 0 means that there is no matrix.

    Rows are padded with zeros to a multiple of four. On odd steps they lie `flip` further on.
    """

    start: int = 0
    stride: int = 0
    flip: int = 0


def _record(**names: Any) -> np.dtype[Any]:
    return np.dtype(list(names.items()), align=True)


def _each(kind: Any, names: str) -> dict[str, Any]:
    return dict.fromkeys(names.split(), kind)


MATRIX = _record(start=np.int64, stride=np.int32, flip=np.int32)
FACTORS = _record(**_each(np.float64, "rate decay l2"))

MATRICES = ("left", "right", "out", "slope", "extra", "bias", "parameter")
SIZES = (
    *("slot_stride", "n_slots", "kind", "formula", "loss", "normalised", "salt"),
    *("height", "width", "depth", "lanes", "tile", "rows", "columns"),
)

# One tile of one job. Tasks have the same `shape` if their SIZES and strides are the same.
TASK = _record(
    **dict.fromkeys(MATRICES, MATRIX),
    factors=FACTORS,
    **dict.fromkeys(SIZES, np.int32) | {"slot_stride": np.int64},
    **_each(np.int32, "shape row column"),
    # First wait until counter `wait` has had `wait_count` signals for each step up to this one, or
    # the one before if `wait_lag`. Counter 0 means none.
    **_each(np.int32, "wait wait_count wait_lag signal"),
)

# One column of the front's result. Its parameters are rows of `entries` values.
COLUMN = _record(
    parameters=(np.int64, (3,)),
    factors=(FACTORS, (3,)),
    **_each(np.int32, "kind source entries size count"),
)

# One network's call. The fields of type uint64 are addresses.
MEMBER = _record(
    **_each(np.uint64, "memory columns tasks task_starts counters order steps"),
    **_each(np.uint64, "inputs sparse_columns sparse_starts targets weights settings"),
    order_size=np.int64,
    **_each(np.int32, "first_block n_steps n_targets"),
)
