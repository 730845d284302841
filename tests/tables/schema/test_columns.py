import datetime as dt

import numpy as np
import polars as pl
import pytest
from saved_tables import orders

from densekit.errors import InputError
from densekit.spec.schema import MISSING_CODE, UNSEEN_CODE
from densekit.tables import infer_schema, read_columns

ORDERS = orders()
SCHEMA = infer_schema(ORDERS)


def read(training, new):
    return read_columns({"v": new}, infer_schema({"v": training}))


def test_order_extra_columns_and_the_style_of_headers_do_not_matter():
    restyled = ORDERS.drop("order_id").rename(lambda name: f" {name.upper()} ")
    restyled = restyled[:, ::-1].with_columns(extra=pl.lit("x"))
    found, expected = (read_columns(X, SCHEMA).values for X in (restyled, ORDERS))
    assert found[0] is None
    np.testing.assert_array_equal(found[1:], expected[1:])
    np.testing.assert_array_equal(found[5], ORDERS["price"])


def test_a_missing_column_is_named():
    with pytest.raises(InputError, match=r'needs "price".*Did you mean "prices"'):
        read_columns(ORDERS.rename({"price": "prices"}), SCHEMA)
    with pytest.raises(InputError, match='needs "A"'):
        read_columns({"a": [1]}, infer_schema({"a": [1], "A": [2]}))


@pytest.mark.parametrize("repeats", [1, 300])
@pytest.mark.parametrize(
    "new", [["1234", " 00100", "n/a", "7"], [1234, 100, None, 7], [1234.0, 100.0, np.nan, 7.0]]
)
def test_a_code_is_the_same_without_its_leading_zeros(new, repeats):
    [codes] = read(["00100", "01234"], new * repeats).values
    assert codes.dtype == np.int32
    assert codes.tolist() == [3, 2, MISSING_CODE, UNSEEN_CODE] * repeats


def test_true_and_false_can_be_spelt_otherwise_than_in_training():
    for new in (["Y", "n"], [True, False], [1, 0]):
        assert read(["no", "yes"], new).values[0].tolist() == [3, 2]
        assert read([0, 1], new).values[0].tolist() == [1, 0]


def test_training_settles_what_one_new_row_leaves_open():
    february = dt.datetime(2024, 2, 1, tzinfo=dt.UTC).timestamp()
    for new in ("01/02/2024", 45323, "45323", 20240201, dt.date(2024, 2, 1), february):
        assert read(["13/01/2024"], [new]).values[0] == february
    assert read([0, 5000], ["1,234"]).values[0] == 1234
    assert read([0, 5000], ["1.234"]).values[0] == 1234
    assert read([0.5, 2.5], ["1,234"]).values[0] == 1.234
    assert read(["1.000,5", "0,5"], ["1.234"]).values[0] == 1234


def test_percentages_agree_between_a_workbook_and_its_export():
    fractions = [0.05, 0.1, 0.25, 0.5, 0.9]
    percents = [f"{value:.0%}" for value in fractions]
    assert read(fractions, percents).values[0].tolist() == fractions
    assert read(percents, fractions).values[0].tolist() == [5, 10, 25, 50, 90]
    assert read([5, 90], ["25%"]).values[0] == 25
    assert "multiplied by 0.01" in read(fractions, percents).notices()[0].text


@pytest.mark.parametrize(
    ("training", "new", "message"),
    [
        ([1, 2], ["many"], '"many" is not a number'),
        (["$1", "$2"], ["€1"], "in €, but were in \\$"),
        (["2024-01-05"], [7], '"7" is not a date'),
        ([1, 2], [dt.date(2024, 1, 5)], "holds dates"),
        ([1, 2], [np.inf], "infinite"),
    ],
)
def test_values_of_another_kind_are_refused(training, new, message):
    with pytest.raises(InputError, match=message):
        read(training, new)


def test_unseen_categories_and_far_values_are_counted():
    assert [n.text for n in read(["a", "b"], ["a", "c", "c", None]).notices()] == [
        'Column "v" has 2 rows with a category unseen in training: "c".'
    ]
    assert [n.text for n in read([10, 20], [5, 25, 1000, None]).notices()] == [
        'Column "v" has 1 row far outside the training range, 10 to 20.'
    ]
    assert read([1e9, 1e9 + 1], [0]).notices()[0].text.endswith("1,000,000,000 to 1,000,000,001.")
    assert read_columns(ORDERS, SCHEMA).notices() == []


def test_arrays_of_any_layout_are_read_without_loss():
    X = 1e9 + np.random.default_rng(0).normal(size=(6, 4))
    X.flags.writeable = False
    schema = infer_schema(X)
    for given in (X, np.asfortranarray(X), np.repeat(X, 2, 1)[:, ::2], X.astype(">f8"), X.tolist()):
        np.testing.assert_array_equal(read_columns(given, schema).values, X.T)
    assert np.shares_memory(read_columns(X, schema).values[0], X)
    assert np.isnan(read_columns(np.ma.masked_greater(X, 0), schema).values).all()
    assert read_columns(X, schema).take(np.array([1, 2])).n_rows == 2
    with pytest.raises(InputError, match=r"X has 3 features, but .* expecting 4"):
        read_columns(X[:, :3], schema)
