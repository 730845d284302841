import numpy as np
import pandas as pd
import polars as pl
import pytest

from densekit.errors import InputError
from densekit.tables import Table, find_giveaways, infer_schema, read_columns, read_target
from densekit.tables.preparation.targets import target_columns


@pytest.mark.parametrize(
    ("y", "labels"),
    [
        (["b", None, "None", "b"], ["None", "b"]),
        (["b", np.nan, "a", "b"], ["a", "b"]),
        (["b", " ", "B", "b"], ["B", "b"]),
        ([10, None, 2, 10], [2, 10]),
        ([True, None, False, True], [False, True]),
        (pd.Series([10, None, 2, 10], dtype="Int64"), [2, 10]),
        (pd.DataFrame({"y": pd.Categorical([10, None, 2, 10])}), [2, 10]),
        (pl.Series(["b", None, "a", "b"], dtype=pl.Enum(["b", "a"])), ["a", "b"]),
    ],
)
def test_labels_are_sorted_and_missing_ones_are_marked(y, labels):
    target = read_target(y, "classification")
    assert [(label, type(label)) for label in target.labels.tolist()] == [
        (v, type(v)) for v in labels
    ]
    assert target.values.tolist() == [1, -1, 0, 1]
    assert target.present.tolist() == [True, False, True, True]


@pytest.mark.parametrize(
    ("y", "task"),
    [
        (["a", "b"], "classification"),
        ([0, 1, 1, 0], "classification"),
        ([2.0, 4.0] * 2, "classification"),
        (list(range(10)) * 2, "classification"),
        ([3, 5, 6, 7, 8] * 9, "regression"),
        (list(range(30)) * 2, "regression"),
        ([0.5, 1.5] * 2, "regression"),
        (np.ones((4, 2), int), "regression"),
    ],
)
def test_the_task_is_judged_from_the_values(y, task):
    assert read_target(y).task == task


def test_several_targets_keep_their_names_and_every_digit():
    target = read_target(pd.DataFrame({"a": [1e9 + 0.25, 1.0], "b": ["1,5", None]}), "regression")
    assert (target.names, target.flat, target.is_whole.tolist()) == (
        ("a", "b"),
        False,
        [True, False],
    )
    assert target.values[0].tolist() == [1e9 + 0.25, 1.5]


@pytest.mark.parametrize(
    ("cells", "task", "expected"),
    [
        (["Yes", "Yes", "y", "no", "NA"], None, ["Yes", "Yes", "Yes", "no", None]),
        (["NA", "US", "DE", ""], None, ["NA", "US", "DE", None]),
        (["01", "02", "01"], None, ["01", "02", "01"]),
        (["1.0", "10", "2"], "classification", [1, 10, 2]),
        (["$1,000.50", "n/a"], None, [1000.5, None]),
        (["007", "010"], "regression", [7, 10]),
    ],
)
def test_a_files_target_is_read_like_its_other_columns(cells, task, expected):
    table = Table(pl.DataFrame({"y": cells}), typed=False)
    assert target_columns(table, ["y"], task).frame["y"].to_list() == expected


@pytest.mark.parametrize(
    ("y", "task", "message"),
    [
        ([None, None], "regression", "no row has a target"),
        ([1.0, np.inf], "regression", "infinite"),
        (["1", "x"], "regression", '"x" is not a number'),
        ([0.5, 1.0], "classification", "Unknown label type"),
        (np.arange(10_001), "classification", "the limit is 10,000"),
        (np.full((3, 2), 2), "classification", "one column for each label"),
        (None, None, "requires y"),
    ],
)
def test_unusable_targets_are_refused(y, task, message):
    with pytest.raises(InputError, match=message):
        read_target(y, task)


@pytest.mark.parametrize("task", ["regression", "classification"])
def test_only_columns_made_from_the_target_are_pointed_out(task):
    random = np.random.default_rng(0)
    cause = random.normal(size=400)
    amount = cause + random.normal(0, 0.3, 400)
    y = np.exp(amount) if task == "regression" else amount > 0
    X = {
        "cause": cause,
        "constant": np.ones(400),
        "many": [f"c{n % 350}" for n in range(400)],
        "made": -3 * amount,
        "renamed": np.where(amount > 0, "up", "down"),
    }
    schema = infer_schema(X)
    found = find_giveaways(read_columns(X, schema), schema, read_target(y, task))
    named = [sentence.split('"')[1] for sentence in found]
    assert named == (["made"] if task == "regression" else ["made", "renamed"])
