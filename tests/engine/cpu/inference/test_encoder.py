import numpy as np
import pytest
from random_records import reference_inputs, table_record

from densekit.engine.cpu.inference.encoder import Encoder
from densekit.formulas import tanh
from densekit.formulas.expression import trace
from densekit.spec.features import Cross, Curve, Missing, PerLevel, Scaled

FLOAT32 = np.dtype(np.float32)


def test_each_kind_of_feature_follows_its_definition_and_centres_in_float64():
    features = [
        Scaled(0, 1e9, 2, trace(tanh), fill=7),
        PerLevel(2, np.array([5.0, 6, 7])),
        Missing(0),
        Curve(0, 1e9 + np.array([0, 2]), np.array([0.0, 1]), fill=-1),
    ]
    columns = [1e9 + np.array([1, np.nan, 4]), None, np.array([2, 0, 1])]
    expected = [[np.tanh(0.5), 7, 0, 0.5], [7, 5, 1, -1], [np.tanh(2), 6, 0, 1]]
    np.testing.assert_allclose(Encoder(features)(columns, range(3), FLOAT32), expected, 1e-6)


def test_a_range_of_many_blocks_keeps_its_rows_in_order():
    x = np.arange(300_000.0)
    found = Encoder([Scaled(0, 0, 1, trace(lambda z: z))])([x], range(5, 290_000), FLOAT32)
    np.testing.assert_array_equal(found[:, 0], x[5:290_000])


def random_columns(n_rows):
    rng = np.random.default_rng(0)
    size, day, big = rng.normal(size=(3, n_rows)) * [[2], [1e7], [1]] + [[0], [1.7e9], [1e9]]
    size[1::7], day[2::5], big[3::9] = np.nan, np.nan, np.nan
    return [size, None, rng.integers(10, size=n_rows, dtype=np.int32), day, big]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_any_number_of_rows_agrees_with_the_reference(target, dtype):
    features, columns = table_record().features, random_columns(531)
    encoder, expected = Encoder(features), reference_inputs(features, columns)
    tolerance = {"rtol": 4 * np.finfo(dtype).eps, "atol": 1e-13}
    for n_rows in 0, 1, 7, 8, 9, 256, 257, 530:
        out = np.full((n_rows + 2, len(features)), 99, dtype)
        encoder.fill(out[1:-1], columns, 1)
        np.testing.assert_allclose(out[1:-1], expected[1 : 1 + n_rows], **tolerance)
        assert (out[[0, -1]] == 99).all()
    for row in range(10):
        values = [None if x is None else x[row].item() for x in columns]
        np.testing.assert_allclose(encoder.one_row(values, dtype)[0], expected[row], **tolerance)


@pytest.mark.parametrize("n_knots", [1, 2, 3, 31, 256, 257, 2000])
def test_a_curve_is_numpys_at_its_knots_between_them_and_beyond(n_knots):
    rng = np.random.default_rng(n_knots)
    knots, values = np.sort(rng.normal(size=n_knots)), rng.normal(size=n_knots)
    x = np.concatenate([knots, rng.normal(size=999), [-1e300, 1e300, -0.0]])
    found = Encoder([Curve(0, knots, values, 0)])([x], range(len(x)), x.dtype)
    np.testing.assert_allclose(found[:, 0], np.interp(x, knots, values), rtol=0, atol=1e-12)


def test_no_code_reads_outside_its_table():
    codes, table = np.array([-5, 2**40, np.nan, np.inf, 3]), np.arange(1.0, 4.0)
    features = [PerLevel(0, -table), PerLevel(0, table), Cross((0, 0), (1, 2), table)]
    assert np.isin(Encoder(features)([codes], range(5), FLOAT32)[:, 1:], table).all()


@pytest.mark.parametrize("out", [np.zeros((3, 2)), np.zeros((3, 2))[:, :1], np.zeros((4, 1))])
def test_an_array_that_does_not_fit_is_refused(out):
    with pytest.raises(ValueError, match=r"contiguous|reshape"):
        Encoder([Missing(0)]).fill(out, [np.zeros(3)])
