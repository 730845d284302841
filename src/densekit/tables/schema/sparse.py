"""A wide sparse matrix as a table: its fullest columns as numbers, and then all of it as a bag."""

from dataclasses import replace
from typing import Any

import numpy as np

from densekit.errors import InputError
from densekit.spec.arrays import Array, is_sparse
from densekit.spec.limits import MAX_SPARSE_COLUMNS
from densekit.spec.schema import Column, Kind, Schema
from densekit.tables.cells import as_array
from densekit.tables.table import check_width

NARROW = 256  # Up to this many columns, a sparse matrix is read as a dense one.
_FULL_SHARE = 0.5  # A column that is filled in this share of the rows is a number.
_COMMON_SHARE, _MOST_COMMON = 0.1, 32  # So are a few that are filled less often.


def as_dense(X: Any) -> Array:
    check_width(X.shape[-1])
    return np.asarray(X.toarray())


def sparse_schema(matrix: Any) -> Schema:
    """`matrix` is from `as_compressed`."""
    n_rows, width = matrix.shape
    used, counts = np.unique(matrix.indices, return_counts=True)
    n_common = min(int((counts >= _COMMON_SHARE * n_rows).sum()), _MOST_COMMON)
    n_numbers = np.clip(np.count_nonzero(counts >= _FULL_SHARE * n_rows), n_common, NARROW)
    places = np.sort(used[np.argsort(-counts, kind="stable")[:n_numbers]]).tolist()
    columns = []
    for place, x in zip(places, matrix[:, places].toarray().T, strict=True):
        known = x[~np.isnan(x)] if not np.isnan(x).all() else np.zeros(1)
        number = Column(f"x{place}", Kind.NUMBER)
        columns.append(replace(number, low=float(known.min()), high=float(known.max())))
    bag = Column(f"x0 to x{width - 1}", Kind.SPARSE)
    return Schema((*columns, bag), False, sparse_width=width, sparse_numbers=tuple(places))


def as_compressed(X: Any) -> Any:
    """Return a checked copy as float64 compressed rows, with no entry twice and no stored zero."""
    from scipy.sparse import csr_array

    try:
        matrix = csr_array(X if is_sparse(X) else as_array(X).astype(float), copy=True)
        matrix.check_format()
    except (TypeError, ValueError) as error:
        raise InputError(f"X is not a matrix of numbers, as this model needs: {error}.") from error
    if matrix.ndim != 2 or matrix.dtype.kind == "c":
        raise InputError(
            f"X has shape {matrix.shape} and type {matrix.dtype}. Give a 2D matrix of real numbers."
        )
    if matrix.shape[1] > MAX_SPARSE_COLUMNS:
        raise InputError(
            f"The matrix has {matrix.shape[1]:,} columns and the limit is {MAX_SPARSE_COLUMNS:,}. "
            "Hash its features into fewer."
        )
    matrix = matrix.astype(np.float64, copy=False)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    if (infinite := np.isinf(matrix.data)).any():
        entry = int(infinite.argmax())
        row = np.searchsorted(matrix.indptr, entry, "right") - 1
        raise InputError(
            f"Row {row}, column {matrix.indices[entry]}: the value is infinite. Correct it."
        )
    return matrix


def read_sparse(X: Any, schema: Schema) -> list[Any]:
    """Return the values of the schema's columns. In the bag, a missing value counts as zero."""
    matrix = as_compressed(X)
    if matrix.shape[1] != schema.sparse_width:
        raise InputError(
            f"X has {matrix.shape[1]} features, but densekit is expecting {schema.sparse_width} "
            "features as input. Give the same columns as in training, in the same order."
        )
    numbers = matrix[:, list(schema.sparse_numbers)].toarray(order="F")
    matrix.data[np.isnan(matrix.data)] = 0
    return [*numbers.T, matrix]
