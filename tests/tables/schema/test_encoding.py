import numpy as np

from densekit.formulas import tanh
from densekit.formulas.expression import trace
from densekit.spec.features import Curve, Missing, PerLevel, Scaled
from densekit.tables.schema.encoding import Encoder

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
