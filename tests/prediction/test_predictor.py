"""One row's short way, and a long table's blocks, against the general path and a reference."""

import datetime as dt
import tracemalloc
import warnings
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from random_records import quantities, reference, table_record, table_rows

import densekit as dk
from densekit.formulas.losses import SOFTMAX_LINK
from densekit.prediction import Predictor
from densekit.spec.details import TabularDetails, Validation
from densekit.spec.record import Classes
from densekit.spec.schema import Schema
from densekit.tables import read_row
from densekit.tabular import estimators

ROW = {"size": 0.5, "colour": "red", "day": "2023-11-20", "big": 10**9}
CELLS = [None, np.nan, pd.NA, "", "n/a", "oops", 1, 1e3, True, np.float32(2), np.inf, 10**400]
CELLS += ["1,5", "1.234", "25%", "$2", Decimal("0.5"), " GREEN", 7.0, [1], b"red", 1j]
CELLS += ["03/04/2023", dt.date(2023, 11, 2), pd.Timestamp("2023-11-20", tz="Asia/Tokyo")]


def model_of(record):
    ranges = (-2, 2), (0, 0), (0, 0), (1.6e9, 1.8e9), (1e9 - 5, 1e9 + 5)
    columns = tuple(
        replace(column, low=low, high=high, zone="", percent_as_fraction=False)
        for column, (low, high) in zip(record.schema.columns, ranges, strict=True)
    )
    details = TabularDetails(Validation("loss", 1.0, 2.0, "", 10))
    record = replace(record, schema=Schema(columns), details=details)
    return getattr(dk, record.kind)._from_record(record)


@pytest.fixture(scope="module")
def classifier():
    return model_of(table_record(3, SOFTMAX_LINK, Classes(np.array(["a", "b", "c"]))))


def outcome(predict, X):
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            result = predict(X).tolist()
        except dk.DensekitError as error:
            result = repr(error)
    return result, [(str(each.message), each.filename) for each in caught]


def general_outcome(predict, X, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(estimators, "read_row", lambda *_: None)
        return outcome(predict, X)


@pytest.mark.parametrize("name", ROW)
def test_any_cell_of_a_record_gets_the_general_answer_error_or_warning(
    classifier, name, monkeypatch
):
    found = [outcome(classifier.predict_proba, ROW | {name: cell}) for cell in CELLS]
    assert found == [
        general_outcome(classifier.predict_proba, ROW | {name: cell}, monkeypatch) for cell in CELLS
    ]
    assert {type(result) for result, _ in found} == {list, str}
    assert name == "colour" or any(said for _, said in found)


@pytest.mark.parametrize(
    "X",
    [
        ROW,
        dict(reversed(ROW.items())) | {"other": 1},
        ROW | {"colour": "mauve"},
        [ROW],
        [[0.5, 0, "red", "2023-11-20", 10**9]],
        pd.DataFrame([ROW], index=[7]),
        pd.DataFrame([ROW]).astype({"colour": "category", "day": "M8[ns]", "big": "Int64"}),
        pl.DataFrame([ROW]),
        pa.Table.from_pylist([ROW]),
    ],
    ids=lambda X: type(X).__name__,
)
def test_an_ordinary_row_takes_the_short_way_through_every_door(classifier, X, monkeypatch):
    assert read_row(X, classifier.record_.schema) is not None
    regressor = model_of(table_record(target=quantities(1, flat=True)))
    for predict in classifier.predict, classifier.predict_proba, regressor.predict:
        assert outcome(predict, X) == general_outcome(predict, X, monkeypatch)


@pytest.mark.parametrize("X", [{}, {"size": 1}, [[1, 2]], [1], np.ones(1), pd.Series([1])], ids=str)
def test_a_row_of_the_wrong_shape_gets_the_general_error(classifier, X, monkeypatch):
    found = outcome(classifier.predict, X)
    assert "InputError" in found[0]
    assert found == general_outcome(classifier.predict, X, monkeypatch)


def long_table(record, n_rows):
    rows = table_rows(record, n_rows)
    rows["day"] = rows["day"].round()
    return rows, pd.DataFrame(rows | {"day": pd.to_datetime(rows["day"], unit="s")})


@pytest.mark.parametrize("n_jobs", [1, 2, 8])
def test_threads_put_each_block_in_its_place(n_jobs):
    record = table_record(2, target=quantities(2), dtype=np.float64)
    rows, frame = long_table(record, 18_000)
    found = Predictor(record, n_jobs).predict(frame)
    np.testing.assert_allclose(found, reference(record, rows), atol=1e-8)


def test_labels_of_many_classes_need_no_table_of_probabilities():
    record = table_record(1000, SOFTMAX_LINK, Classes(np.arange(1000)))
    predictor, (_, frame) = Predictor(record, 1), long_table(record, 12_000)
    predictor.predict(frame[:1000])
    tracemalloc.start()
    try:
        predictor.predict(frame)
        assert tracemalloc.get_traced_memory()[1] < 2 * 1000 * len(frame)
    finally:
        tracemalloc.stop()
