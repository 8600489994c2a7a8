"""How often jobs come, as Liao et al. measure it, and the rhythm of the week."""

import numpy as np
import pandas as pd

from casestudies.base.clock import HOUR, local_times
from casestudies.errors import InputError
from casestudies.jobs.table import Integers, whole_numbers
from casestudies.metadata import Metadata

SHORT_LIMIT_SECONDS = 12 * HOUR
_WEEK_HOURS = 168


def period(jobs: pd.DataFrame) -> tuple[int, int]:
    """The time over which jobs were submitted: `attrs["period"]`, or from the first to just after the last."""
    first, last = Metadata(jobs).period or (jobs.submit.min(), int(jobs.submit.max()) + 1)
    return int(first), int(last)


def hourly_arrivals(jobs: pd.DataFrame, rows: np.ndarray | slice = slice(None)) -> Integers:
    """The submissions among `rows` in each hour of the period. Section 4.2's interarrival time is an hour over this."""
    return _counts(jobs, rows, HOUR)


def typical_demand(jobs: pd.DataFrame, rows: np.ndarray | slice = slice(None)) -> Integers:
    """Submissions of one slot with a limit up to 12 hours, in each whole 12 hours. Empty if no limit is known."""
    limit = whole_numbers(jobs, "requested_time", missing=-1)
    is_typical = np.zeros(len(jobs), bool)
    is_typical[rows] = ((whole_numbers(jobs, "cores") == 1) & (limit >= 0) & (limit <= SHORT_LIMIT_SECONDS))[rows]
    first, last = period(jobs)
    return _counts(jobs, is_typical, 12 * HOUR)[: (last - first) // (12 * HOUR) if (limit >= 0).any() else 0]


def _counts(jobs: pd.DataFrame, rows: np.ndarray | slice, seconds: int) -> Integers:
    first, last = period(jobs)
    submit = whole_numbers(jobs, "submit")[rows]
    submit = submit[(submit >= first) & (submit < last)]
    return np.bincount((submit - first) // seconds, minlength=-(-(last - first) // seconds))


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
