"""Target encoding: a category with too many levels to learn one by one, as each level's mean.

The means are shrunk towards the whole's, by empirical Bayes (Micci-Barreca, 2001), and cross
fitted: a training row gets the mean of the other folds, so that its input holds no answer.
"""

from dataclasses import dataclass

import numpy as np

from densekit.spec.arrays import Array
from densekit.spec.schema import FIRST_LEVEL_CODE

_ENCODING_GAIN = 2.0  # A category seldom explains more than half of the target's spread.
_TEACHING_SHARE = 0.25  # Rows of larger levels that teach what a mean says, for each row of a pair.


@dataclass(frozen=True, eq=False)
class CategoryStats:
    """All that a category's inputs are computed from. The sums of two chunks simply add up."""

    sums: Array  # (codes, folds, encoding targets, 3): of each target to the powers 0, 1 and 2.

    @classmethod
    def of(
        cls, codes: Array, n_codes: int, folds: Array, n_folds: int, targets: Array
    ) -> "CategoryStats":
        cells, size = codes.astype(np.int64) * n_folds + folds, n_codes * n_folds
        counts = np.bincount(cells, minlength=size)
        sums = [
            (counts, np.bincount(cells, y, size), np.bincount(cells, y * y, size))
            for y in targets.T
        ]
        return cls(np.array(sums).transpose(2, 0, 1).reshape(n_codes, n_folds, len(sums), 3))

    @property
    def counts(self) -> Array:
        return np.asarray(self.sums[:, :, 0, 0].sum(axis=1))

    def recoded(self, codes: Array, n_codes: int) -> "CategoryStats":
        """Add up the levels that share a new code. The order is fixed, so a resumed fit matches."""
        totals = np.zeros((n_codes, *self.sums.shape[1:]))
        np.add.at(totals, codes, self.sums)
        return CategoryStats(totals)

    def means(self) -> Array:
        """Return (encoding targets, codes), for new rows. One row's target is never given out.

        Nor is a pair's mean, unless training rows have shown the networks what such means say.
        """
        counts = self.counts[FIRST_LEVEL_CODE:]
        n_taught, n_paired = counts[counts >= self._least_rows].sum(), counts[counts == 2].sum()
        least = 2 if n_taught >= _TEACHING_SHARE * n_paired else 3
        return np.where(self.counts >= least, _shrunk_means(self.sums.sum(axis=1)), 0)

    def out_of_fold_means(self) -> Array:
        """Return (encoding targets, folds, codes), for the training rows."""
        total = self.sums.sum(axis=1)
        by_fold = [_shrunk_means(total - own) for own in self.sums.transpose(1, 0, 2, 3)]
        return np.stack(by_fold, axis=1, dtype=np.float32) * (self.counts >= self._least_rows)

    @property
    def _least_rows(self) -> int:
        """Of a level whose training rows learn from each other.

        A new row learns nothing from just one other, so a pair's rows would flatter the score.
        But if most rows come in pairs, that is by design, and new rows will meet pairs too.
        """
        return 2 if self.counts[self.counts == 2].sum() > self.counts.sum() / 2 else 3

    def frequencies(self) -> Array:
        # A training row counts itself and a new row does not, so the rarest levels count as none.
        logs = np.log(np.maximum(self.counts, 2))
        return np.asarray((logs - np.average(logs, weights=self.counts)) / 2)


def _shrunk_means(stats: Array) -> Array:
    return np.array([_shrunk(*own.T) for own in stats.transpose(1, 0, 2)])


def _shrunk(counts: Array, sums: Array, squares: Array) -> Array:
    """Each level's mean, pulled towards the whole's by as much as the levels' differences allow."""
    centre = sums.sum() / max(counts.sum(), 1)
    sums, squares = sums - centre * counts, squares - centre * (2 * sums - centre * counts)
    # The mean product of two rows of one level estimates the variance between levels. The rows
    # that share the code for rare values are of many levels, and say nothing of that.
    products = ((sums**2 - squares) / np.maximum(counts, 1))[FIRST_LEVEL_CODE:]
    n_others = np.maximum(counts - 1, 0)[FIRST_LEVEL_CODE:].sum()
    between = np.clip(products.sum() / max(n_others, 1), 1e-3, 0.9)
    return np.asarray(_ENCODING_GAIN * sums / (counts + (1 - between) / between))
