"""The network shapes that speed is measured on."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np


class Shape(NamedTuple):
    name: str
    sizes: tuple[int, ...]
    batch: int

    @property
    def n_weights(self):
        return sum(a * b for a, b in pairwise(self.sizes))

    @property
    def step_flops(self):
        """A row costs 6 FLOPs per weight, or 4 in the first layer. Padding does not count."""
        return self.batch * (6 * self.n_weights - 2 * self.sizes[0] * self.sizes[1])

    def data(self, n_rows, dtype=np.float32):
        """Return normal inputs and targets."""
        rng = np.random.default_rng(0)
        return tuple(rng.standard_normal((n_rows, self.sizes[i]), dtype) for i in (0, -1))


SHAPES = [
    Shape("tiny", (8, 32, 32, 1), 32),
    Shape("default", (64, 100, 10), 200),
    Shape("narrow", (32, 64, 64, 64, 1), 256),
    Shape("tabular", (64, 256, 256, 256, 1), 256),
    Shape("images", (784, 256, 128, 10), 128),
    Shape("wide", (512, 1024, 1024, 10), 512),
]


def random_shapes(count, seed):
    """Draw shapes with awkward widths and batch sizes."""
    rng = np.random.default_rng(seed)

    def size(low, high):
        return round(float(np.exp(rng.uniform(np.log(low), np.log(high)))))

    for _ in range(count):
        hidden = [size(10, 700) for _ in range(rng.integers(0, 4))]
        sizes, batch = (size(3, 900), *hidden, size(1, 30)), size(8, 600)
        yield Shape(f"{'-'.join(map(str, sizes))}/{batch}", sizes, batch)


def chosen_shapes(n_random, seed):
    return list(random_shapes(n_random, seed)) or SHAPES
