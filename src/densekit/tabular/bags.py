"""Text and sparse columns as sparse bags: SciPy matrices whose rows have a length of about 1."""

from hashlib import blake2b
from typing import Any

import numpy as np
from scipy.sparse import csr_array, vstack

from densekit.engine.cpu.bags import hashed, text_blocks
from densekit.spec.arrays import Array
from densekit.spec.ngrams import BUCKET_COUNTS
from densekit.spec.schema import Kind, Schema
from densekit.tabular import portfolio


def bag_places(schema: Schema) -> list[int]:
    return [p for p, c in enumerate(schema.columns) if c.kind in (Kind.TEXT, Kind.SPARSE)]


def bag_sizes(values: Any) -> Array:
    """Return about how many entries each row's bag has."""
    if isinstance(values, np.ndarray):
        return 2 * np.fromiter(map(len, values["text"]), np.int64, len(values))
    return np.asarray(np.diff(values.indptr))


def bag_keys(values: Any) -> Array:
    """Return a 64-bit digest of each row, by which to find copies."""
    if isinstance(values, np.ndarray):
        rows = (text.encode(errors="surrogatepass") for text in values["text"])
    else:
        entries = np.column_stack([values.indices, values.data])
        rows = (row.tobytes() for row in np.split(entries, values.indptr[1:-1]))
    return np.frombuffer(b"".join(blake2b(row, digest_size=8).digest() for row in rows), np.int64)


def text_bags(values: Any) -> tuple[Any, Array, None]:
    """Return the TF-IDF rows, and each bucket's gain. The buckets are as few as the texts allow."""
    texts = values["text"].tolist()
    most = np.ones(BUCKET_COUNTS[-1], np.float32)
    counts = sum(
        (
            np.bincount(hashed(texts[block], most).indices, minlength=len(most))
            for block in text_blocks(texts)
        ),
        np.zeros(len(most), np.int64),
    )
    wanted = portfolio.BUCKETS_PER_NGRAM * np.count_nonzero(counts > 1)
    size = next(n for n in BUCKET_COUNTS if n >= min(wanted, portfolio.MOST_BUCKETS))
    counts = counts.reshape(-1, size).sum(axis=0).clip(max=len(texts))
    gains = 1 + np.log((1 + len(texts)) / (1 + counts))
    gains[1::2] *= portfolio.CHARACTER_GAIN
    gains = gains.astype(np.float16)
    blocks = (hashed(texts[block], gains.astype(np.float32)) for block in text_blocks(texts))
    parts = [
        csr_array(
            (b.values.copy(), b.indices.copy(), b.starts.astype(np.int32)),
            (len(b.starts) - 1, size),
        )
        for b in blocks
    ]
    return vstack(parts, "csr"), gains, None


def sparse_bags(matrix: Any, schema: Schema) -> tuple[Any, Array, Array]:
    """Return the commonest columns, scaled so that rows have a length of about 1, and their gains.

    Columns keep their sizes, which may be TF-IDF weights, unless they are far above the others'.
    Those that are mostly filled are numbers of their own, and would drown the rest.
    """
    used, counts = np.unique(matrix.indices, return_counts=True)
    counts[np.isin(used, schema.sparse_numbers) & (2 * counts >= matrix.shape[0])] = 0
    commonest = np.argsort(-counts, kind="stable")[: portfolio.MOST_SPARSE_COLUMNS]
    used = np.sort(used[commonest[counts[commonest] > 0]]).astype(np.int32)
    bags = matrix[:, used]
    if not len(used):
        return bags, np.zeros(0), used
    sizes = np.sqrt(np.bincount(bags.indices, bags.data**2) / np.bincount(bags.indices))
    gains = 1 / np.maximum(sizes, portfolio.OUTSIZED_COLUMN * np.median(sizes) or 1)
    gains /= np.sqrt(np.square(bags.data * gains[bags.indices]).sum() / bags.shape[0]) or 1
    gains = gains.astype(np.float32)
    bags.data *= gains[bags.indices]
    return bags, gains, used
