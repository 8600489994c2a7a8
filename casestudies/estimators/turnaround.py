"""Turnaround as Moore et al. define it for Trestles: expansion factors, by job, by day and by user."""

import math
from typing import Any

import numpy as np
import pandas as pd

from casestudies.base.clock import HOUR, MINUTE
from casestudies.errors import InputError
from casestudies.estimators.usage import utilization
from casestudies.jobs.table import checked_rows
from casestudies.metadata import Metadata

_RANGE_EDGES = [0, 40, 50, 60, 70, 80, 90, np.inf]
_RANGE_LABELS = ["0-40%", "40-50%", "50-60%", "60-70%", "70-80%", "80-90%", "90-100%"]
_FLOOD_BACKLOG_JOBS = 20
_OVERLONG_RATIO = 20


def expansion_factors(jobs: pd.DataFrame, shortest_seconds: int = MINUTE) -> pd.DataFrame:
    """The jobs that count, with `expansion` = 1 + wait / runtime and `requested_expansion` = 1 + wait / request.

    Left out are jobs under `shortest_seconds`, jobs of unknown wait, and runs that were killed and started again.
    """
    if "wait" not in jobs or (len(jobs) and jobs.wait.isna().all()):
        raise InputError(f"{Metadata(jobs).source} records no waits, so it has no expansion factors")
    jobs = checked_rows(jobs)
    counted = jobs[jobs.wait.notna() & (jobs.runtime >= shortest_seconds) & (jobs.status != "interrupted")]
    wait, request = counted.wait.astype(float), counted.requested_time.astype(float)
    return counted.assign(
        expansion=1 + wait / counted.runtime, requested_expansion=1 + wait / request.where(request > 0)
    )


def _threshold(values: Any) -> float:
    """The least of the known values that 95% of them don't exceed."""
    known = np.asarray(values, float)
    known = known[~np.isnan(known)]
    rank = math.ceil(0.95 * len(known)) - 1  # np.quantile gives the same, but is slow for a year of small days.
    return float(np.partition(known, rank)[rank]) if len(known) else np.nan


def daily_turnaround(jobs: pd.DataFrame) -> pd.DataFrame:
    """Each local day's percent utilization, downtime included, and the 95% factors of the jobs that started on it."""
    factors = expansion_factors(jobs)
    days = utilization(jobs, "day", count_downtime=True)
    day_of = np.searchsorted(days.start, factors.start.to_numpy(np.int64), "right") - 1
    order = np.argsort(day_of, kind="stable")
    counts = np.bincount(day_of, minlength=len(days))
    table = days[["start", "edge"]].assign(utilization_percent=100 * days.utilization, jobs=counts)
    for name in ("expansion", "requested_expansion"):
        table[f"p95_{name}"] = [
            _threshold(day) for day in np.split(factors[name].to_numpy()[order], counts.cumsum()[:-1])
        ]
    return table


def utilization_ranges(days: pd.DataFrame) -> pd.DataFrame:
    """The paper's Table 1: days in each range of utilization, and those with a 95% factor under 1.5 and under 2.

    A range holds its lower bound. A day on which no job started has no factor, and is left out.
    """
    days = days.dropna(subset="p95_expansion")
    ranges = pd.cut(days.utilization_percent, _RANGE_EDGES, right=False, labels=_RANGE_LABELS).rename("range")
    counts = pd.DataFrame(
        {"days": 1, "days under 1.5": days.p95_expansion < 1.5, "days under 2": days.p95_expansion < 2}
    )
    return counts.groupby(ranges, observed=False).sum().astype(int).reset_index().astype({"range": "str"})


def turnaround_summary(jobs: pd.DataFrame) -> dict[str, float]:
    """The paper's Table 2, but for utilization, over the jobs that count. Weights are service units: core-hours."""
    jobs = expansion_factors(jobs)
    work = jobs.cores * jobs.runtime.astype(float)
    return {
        "median_expansion": jobs.expansion.median(),
        "p95_expansion": _threshold(jobs.expansion),
        "mean_wait_hours": jobs.wait.astype(float).mean() / HOUR,
        "mean_runtime_hours": jobs.runtime.mean() / HOUR,
        "median_cores": jobs.cores.median(),
        "mean_cores": jobs.cores.mean(),
        "weighted_cores": (jobs.cores * work).sum() / work.sum() if len(jobs) else np.nan,
    }


def outlier_users(jobs: pd.DataFrame, above: float = 100, shortest_seconds: int = MINUTE) -> pd.DataFrame:
    """The users with expansion factors `above` this, most first, and the likely cause.

    It is flooding if 20 or more of the user's own jobs were waiting once their median outlier had been submitted, and
    overlong requests if that outlier asked for 20 or more times its runtime. It can be both, or neither.
    Outliers of unknown users get no row, but count in the whole of which `share_percent` is a share.
    """
    jobs = checked_rows(jobs)
    counted = expansion_factors(jobs, shortest_seconds)
    outliers = counted[counted.expansion > above]
    ran = jobs[jobs.start.notna() & (jobs.status != "interrupted")]
    times, rows_of = ran[["submit", "start"]].to_numpy(np.int64), ran.groupby("user", observed=True).indices
    ratios = (outliers.requested_time.astype(float) / outliers.runtime).to_numpy()
    arrivals, rows = outliers.submit.to_numpy(), []
    for user, own in outliers.groupby("user", observed=True).indices.items():
        submits, starts = np.sort(times[rows_of[user]], axis=0).T
        backlog = np.searchsorted(submits, arrivals[own], "right") - np.searchsorted(starts, arrivals[own], "right")
        rows.append((user, len(own), np.median(backlog), pd.Series(ratios[own]).median()))
    table = pd.DataFrame(rows, columns=["user", "outliers", "own_jobs_waiting", "request_over_runtime"])
    table.insert(2, "share_percent", 100 * table.outliers / max(len(outliers), 1))
    floods, overasks = table.own_jobs_waiting >= _FLOOD_BACKLOG_JOBS, table.request_over_runtime >= _OVERLONG_RATIO
    causes = ["both", "flooding", "overlong requests", "requests unknown"]
    table["cause"] = np.select(
        [floods & overasks, floods, overasks, table.request_over_runtime.isna()], causes, "neither"
    )
    return table.sort_values("outliers", ascending=False, kind="stable", ignore_index=True)
