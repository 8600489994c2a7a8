"""The weekly rhythm of an hourly series."""

import numpy as np
import pandas as pd

from casestudies.base.clock import local_times
from casestudies.errors import InputError

_WEEK_HOURS = 168


def weekly_pattern(hourly: pd.Series, timezone: str | None) -> pd.Series:
    """The series' mean plus its weekly component by STL, for each hour from Monday 0:00 on the local clock.

    `hourly` is indexed by each hour's first second. As with R's `stl(s.window="periodic")`, every week has the same
    pattern. Missing hours, and the one that a clock change skips, are interpolated.
    """
    from statsmodels.tsa.seasonal import STL

    clock = local_times(hourly.index, timezone).tz_localize(None).floor("h")
    series = hourly.groupby(clock).mean().dropna()
    if len(series) < 2 * _WEEK_HOURS:
        raise InputError(f"a weekly pattern needs two weeks of hours, not {len(series)}")
    series = series.asfreq("h").interpolate()
    jumps = {"trend_jump": 17, "low_pass_jump": 17}  # A tenth of a week, as R has it.
    fit = STL(series.to_numpy(), _WEEK_HOURS, seasonal=10 * len(series) + 1, seasonal_deg=0, **jumps).fit()
    hour_of_week = pd.Index(24 * series.index.day_of_week + series.index.hour, name="hour_of_week")
    return pd.Series(fit.seasonal + np.mean(fit.trend)).groupby(hour_of_week).mean()
