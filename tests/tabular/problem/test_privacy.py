"""No row can be read from a model or its exports."""

import numpy as np
import pandas as pd
import pytest
from quick_fits import QUICK, regressor

import densekit as dk
from densekit.spec.features import Cross
from densekit.spec.schema import UNSEEN_CODE
from densekit.tables import read_columns
from densekit.tables.preparation.roles import Roles
from densekit.tabular.fit import prepare_table
from densekit.tabular.options import TabularOptions

pytestmark = pytest.mark.filterwarnings("ignore::densekit.DensekitWarning")


def survey(n_rows=240):
    """Every tenth answer is its writer's own, and those writers score 3 higher."""
    rng = np.random.default_rng(0)
    own = ["".join(letters) for letters in rng.choice(list("bcdfghklm"), (n_rows // 10, 12))]
    answers = np.array(["fine", "good"] * (n_rows // 2), object)
    answers[::10] = own
    frame = pd.DataFrame({"answer": answers, "x": rng.normal(size=n_rows)})
    return frame.assign(y=frame.x + 3 * frame.answer.isin(own)), own


def saved_column(frame, sample_weight=None, **overrides):
    roles = Roles.of("y", overrides, sample_weight=sample_weight)
    return prepare_table(
        frame, roles, "regression", TabularOptions()
    ).problem.columns.schema.columns[0]


@pytest.fixture(scope="module")
def model():
    return regressor().fit(survey()[0], "y")


@pytest.mark.parametrize("name", ["model.safetensors", "model.c", "model.onnx"])
def test_a_value_of_one_row_is_in_no_file(model, name, tmp_path):
    (dk.save if name.endswith("safetensors") else dk.export)(model, tmp_path / name)
    content = (tmp_path / name).read_bytes().lower()
    assert b"fine" in content
    assert not any(value.encode() in content for value in survey()[1])


def test_a_new_value_is_predicted_as_the_rare_ones_were(model):
    usual, new = model.predict({"answer": ["fine", "something else"], "x": [0, 0]})
    assert (usual, new) == pytest.approx((0, 3), abs=0.4)


def test_training_rows_are_not_said_to_be_unseen(model):
    [notice] = model.notices(survey()[0])
    assert "24 rows with a category that was rare or unseen" in notice


def test_a_column_named_categorical_keeps_every_value():
    frame, own = survey()
    assert set(saved_column(frame, categorical="answer").levels) == {"fine", "good", *own}


@pytest.mark.parametrize("copies", [2, 5])
def test_copies_of_a_row_count_once(copies):
    assert saved_column(pd.concat([survey()[0]] * copies)).levels == ("fine", "good")


def test_equal_rows_of_a_coarse_table_are_not_copies():
    product = np.arange(200) % 40
    frame = pd.DataFrame({"product": [f"p{n}x" for n in product], "price": product * 1.5})
    assert len(saved_column(frame.assign(y=product % 3)).levels) == 40


def test_only_rows_that_are_trained_on_count():
    frame, own = survey()
    frame.loc[1, "answer"] = own[0]
    assert own[0] in saved_column(frame).levels
    assert own[0] not in saved_column(frame, frame.index != 1).levels


def test_a_spelling_of_one_row_is_not_saved_but_still_matches():
    frame = survey()[0]
    frame.loc[[1, 2, 3], "answer"] = ["GOOD.", "Fine", "Fine"]
    column = saved_column(frame)
    assert (column.levels, column.spellings) == (("fine", "good"), ("Fine",))


def test_a_long_value_is_saved_only_if_it_is_common():
    frame, option, story = survey()[0], "a long option " * 9, "a long story " * 9
    frame.loc[1:15, "answer"], frame.loc[21:23, "answer"] = option, story
    assert saved_column(frame).levels == (option.strip(), "fine", "good")


def test_a_stream_counts_over_the_whole_table(tmp_path):
    frame, own = survey(6000)
    pairs = [f"pair {n}" for n in range(100)]
    frame.loc[1:1000:10, "answer"], frame.loc[5001:6000:10, "answer"] = pairs, pairs
    frame.loc[5992] = frame.loc[0]
    frame.to_parquet(tmp_path / "t.parquet", row_group_size=1000)
    model = dk.TabularRegressor(memory_limit="100kB", **QUICK)
    model.fit(tmp_path / "t.parquet", "y", checkpoint=tmp_path / "checkpoint")
    column = model.record_.schema.columns[0]
    assert {*column.levels, *column.spellings} == {"fine", "good", *pairs}
    codes = read_columns(frame, model.record_.schema).values[0]
    assert (codes == UNSEEN_CODE).tolist() == frame.answer.isin(own).tolist()


def test_a_cross_holds_no_mean_of_one_row():
    rng = np.random.default_rng(0)
    a, b = rng.integers(25, size=(2, 1500))
    frame = pd.DataFrame({"a": [f"a{n}x" for n in a], "b": [f"b{n}x" for n in b]})
    record = regressor().fit(frame, rng.normal(size=(25, 25))[a, b]).record_
    means = next(feature for feature in record.features if isinstance(feature, Cross))
    cells = np.dot(means.multipliers, read_columns(frame, record.schema).values)
    counts = np.bincount(cells, minlength=len(means.values))
    assert means.values[counts == 2].all() and (counts == 1).any()
    assert not means.values[counts == 1].any()


def test_a_cell_that_a_warning_quotes_is_not_saved(tmp_path):
    frame = survey()[0]
    frame.loc[0, "answer"] = "M\u00c3\u00bcllerova"
    frame.to_csv(tmp_path / "t.csv", index=False)
    with pytest.warns(dk.DensekitWarning, match="llerova"):
        model = regressor().fit(tmp_path / "t.csv", "y")
    dk.save(model, tmp_path / "model.safetensors")
    assert b"llerova" not in (tmp_path / "model.safetensors").read_bytes()


def test_a_lone_value_that_can_mean_no_value_becomes_a_gap():
    frame = survey()[0].assign(answer=["none", *["fine", "good", "poor"] * 80][:240])
    column = regressor().fit(frame, "y").record_.schema.columns[0]
    assert (column.levels, column.complete) == (("fine", "good", "poor"), False)
