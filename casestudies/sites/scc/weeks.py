"""Some weeks on the SCC in the paper's numbers, each under its name in data/published/scc.toml."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pandas as pd

from casestudies.base.clock import HOUR, MINUTE, local_times
from casestudies.estimators import class_usage, class_utilization, job_kinds, user_waits
from casestudies.estimators.arrivals import hourly_arrivals, period, typical_demand
from casestudies.jobs.schema import ENVIRONMENTS, QUEUE_CLASSES
from casestudies.metadata import Metadata
from casestudies.sites.scc.site import SccSite

_SEARCH_WEEKS = 6


def counted(schedule: pd.DataFrame) -> pd.DataFrame:
    """The jobs submitted within the period, from a table in order of submission."""
    return schedule.iloc[slice(*schedule.submit.searchsorted(period(schedule)))]


def stretches(schedule: pd.DataFrame, count: int) -> Iterator[pd.DataFrame]:
    """The whole schedule so many times, each with another equal part of the period as its own."""
    for first, last in pairwise(np.linspace(*period(schedule), count + 1).astype(np.int64).tolist()):
        part = schedule.copy(deep=False)
        Metadata(part).period = [first, last]
        yield part


def whole_months(usage: pd.DataFrame, timezone: str | None) -> pd.DataFrame:
    """`class_usage` by local `month`, without those that have under half the hours of the fullest."""
    months = usage.groupby(local_times(usage.index, timezone).strftime("%Y-%m").rename("month"))
    return months.sum()[months.size() >= months.size().max() / 2]


def utilizations(schedule: pd.DataFrame) -> pd.Series:
    """Each class's percentage of its side's capacity over the period."""
    return class_utilization(class_usage(schedule).sum())


def descriptions(schedule: pd.DataFrame) -> dict[str, float]:
    """How the machine ran: the numbers that the ensemble is fitted to."""
    jobs, used = counted(schedule), utilizations(schedule)
    wait, work = jobs.wait.astype(float).dropna(), (jobs.cores * jobs.runtime).to_numpy()
    is_public, arrivals = (jobs.queue_class == "public").to_numpy(), hourly_arrivals(jobs)
    log_gaps = pd.Series(np.repeat(np.log(HOUR / arrivals.clip(1)), arrivals))
    return {
        "interarrival_law.median": np.exp(log_gaps.mean()),
        "interarrival_law.sigma": log_gaps.std(ddof=0),
        "median demand": pd.Series(typical_demand(jobs)).median() / 1000,
        "shared_utilization.mean": used["shared"],
        "buy_in_utilization.mean": used["buy-in"],
        "public_gain.used": used["public"],
        "public_share.jobs": 100 * _mean(is_public),
        "public_share.work": 100 * work[is_public].sum() / (work.sum() or np.nan),
        "buy-in jobs": 100 * (jobs.queue_class == "buy-in").mean(),
        "public MPI": 100 * work[is_public & job_kinds(jobs)["MPI"]].sum() / max(work[is_public].sum(), 1),
        "median wait": wait.median() / MINUTE,
        "mean wait": wait.mean() / HOUR,
        "long waits": 100 * (wait > 12 * HOUR).mean(),
    }


def conclusions(jobs: pd.DataFrame) -> dict[str, float]:
    """Who runs where, and who waits longer: numbers that the fit never sees. Without such jobs, one is missing."""
    wait, runtime = (jobs[name].to_numpy(float, na_value=np.nan) / HOUR for name in ("wait", "runtime"))
    kinds, rows = job_kinds(jobs), {name: (jobs.queue_class == name).to_numpy() for name in QUEUE_CLASSES}
    mean = pd.DataFrame({name: {k: _mean(wait[rows[name] & mask]) for k, mask in kinds.items()} for name in rows})
    minutes = {name: 60 * pd.Series(wait[rows[name]]).median() for name in ("shared", "buy-in")}
    shares = pd.Series({name: 100 * _mean(mask) for name, mask in rows.items()})
    hours = pd.Series({name: _mean(runtime[mask]) for name, mask in rows.items()})
    mpi_lead = mean.loc["MPI"] - mean.loc[ENVIRONMENTS[:2]].max()
    users = user_waits(jobs).dropna()[["slot_hours", "mean_wait_hours"]]
    is_limit_known = kinds["short limit"] | kinds["long limit"]
    return {
        "public_short.often": shares["public"] - shares.drop("public").max(),
        "public_short.short": hours.drop("public").min() - hours["public"],
        "owners_wait_less.shared": minutes["shared"],
        "owners_wait_less.buy_in": minutes["buy-in"],
        "owners_wait_less.gap": minutes["shared"] - minutes["buy-in"],
        "long_limit_penalty.ratio": mean.shared["long limit"] / (mean["buy-in"]["long limit"] or np.nan),
        "long over short, buy-in": mean["buy-in"]["long limit"] / (mean["buy-in"]["short limit"] or np.nan),
        "mpi_waits.shared": mpi_lead["shared"],
        "mpi_waits.buy_in": mpi_lead["buy-in"],
        "public_omp_waits.omp": mean.public["OMP"],
        "public_omp_waits.single": mean.public["single-slot"],
        "public_omp_waits.gap": mean.public["OMP"] - mean.public["single-slot"],
        "usage_correlation.pearson": users.corr(min_periods=4).iloc[0, 1],
        "correlation of logarithms": np.log(users[(users > 0).all(axis=1)]).corr(min_periods=4).iloc[0, 1],
        "limits_overstated.run": 100 * _mean(runtime[rows["shared"]] < 12),
        "limits_overstated.ask": 100 * _mean(kinds["short limit"][rows["shared"] & is_limit_known]),
    }


def rhythm(schedule: pd.DataFrame) -> dict[str, float]:
    """How utilization follows the week and the day, and how full the shared nodes would be with the public work too."""
    usage = class_usage(schedule)
    local = local_times(usage.index, Metadata(schedule).timezone)
    percent = 100 * usage[QUEUE_CLASSES].sum(axis=1) / (usage["shared capacity"] + usage["buy-in capacity"])
    is_weekday, totals = local.day_of_week < 5, usage.sum()
    return {
        "weekly_pattern.weekend": percent[is_weekday].mean() - percent[~is_weekday].mean(),
        "weekly_pattern.peak": percent.fillna(0).groupby(local.hour).mean().idxmax(),
        "relieves_shared.mean": 100 * (totals.shared + totals.public) / (totals["shared capacity"] or np.nan),
    }


def observe_weeks(site: SccSite, rng: np.random.Generator) -> dict[str, float]:
    schedule = site.schedule(*site.steady(_SEARCH_WEEKS).draw(rng, surrounded=True))
    return descriptions(schedule) | conclusions(counted(schedule))


def _mean(values: np.ndarray) -> float:
    known = values[~np.isnan(values)]
    return known.mean() if len(known) else np.nan
