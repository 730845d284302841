"""Keeping each group's rows together, since they are not independent evidence."""

import numpy as np

from densekit.spec.arrays import Array


def group_codes(groups: Array | None) -> Array | None:
    """Number the groups from 0. Return None unless there are two or more to set apart."""
    if groups is None:
        return None
    distinct, codes = np.unique(groups, return_inverse=True)
    return codes if len(distinct) > 1 else None


def group_folds(codes: Array, count: int, rng: np.random.Generator) -> Array:
    """Return each row's fold. Dealing groups largest first, forth and back, keeps folds even."""
    sizes = np.bincount(codes)
    order = np.lexsort((rng.random(len(sizes)), -sizes))
    turn = np.arange(len(sizes)) % (2 * count)
    folds = np.empty(len(sizes), np.int64)
    folds[order] = np.minimum(turn, 2 * count - 1 - turn)
    return folds[codes]


def cross_fitting_folds(
    n_rows: int, count: int, groups: Array | None, *, interleaved: bool = False
) -> list[Array]:
    """Return the positions in each of up to `count` folds of rows that are in random order."""
    every = np.arange(n_rows)
    if (codes := group_codes(groups)) is not None:
        numbers = group_folds(codes, count, np.random.default_rng(0))
        folds = [every[numbers == fold] for fold in range(count)]
    elif interleaved:
        folds = [every[fold::count] for fold in range(count)]
    else:
        folds = np.array_split(every, count)
    return [rows for rows in folds if len(rows)]


def in_row_order(folds: list[Array], values: list[Array]) -> Array:
    """Join values that were worked out for each of these folds."""
    joined = np.concatenate(values)
    return joined[np.argsort(np.concatenate(folds), kind="stable")] if folds else joined
