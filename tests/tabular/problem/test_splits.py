import numpy as np
import pandas as pd
import pytest
from quick_fits import classifier

import densekit as dk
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


@pytest.mark.slow
@pytest.mark.parametrize("by_name", [True, False])
def test_validation_rows_are_weighed_like_the_training_rows(by_name):
    def undersampled(seed):
        """A tenth of the rows are positive, before nine in ten of the others are dropped."""
        rng = np.random.default_rng(seed)
        y = rng.random(2000) < 0.53
        return pd.DataFrame({"x": rng.normal(y), "w": np.where(y, 1, 10)}), y

    (X, y), (X_val, y_val) = undersampled(0), undersampled(1)
    weights = {"sample_weight": X.w, "sample_weight_val": X_val.w}
    weights = {"sample_weight": "w"} if by_name else weights
    model = classifier(ignore="w").fit(X, y, X_val=X_val, y_val=y_val, **weights)
    chances = model.predict_proba(X_val)[:, 1]
    assert np.average(chances, weights=X_val.w) == pytest.approx(0.1, abs=0.02)
    loss = np.average(-np.log(np.where(y_val, chances, 1 - chances)), weights=X_val.w)
    assert model.validation_["score"] == pytest.approx(loss, rel=0.03)
    with pytest.warns(dk.DensekitWarning, match="Give sample_weight_val"):
        model.fit(X, y, X.w, X_val=X_val, y_val=y_val)
