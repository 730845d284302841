import datetime as dt
from dataclasses import replace
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from random_records import table_record

import densekit as dk
from densekit.formats.model_file import read_record, write_record
from densekit.formulas.losses import SOFTMAX_LINK
from densekit.spec.record import Classes
from densekit.tables import Table, read_target
from densekit.tables.preparation.targets import target_columns

DAYS = pd.to_datetime(["1999-12-31", "2020-01-01", "2021-07-01"])
ORDER = [2, 0, 1, 0]
LABELS = [
    np.array([3, 20, 100], np.uint8),
    np.array([3, 20, 100], np.float32),
    DAYS.to_numpy().astype("M8[D]"),
    DAYS.to_numpy().astype("M8[ns]"),
    np.array([3, 20, 100], "m8[h]"),
    *(
        pd.Series(values)
        for values in (
            DAYS,
            DAYS.date,
            DAYS.tz_localize("Europe/Paris"),
            DAYS.to_period("Q"),
            pd.IntervalIndex.from_breaks([-9, 2, 10, 100]),
            pd.IntervalIndex.from_breaks(pd.date_range("2020", periods=4), closed="left"),
            pd.cut([-1, 5, 50], [-9, 2.5, 10, 100]),
            pd.Categorical(pd.to_timedelta([3, 20, 100], "D")),
            [dt.time(3), dt.time(20), dt.time(21, 30)],
            [Decimal(3), Decimal(20), Decimal(100)],
            [UUID(int=n) for n in range(3)],
            [b"a", b"b", b"c"],
        )
    ),
    pd.Series([3, 20, 100], dtype="Int16"),
    pd.Series([dt.timedelta(n) for n in (3, 20, 100)], dtype=object),
    pd.Series(DAYS.tz_localize("Asia/Tokyo").to_pydatetime(), dtype=object),
]


@pytest.mark.parametrize("given", LABELS, ids=lambda labels: type(labels[0]).__name__)
def test_labels_keep_their_type_and_order_through_a_file(given, tmp_path):
    y = given[ORDER]
    target = read_target(y, "classification")
    assert target.values.tolist() == ORDER
    record = replace(table_record(3, SOFTMAX_LINK, None), target=Classes(target.labels))
    write_record(record, tmp_path / "model")
    for labels in (target.labels, read_record(tmp_path / "model").target.labels):
        assert (labels[target.values] == y).all()
        assert list(map(repr, labels)) == list(map(repr, target.labels))
        assert type(labels[0]) is type(np.asarray(given)[0])


@pytest.mark.slow
def test_a_classifier_predicts_and_scores_labels_of_any_type():
    X = np.linspace(-1, 1, 60)[:, None] + np.random.default_rng(0).normal(0, 0.2, (60, 2))
    y = pd.cut(pd.Series(np.linspace(-1, 1, 60)), [-2, 0, 2])
    model = dk.TabularClassifier(effort="fast", random_state=0, n_jobs=1).fit(X, y)
    assert model.score(X, y) == np.mean(model.predict(X) == y) > 0.8


@pytest.mark.parametrize("library", [pl.Series, pa.array, list, lambda v: pl.DataFrame({"y": v})])
@pytest.mark.parametrize("values", [list(DAYS.date), [3, 20, 100], ["a", "b", "c"]])
def test_labels_from_other_libraries(library, values):
    target = read_target(library([values[n] for n in ORDER] + [None]), "classification")
    assert (target.labels.tolist(), target.values.tolist()) == (values, [*ORDER, -1])


@pytest.mark.parametrize("given", LABELS[:-3], ids=lambda labels: type(labels[0]).__name__)
def test_labels_are_found_again_by_value_and_by_their_text(given):
    labels = read_target(given, "classification").labels
    for y in (given[[2, 1]], Classes(labels).texts[:0:-1]):
        target, unknown = read_target(y, "classification").recoded(labels)
        assert (target.values.tolist(), unknown) == ([2, 1], [])
        assert target.labels is labels


def test_unknown_labels_are_listed_and_stay_present():
    known = np.array(["no", "yes"], object)
    target, unknown = read_target(["Yes", None, "maybe", "no"], "classification").recoded(known)
    assert (target.values.tolist(), unknown) == ([1, -1, -1, 0], ["maybe"])
    assert target.present.tolist() == [True, False, True, True]


def test_class_codes_that_differ_in_zeros_are_different_classes():
    for codes in (["01", "001", "1", "A"], ["01", "001", "1"], ["0", "00"]):
        table = target_columns(Table(pl.DataFrame({"y": codes * 3}), typed=False), ["y"], None)
        target = read_target(table)
        assert target.labels[target.values].tolist() == codes * 3
        assert target.recoded(target.labels[::-1])[0].values[0] == len(codes) - 1 - target.values[0]


@pytest.mark.parametrize(
    ("values", "option"),
    [
        ([0, 1, 2, 3, 4], "--task regression"),
        (["007", "010", "120"], "--task regression"),
        ([1, 2, 3, 5, 6, 7], "--task classification"),
        ([0, 1], None),
        (["a", "b", "c"], None),
        ([0.5, 1.5, 2.5], None),
        (list(range(100)), None),
    ],
)
def test_a_doubtful_task_names_the_option(values, option):
    target = read_target(pd.Series(values * 5, name="claims"))
    said = [option in n.text and '"claims"' in n.text and not n.risk for n in target.notices]
    assert said == ([True] if option else [])
    assert read_target(values * 5, target.task).notices == ()
