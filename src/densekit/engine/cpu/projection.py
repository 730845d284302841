"""Computes the `Projected` features of text and sparse columns."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from densekit.engine.cpu.bags import Bags, hashed, padded, product, text_blocks
from densekit.spec.arrays import Array
from densekit.spec.features import Projection

_FEW_TEXTS = 16


class Projector:
    """Turns a column's values, as `Columns` holds them, into (rows, components)."""

    def __init__(self, projection: Projection) -> None:
        self._projection, self._table = projection, padded(projection.weights)
        self._gains = projection.gains.astype(np.float32)
        if (columns := projection.columns) is not None:
            # The last entry stands for every later column. 0 is for those that are not used.
            self._places = np.zeros(columns[-1] + 2, np.int32)
            self._places[columns] = 1 + np.arange(len(columns))

    def __call__(self, values: Any) -> Array:
        if self._projection.columns is not None:
            return self._projected(self._sparse_bags(values))
        return self.of_texts(values["text"].tolist())

    def of_texts(self, texts: Sequence[str]) -> Array:
        if len(texts) <= _FEW_TEXTS:
            return self._projected(hashed(texts, self._gains))
        blocks = (hashed(texts[block], self._gains) for block in text_blocks(texts))
        return np.concatenate([self._projected(bags) for bags in blocks])

    def _sparse_bags(self, matrix: Any) -> Bags:
        places = self._places.take(matrix.indices, mode="clip")
        indices = np.maximum(places - 1, 0)
        values = np.where(places > 0, matrix.data * self._gains[indices], 0)
        return Bags(matrix.indptr.astype(np.int64), indices, values.astype(np.float32))

    def _projected(self, bags: Bags) -> Array:
        scales, centres = self._projection.scales, self._projection.centres
        return np.asarray(product(bags, self._table)[:, : len(scales)] * scales - centres)
