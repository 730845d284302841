import numpy as np
import pytest

from densekit.tabular.problem.splits import cross_fitting_folds, in_row_order


@pytest.mark.parametrize("count", [2, 4, 50])
def test_no_group_lies_in_two_folds(count):
    groups = np.random.default_rng(0).integers(20, size=500) * 1e17
    folds = cross_fitting_folds(500, count, groups)
    assert len(folds) == min(count, 20)
    assert sum(len(set(groups[rows])) for rows in folds) == 20
    np.testing.assert_array_equal(in_row_order(folds, [groups[rows] for rows in folds]), groups)


@pytest.mark.parametrize("groups", [None, np.zeros(5)])
def test_rows_are_split_when_groups_cannot_be(groups):
    assert [rows.tolist() for rows in cross_fitting_folds(5, 2, groups)] == [[0, 1, 2], [3, 4]]
