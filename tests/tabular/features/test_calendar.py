"""A date's phases, beside pandas' calendar."""

import numpy as np
import pandas as pd

from densekit.formulas.arrays import compute
from densekit.tabular.features.calendar import calendar_views


def test_the_phases_follow_the_calendar_through_leap_years_and_centuries():
    days = pd.date_range("1896-01-01", "2104-12-31")
    seconds = days.to_numpy().astype("M8[s]").astype(float)
    of_week, of_year, of_month = (
        compute(each.formula, (seconds - each.centre) / each.scale)[0]
        for _, each, _ in calendar_views(0, seconds)
    )
    march = pd.to_datetime({"year": days.year - (days.month < 3), "month": 3, "day": 1})
    since_march = (days - pd.DatetimeIndex(march)).days
    np.testing.assert_allclose(7 * of_week, (days.day_of_week - 3) % 7, atol=1e-4)
    np.testing.assert_allclose(366 * of_year - 0.5, since_march, atol=1e-6)
    np.testing.assert_allclose(31 * of_month + 0.5, np.where(days.is_month_end, 1, days.day + 1))
