import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pytest
from saved_tables import orders

from densekit.errors import InputError
from densekit.spec.schema import MISSING_CODE, UNSEEN_CODE, Column, Kind, Schema
from densekit.tables import as_frame, infer_schema, read_columns
from densekit.tables.schema.columns import DoubtTally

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
    unlike = read([0, 5000], ["1.234"])
    assert (unlike.values[0], risks(unlike)) == (1.234, ["decimal mark"])
    assert read([0.5, 2.5], ["1,234"]).values[0] == 1.234
    assert read(["1.000,5", "0,5"], ["1.234"]).values[0] == 1234


def risks(columns):
    return [notice.risk for notice in columns.notices() if notice.risk not in ("", "out of range")]


@pytest.mark.parametrize("repeats", [1, 10, 300])
def test_numbers_are_never_rescaled_but_suspected_fractions_are_pointed_out(repeats):
    fractions = [0.05, 0.1, 0.25, 0.5, 0.9] * repeats
    percents = [f"{value:.0%}" for value in fractions]
    plain = [5, 10, 25, 50, 90] * repeats
    for training, new, expected, risk in [
        (fractions, percents, plain, ["fractions"]),
        (percents, fractions, fractions, ["fractions"]),
        (percents, np.array(fractions), fractions, ["fractions"]),
        (percents, list(map(str, fractions)), fractions, ["fractions"]),
        (percents, plain, plain, []),
        (plain, percents, plain, []),
    ]:
        found = read(training, new)
        assert (found.values[0].tolist(), risks(found)) == (expected, risk)


def test_a_column_from_an_old_file_reads_as_it_did():
    shares = Column("share", Kind.NUMBER, low=0.05, high=0.9, percent_as_fraction=True)
    when = Column("when", Kind.DATE, low=0, high=1e9, convention="dmy", zone="UTC")
    new = {"share": ["25%", "0.5"], "when": ["01/01/70", "1970-01-01 02:00+01:00"]}
    found = read_columns(new, Schema((shares, when)))
    assert [values.tolist() for values in found.values] == [[0.25, 0.5], [0, 3600]]
    assert found.notices() == []


@pytest.mark.parametrize("repeats", [1, 1500])
def test_other_rows_change_no_reading_but_may_bring_a_warning(repeats):
    numbers = read(["1,000.5", "2.5"], ["1,234", "2,5"] * repeats)
    assert numbers.values[0].tolist() == [1234, 2.5] * repeats
    assert risks(numbers) == ["decimal mark"]
    dates = read(["13/01/1970"], ["02/01/1970", "01/14/1970"] * repeats)
    assert (dates.values[0] / 86_400).tolist() == [1, 13] * repeats
    assert risks(dates) == ["date order"]
    with pytest.raises(InputError, match="--date-order"):
        read(["1970-01-13"], ["02/01/1970", "14/01/1970"] * repeats)


def test_the_chunks_of_a_table_warn_once_for_each_column():
    names = ["a has b", "a has c"]
    schema, tally = infer_schema({name: ["1,000.5", "2.5"] for name in names}), DoubtTally()
    for cell in ("1,001", "1,002"):
        tally.add(read_columns({name: [cell, "2,5"] for name in names}, schema))
    assert [notice.column for notice in tally.notices()] == names


def test_other_columns_change_no_reading():
    schema = infer_schema({"v": ["1,000.5", "2.5"], "d": ["01/13/1970"] * 2})
    new = {"v": ["1,234"], "d": ["01/02/1970"], "comma": ["2,5"], "day": ["13/01/1970"]}
    assert [values[0] for values in read_columns(new, schema).values] == [1234, 86_400]


def test_a_record_is_one_row():
    record = ORDERS.row(3, named=True) | {"tags": ["new", "gift"]}
    found, expected = read_columns(record, SCHEMA), read_columns(ORDERS, SCHEMA)
    assert len(found) == 1
    np.testing.assert_array_equal(found.values[1:], [v[3:4] for v in expected.values[1:]])
    with pytest.raises(InputError, match='needs "price"'):
        read_columns({name: v for name, v in record.items() if name != "price"}, SCHEMA)


@pytest.mark.parametrize("labels", [[2019, 2020, 2021], [0, 1, 2], [2, 0, 1], [0.5, 1.5, 2.5]])
def test_columns_labelled_by_numbers_are_matched_by_label(labels):
    X = pd.DataFrame([[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]], columns=labels)
    schema = infer_schema(X)
    for new in (X, X[labels[::-1]], X[sorted(labels)], as_frame(X[sorted(labels)]), X.to_numpy()):
        np.testing.assert_array_equal(read_columns(new, schema).values, X.T)


def test_a_year_in_an_override_is_a_label():
    X = pd.DataFrame([[1, 2], [3, 4]], columns=[2019, 2020])
    assert [c.kind for c in infer_schema(X, categorical=[2020]).columns] == ["number", "category"]


@pytest.mark.parametrize("repeats", [1, 300])
@pytest.mark.parametrize("trained", [np.float32, np.float64])
@pytest.mark.parametrize("given", [np.float32, np.float64, str])
def test_float_categories_are_the_same_in_any_float_type(trained, given, repeats):
    schema = infer_schema({"v": np.array([0.1, 0.2, 1e-7], trained)}, categorical="v")
    new = np.array([0.2, 0.1, 1e-7, 0.3] * repeats, given)
    assert read_columns({"v": new}, schema).values[0].tolist() == [3, 2, 4, UNSEEN_CODE] * repeats


def test_long_codes_are_not_matched_as_floats():
    schema = infer_schema({"v": [2**60, 2**24]}, categorical="v")
    assert set(read_columns({"v": [2**60 + 1, 2**24 + 1]}, schema).values[0]) == {UNSEEN_CODE}


NOISE = np.random.default_rng(0).normal(size=300)


@pytest.mark.parametrize(
    "cells",
    [
        (NOISE + 0.49) - NOISE,
        (1e5 * NOISE + 0.49) - 1e5 * NOISE,
        (np.float32(NOISE) + np.float32(0.49)) - np.float32(NOISE),
        (NOISE + 0.49) - NOISE - 0.49,
        1e6 * NOISE / NOISE[::-1] * NOISE[::-1] / NOISE,
    ],
)
def test_a_column_that_is_constant_but_for_rounding_is_constant(cells):
    assert np.ptp(cells) > 0
    for new in (cells, cells.astype(np.float32), cells[:5], list(map(str, cells))):
        found = read(cells, new)
        assert set(found.values[0]) == {found.schema.columns[0].low}
        assert found.notices() == []


@pytest.mark.parametrize(
    "cells", [1e9 + NOISE, 1e-20 * NOISE, 51.5 + 1e-6 * NOISE, 1.7e18 + NOISE * 1e6]
)
def test_small_variation_is_not_rounding(cells):
    np.testing.assert_array_equal(read(cells, cells).values[0], cells)


@pytest.mark.parametrize(
    ("training", "new", "message"),
    [
        ([1, 2], ["many"], '"many" is not a number'),
        (["$1", "$2"], ["€1"], "in €, but were in \\$"),
        (["2024-01-05"], [7], '"7" is not a date'),
        ([1, 2], [dt.date(2024, 1, 5)], "holds dates"),
        ([1, 2], [np.inf], "infinite"),
        ([1, 2], [10**400], "infinite"),
        ([1, 2], np.r_[np.ones(300), -np.inf], "Row 300.*infinite"),
        ([1, 2], ["1"] * 3000 + ["x", "y"], r'Row 3000.*"x" \(and 1 more cell\)'),
        ([1, 2], ["5 kg", "700 g"], "some values are in kg and some in g"),
        ([1, 2], ["7 million"], "is not a number"),
        (["2024-01-05"], [dt.timedelta(1)], "is not a date"),
        (["a", "b"], [["a"], ["b", "c"]], "a list is not a category"),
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
