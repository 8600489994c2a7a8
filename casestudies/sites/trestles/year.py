"""The Trestles paper's numbers, measured on a simulated site, and the experiments that both its notebooks run."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from casestudies.base.clock import MINUTE, WEEK, local_times
from casestudies.estimators import (
    daily_turnaround,
    expansion_factors,
    find_knee,
    outlier_users,
    turnaround_summary,
    utilization,
    utilization_ranges,
)
from casestudies.estimators.knee import Knee
from casestudies.metadata import Metadata
from casestudies.simulators import Policy
from casestudies.sites.trestles.site import TrestlesSite

_TURNAROUND = {"median": "median_expansion", "p95": "p95_expansion", "wait": "mean_wait_hours"}
_FEWEST_DAYS = 10  # For a share or a median of days to mean anything.


def whole_days(jobs: pd.DataFrame) -> pd.DataFrame:
    """`daily_turnaround` without a log's first and last days, which lack jobs, and with each local `date` as text."""
    days = daily_turnaround(jobs).query("not edge").drop(columns="edge").rename(columns={"start": "date"})
    return days.assign(date=local_times(days.date, Metadata(jobs).timezone).strftime("%Y-%m-%d"))


def table_2(site: TrestlesSite, jobs: pd.DataFrame) -> dict[str, float]:
    """One machine's column of the paper's Table 2. The first week is left out, since the machine starts empty."""
    busy = utilization(jobs, [site.start + WEEK, site.end], count_downtime=True).utilization.item()
    return {"utilization_percent": 100 * busy} | turnaround_summary(jobs[jobs.submit >= site.start + WEEK])


def turnaround_numbers(machine: str, column: Mapping[str, float]) -> dict[str, float]:
    """Those of a column of Table 2 that are outcomes."""
    return {f"{machine.lower()}_{name}": column[measure] for name, measure in _TURNAROUND.items()}


def with_shares(table: pd.DataFrame) -> pd.DataFrame:
    """A table of `utilization_ranges`, with its excellent days also in percent."""
    return table.assign(**{f"% under {bar}": 100 * table[f"days under {bar}"] / table.days for bar in ("1.5", "2")})


def knee_of(days: pd.DataFrame) -> Knee:
    """`find_knee` on the logarithm of their 95% factors. The same days always give the same knee."""
    return find_knee(days.utilization_percent, np.log10(days.p95_expansion), np.random.default_rng(0))


def conclusions(days: pd.DataFrame) -> dict[str, float]:
    """How turnaround follows utilization. Too few days give a missing one."""

    def factors(low: float, high: float) -> pd.Series:
        """The 95% factors of the days in a range of utilization."""
        found = days.p95_expansion[days.utilization_percent.between(low, high, inclusive="left")].dropna()
        return found if len(found) >= _FEWEST_DAYS else found[:0]

    busy, full = factors(70, 90), factors(90, np.inf)
    worst = days.nlargest(12, "p95_expansion")
    return {
        "degrades_above_90.rise": full.median() / busy.median(),
        "degrades_above_90.below": 100 * (busy < 2).mean(),
        "requested_lower.ratio": (worst.p95_expansion / worst.p95_requested_expansion).dropna().median(),
    }


def measure_year(site: TrestlesSite, rng: np.random.Generator, in_full: bool = False) -> dict[str, Any]:
    """Simulate a year, and give the paper's numbers that are fitted. Of Ranger and Kraken it has only Table 2.

    `in_full` adds the conclusions, the `whole_days` as `days`, `table_2` as `column`, and the users with `outliers`.
    """
    jobs = site.schedule(site.workload(rng))
    column = table_2(site, jobs)
    numbers = turnaround_numbers(site.name, column)
    if site.name != "Trestles":
        return numbers
    days, outliers = whole_days(jobs), outlier_users(jobs)
    numbers["top_five"] = outliers.share_percent.head(5).sum(min_count=1)
    for band, count, *_, strict, loose in with_shares(utilization_ranges(days)).itertuples(index=False):
        name = band.removesuffix("%").replace("-", "_")
        numbers |= {f"days_{name}": count, f"strict_{name}": strict, f"loose_{name}": loose}
    if not in_full:
        return numbers
    tables = {"days": days, "column": column, "outliers": outliers}
    return numbers | conclusions(days) | {"knee.utilization": knee_of(days).at} | tables


def measure_years(sites: Sequence[TrestlesSite], rng: np.random.Generator) -> dict[str, float]:
    return {name: value for site in sites for name, value in measure_year(site, rng).items()}


def system_numbers(columns: Mapping[str, Mapping[str, float]]) -> dict[str, float]:
    """From the three machines' columns of Table 2: the larger two's numbers, and each one's lead over the last."""
    numbers: dict[str, float] = {}
    for smaller, larger in pairwise(["Trestles", "Ranger", "Kraken"]):
        numbers |= turnaround_numbers(larger, columns[larger])
        for name, measure in _TURNAROUND.items():
            numbers[f"system_order.{name}_{larger.lower()}"] = columns[larger][measure] - columns[smaller][measure]
    return numbers


def year_at_80(site: TrestlesSite, rng: np.random.Generator) -> dict[str, float]:
    """Turnaround in a year at 80% load, the top of the paper's plan, from the first day."""
    site = site.changed(load=0.8, ramp=[1])
    column = table_2(site, site.schedule(site.workload(rng)))
    return {"raise_allocation.excess": column["median_expansion"] - 1, "raise_allocation.tail": column["p95_expansion"]}


def waits_in_flood(site: TrestlesSite, jobs: pd.DataFrame, policy: Policy | None = None) -> dict[str, float]:
    """Mean waits in minutes, of the jobs submitted during the flood."""
    during = expansion_factors(site.schedule(jobs, policy))
    during = during[during.submit.between(*site.flood_period)]
    minutes, is_flooder = during.wait.astype(float) / MINUTE, during.user == "flooder"
    return {"others": minutes[~is_flooder].mean(), "flooder": minutes[is_flooder].mean()}


def harm_of_flood(site: TrestlesSite, load: float, weeks: int, rng: np.random.Generator) -> dict[str, float]:
    """The minutes that one user's flood of jobs adds to the others' mean wait, with the two-job rule and without."""
    site, harm = site.steady(load, weeks, flood=True), {}
    jobs = site.workload(rng)
    for name, variant in {"with the rule": site, "without": site.changed(jobs_per_user=None)}.items():
        flooded, calm = waits_in_flood(variant, jobs), waits_in_flood(variant, jobs[jobs.user != "flooder"])
        harm[name] = flooded["others"] - calm["others"]
    return harm | {"flood_contained.harm": harm["without"] - harm["with the rule"]}
