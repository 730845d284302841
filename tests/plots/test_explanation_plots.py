import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

import densekit as dk
from densekit.errors import InputError
from densekit.plots.canvas import plain_number

AWKWARD = r"cost in $ \oops_ $"

rng = np.random.default_rng(0)
X = pd.DataFrame(
    {
        AWKWARD: np.where(rng.random(200) < 0.1, np.nan, rng.normal(size=200)),
        "town": rng.choice([AWKWARD, "York", "Hull"], 200),
        "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(300, size=200), "D"),
    }
)


@pytest.fixture(scope="module")
def model():
    y = 5 * X[AWKWARD].fillna(0) + 3 * (X["town"] == "York")
    yield dk.TabularRegressor(effort="fast", random_state=0, n_jobs=1).fit(X, y)
    pyplot.close("all")


def drawn(figure):
    figure.canvas.draw()
    return figure.axes[0]


def test_the_waterfall_runs_from_the_base_value_to_the_prediction(model):
    found = model.explain(X[:5])
    ax = drawn(dk.plots.explanation(found, 3, top=2, title=AWKWARD))
    first, _, rest = ax.patches
    assert first.get_x() == pytest.approx(found.base_values[3])
    assert abs(first.get_width()) == pytest.approx(np.abs(found.values[3]).max())
    assert rest.get_x() + rest.get_width() == pytest.approx(model.predict(X[:5])[3])
    assert ax.get_yticklabels()[3].get_text() == "1 other column"


def test_the_importances_are_drawn_from_the_largest_down(model):
    ax = drawn(dk.plots.importances(model))
    assert [label.get_text() for label in ax.get_yticklabels()] == list(X)
    assert [bar.get_width() for bar in ax.patches] == pytest.approx(model.feature_importances_)


def test_an_effect_shows_a_numbers_slope_a_categorys_order_and_dates(model):
    found = model.explain(X)
    trend = drawn(dk.plots.effect(found, AWKWARD)).lines[2]
    assert np.polyfit(*trend.get_data(), 1)[0] == pytest.approx(5, rel=0.1)
    assert drawn(dk.plots.effect(found, "town")).get_yticklabels()[0].get_text() == "York"
    assert "Jul" in [text.get_text() for text in drawn(dk.plots.effect(found, 2)).get_xticklabels()]
    with pytest.raises(InputError, match='no column "size"'):
        dk.plots.effect(found, "size")
    with pytest.raises(InputError, match="result of a tabular model's explain"):
        dk.plots.effect(model, "town")


@pytest.mark.parametrize(
    ("value", "text"),
    [(3.466e-05, "0.0000347"), (-1234567.8, "−1,234,568"), (0.9996, "1"), (2e200, "2e+200")],
)
def test_numbers_are_written_without_an_e(value, text):
    assert plain_number(value) == text
