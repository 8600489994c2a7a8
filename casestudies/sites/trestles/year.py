"""A year on Trestles in the paper's numbers, each under its name in data/published/trestles.toml."""

import numpy as np
import pandas as pd

from casestudies.base.clock import local_times
from casestudies.estimators import (
    daily_turnaround,
    find_knee,
    outlier_users,
    turnaround_summary,
    utilization_ranges,
)
from casestudies.estimators.knee import Knee
from casestudies.metadata import Metadata
from casestudies.sites.trestles.site import TrestlesSite

_FEWEST_DAYS = 10  # For a share or a median of days to mean anything.


def whole_days(jobs: pd.DataFrame) -> pd.DataFrame:
    """`daily_turnaround` without a log's first and last days, which lack jobs, and with each local `date` as text."""
    days = daily_turnaround(jobs).query("not edge").drop(columns="edge").rename(columns={"start": "date"})
    return days.assign(date=local_times(days.date, Metadata(jobs).timezone).strftime("%Y-%m-%d"))


def descriptions(jobs: pd.DataFrame, days: pd.DataFrame) -> dict[str, float]:
    """How the machine ran: the numbers that the ensemble is fitted to."""
    summary, outliers, table = turnaround_summary(jobs), outlier_users(jobs), utilization_ranges(days)
    return {
        "mean_utilization.mean": days.utilization_percent.mean(),
        "median_expansion.excess": summary["median_expansion"] - 1,
        "tail_expansion.year": summary["p95_expansion"],
        "mean_wait.year": summary["mean_wait_hours"],
        "few_outlier_users.share": outliers.share_percent.head(5).sum(min_count=1),
        **dict(zip("days at " + table.range, 100 * table.days / table.days.sum(), strict=True)),
    }


def knee_of(days: pd.DataFrame) -> Knee:
    """The same days always give the same knee."""
    return find_knee(days.utilization_percent, np.log10(days.p95_expansion), np.random.default_rng(0))


def conclusions(days: pd.DataFrame) -> dict[str, float]:
    """How turnaround follows utilization: the numbers that the fit never sees. Too few days give a missing one."""

    def factors(low: float, high: float) -> pd.Series:
        """The 95% factors of the days in a range of utilization."""
        found = days.p95_expansion[days.utilization_percent.between(low, high, inclusive="left")].dropna()
        return found if len(found) >= _FEWEST_DAYS else found[:0]

    quiet, busy, full = factors(0, 40), factors(70, 90), factors(90, np.inf)
    worst = days.nlargest(12, "p95_expansion")
    return {
        "knee.utilization": knee_of(days).at,
        "degrades_above_90.rise": full.median() / busy.median(),
        "degrades_above_90.below": 100 * (busy < 2).mean(),
        "busy_days.strict": 100 * (full < 1.5).mean(),
        "busy_days.loose": 100 * (full < 2).mean(),
        "quiet_days.share": 100 * (quiet >= 2).mean(),
        "requested_lower.ratio": (worst.p95_expansion / worst.p95_requested_expansion).dropna().median(),
    }


def observe_year(site: TrestlesSite, rng: np.random.Generator) -> dict[str, float]:
    jobs = site.schedule(site.workload(rng))
    days = whole_days(jobs)
    return descriptions(jobs, days) | conclusions(days)
