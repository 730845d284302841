import numpy as np
import pytest

from densekit.spec.schema import FIRST_LEVEL_CODE, UNSEEN_CODE
from densekit.tabular.features.target_encoding import CategoryStats


def encoded(sizes, n_rare=0):
    """Levels of these sizes decide the target. The rare rows each have a level of their own."""
    rng = np.random.default_rng(0)
    effects = rng.normal(size=len(sizes))
    codes = np.append(
        FIRST_LEVEL_CODE + np.arange(len(sizes)).repeat(sizes), [UNSEEN_CODE] * n_rare
    )
    y = np.append(effects.repeat(sizes), rng.normal(size=n_rare))
    folds, n_codes = np.arange(len(y)) % 5, FIRST_LEVEL_CODE + len(sizes)
    stats = CategoryStats.of(codes.astype(int), n_codes, folds, 5, y[:, None])
    in_training = stats.out_of_fold_means()[0][folds, codes.astype(int)][: sum(sizes)]
    return stats.means()[0, FIRST_LEVEL_CODE:], in_training


@pytest.mark.parametrize(
    ("sizes", "n_rare", "is_used"),
    [([2] * 100, 0, True), ([2] * 100, 400, False), ([2] * 100 + [5] * 40, 400, True)],
)
def test_new_rows_get_a_pairs_mean_only_if_training_rows_had_means(sizes, n_rare, is_used):
    saved, in_training = encoded(sizes, n_rare)
    assert saved[:100].all() == in_training.any() == is_used


def test_rare_values_do_not_make_the_other_levels_seem_alike():
    alone, beside_rare = (encoded([4] * 200, n_rare)[0] for n_rare in (0, 2000))
    assert beside_rare.std() == pytest.approx(alone.std(), rel=0.02)
