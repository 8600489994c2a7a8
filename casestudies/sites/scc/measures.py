"""The numbers that Liao et al. took from the SCC's log, taken from a schedule, and an experiment on lending."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from casestudies.base.clock import DAY, HOUR
from casestudies.estimators.arrivals import hourly_arrivals, period
from casestudies.estimators.fits import Fits, TooFewValues, fit_quantity
from casestudies.estimators.queue_classes import class_usage, class_utilization, job_kinds, user_waits
from casestudies.jobs.schema import QUEUE_CLASSES
from casestudies.metadata import Metadata
from casestudies.simulators.buy_in import Node
from casestudies.sites.scc.site import SccSite

LAWS = {  # Equations 4 to 7: each quantity's claim, and the paper's family.
    "hourly-interarrival": ("interarrival_law", "lognormal"),
    "demand": ("demand_law", "weibull"),
    "runtime": ("runtime_law", "lognormal"),
    "wait": ("wait_law", "weibull"),
}
_SEARCH_WEEKS = 4


def counted(schedule: pd.DataFrame) -> pd.DataFrame:
    """The jobs submitted within the period, from a table in order of submission."""
    return schedule.iloc[slice(*schedule.submit.searchsorted(period(schedule)))]


def _table_numbers(jobs: pd.DataFrame, used: pd.Series) -> dict[str, float]:
    """The cells of Tables 1, 3, 5, 6 and 7 that the reconstruction is fitted to. Times are hours."""
    runtime, slots, kinds = jobs.runtime.to_numpy(), jobs.cores.to_numpy(), job_kinds(jobs)
    wait = jobs.wait.to_numpy(np.float32, na_value=np.nan) / HOUR
    found: dict[str, float] = {}
    for queue_class in QUEUE_CLASSES:
        rows, name = (jobs.queue_class == queue_class).to_numpy(), queue_class.replace("-", "_")
        timed = rows & ~np.isnan(wait)
        found |= {
            f"jobs_{name}": 100 * _mean(rows),
            f"runtime_{name}": _mean(runtime[rows]) / HOUR,
            f"slots_{name}": _mean(slots[rows]),
            f"work_{name}": 100 * (runtime[rows] @ slots[rows]) / (runtime @ slots or np.nan),
            f"utilization_{name}": used[queue_class],
            f"over_12h_{name}": 100 * _mean(wait[timed] > 12),
        }
        for kind, is_kind in {"all": True, **kinds}.items():
            hours, cell = wait[timed & is_kind], f"{name}_{kind.lower().replace('-', '_').replace(' ', '_')}"
            found[f"mean_wait_{cell}"] = _mean(hours)
            found[f"median_wait_{cell}"] = float(np.median(hours, overwrite_input=True)) if len(hours) else np.nan
    return found


def claim_numbers(schedule: pd.DataFrame, usage: pd.DataFrame | None = None) -> dict[str, float]:
    """The tables' cells, the overall arrivals and waits, and the claims' contrasts. Without such jobs, one is missing.

    Pass the schedule's `class_usage` if you have it already.
    """
    jobs, usage = counted(schedule), class_usage(schedule) if usage is None else usage
    cells = pd.Series(_table_numbers(jobs, class_utilization(usage.sum())))
    users, arrivals = user_waits(jobs).dropna()[["slot_hours", "mean_wait_hours"]], hourly_arrivals(jobs)
    wait, mean = jobs.wait.astype(float).dropna() / HOUR, cells.rename(lambda name: name.removeprefix("mean_wait_"))
    log_gaps = np.log(HOUR / arrivals.clip(1))
    mu = np.average(log_gaps, weights=arrivals)
    return cells.to_dict() | {
        "median wait": 60 * wait.median(),
        "mean wait": wait.mean(),
        "long waits": 100 * (wait > 12).mean(),
        "interarrival_law.median": np.exp(mu),
        "interarrival_law.sigma": np.sqrt(np.average((log_gaps - mu) ** 2, weights=arrivals)),
        "public_share.work": cells.work_public,
        "public_short.often": cells.jobs_public - cells[["jobs_shared", "jobs_buy_in"]].max(),
        "public_short.short": cells[["runtime_shared", "runtime_buy_in"]].min() - cells.runtime_public,
        "owners_wait_less.gap": 60 * (cells.median_wait_shared_all - cells.median_wait_buy_in_all),
        "long_limit_penalty.ratio": mean.shared_long_limit / (mean.buy_in_long_limit or np.nan),
        "mpi_waits.shared": mean.shared_mpi - mean[["shared_single_slot", "shared_omp"]].max(),
        "mpi_waits.buy_in": mean.buy_in_mpi - mean[["buy_in_single_slot", "buy_in_omp"]].max(),
        "public_omp_waits.gap": mean.public_omp - mean.public_single_slot,
        "usage_correlation.pearson": users.corr(min_periods=4).iloc[0, 1],
    }


def fit_laws(jobs: pd.DataFrame, resamples: int = 0) -> dict[str, Fits]:
    """Every family's fit to each quantity of the paper's equations 4 to 7, if the jobs have it."""
    fits = {}
    for quantity in LAWS:
        with suppress(TooFewValues):  # Some logs have no waits, or no requests.
            fits[quantity] = fit_quantity(jobs, quantity, resamples=resamples)
    return fits


def law_numbers(fits: dict[str, Fits]) -> dict[str, float]:
    """From `fit_laws`: the lead of the paper's family over the others, and its parameters."""
    found = {}
    for quantity, fit in fits.items():
        claim, family = LAWS[quantity]
        for name, value in {"family": fit.lead(family), **fit.parameters(family)}.items():
            name, number = ("median", np.exp(value.mean)) if name == "mu" else (name, value.mean)
            found[f"{claim}.{name}"] = number
    return found


def measure_period(site: SccSite, rng: np.random.Generator) -> dict[str, float]:
    return claim_numbers(site.schedule(*site.draw(rng)))


def observe_weeks(site: SccSite, rng: np.random.Generator) -> dict[str, float]:
    return claim_numbers(site.schedule(*site.steady(_SEARCH_WEEKS).draw(rng, surrounded=True)))


def outcome(schedule: pd.DataFrame, buyers: Collection[str] = ()) -> dict[str, float]:
    """Utilization in percent, and mean waits in hours. Those by kind of job are the buyers'."""
    totals, jobs = class_usage(schedule).sum(), counted(schedule)
    used, hours = class_utilization(totals), jobs.wait.astype(float) / HOUR
    is_owner, is_buyer = jobs.group.str.startswith("owner"), jobs.group.isin(buyers)
    return {
        **used,
        "buy-in nodes": used["buy-in"] + used["public"],
        "all work": 100 * totals[used.index].sum() / totals["buy-in capacity"],
        "owners' wait": hours[is_owner].mean(),
        "others' wait": hours[~is_owner].mean(),
        **{kind: hours[is_buyer & rows].mean() for kind, rows in job_kinds(jobs).items()},
    }


def backlog_days(schedule: pd.DataFrame) -> pd.Series:
    """The work that waits as each `day` begins, in days of all shared cores."""
    (first, last), shared_cores = period(schedule), Metadata(schedule).capacity["shared"][-1][1]
    submit, start = schedule.submit.to_numpy(), schedule.start.to_numpy(np.int64)
    work = (schedule.cores * schedule.runtime).to_numpy() / (shared_cores * DAY)
    moments = np.linspace(first, last, round((last - first) / DAY) + 1)
    return pd.Series([work[(submit <= now) & (start > now)].sum() for now in moments]).rename_axis("day")


def buyers_among(jobs: pd.DataFrame) -> list[str]:
    """Of the projects without nodes, the three busiest, and the three others with most MPI work."""
    work = (jobs.cores * jobs.runtime).groupby([jobs.group, jobs.environment]).sum().unstack()
    work = work.filter(like="other", axis=0)
    busiest = work.sum(axis=1).nlargest(3).index
    return [*busiest, *work.MPI.drop(busiest).nlargest(3).index]


def three_ways(site: SccSite, weeks: int, rng: np.random.Generator) -> dict[str, Any]:
    """Utilization and waits with public queues `on`, `off`, and once six projects have `bought` eight nodes each."""
    jobs, nodes = site.steady(weeks).draw(rng, surrounded=True)
    buyers = buyers_among(jobs)
    schedules = {"on": site.schedule(jobs, nodes), "off": site.schedule(jobs, nodes, public_limit_seconds=None)}
    backlog = pd.DataFrame({name: backlog_days(schedule) for name, schedule in schedules.items()})
    on, off = (outcome(schedule, buyers) for schedule in schedules.values())
    bought = outcome(site.schedule(jobs, nodes + [Node(16, name) for name in buyers for _ in range(8)]), buyers)
    return {
        "on": on,
        "off": off,
        "bought": bought,
        "backlog": backlog,
        "public_gain.caused": on["buy-in nodes"] - off["buy-in nodes"],
        "public_gain.machine": on["all work"] - off["all work"],
        "relieves_shared.waits": off["others' wait"] / on["others' wait"],
        "relieves_shared.backlog": (backlog.off - backlog.on).iloc[-1],
        "buy_in_for_mpi.saving": on["MPI"] - bought["MPI"],
    }


def _mean(values: np.ndarray) -> float:
    return float(values.mean()) if len(values) else np.nan
