"""The numbers that Liao et al. took from the SCC's log, taken from a schedule."""

import numpy as np
import pandas as pd

from casestudies.base.clock import HOUR
from casestudies.estimators.arrivals import hourly_arrivals, period
from casestudies.estimators.queue_classes import class_usage, class_utilization, job_kinds, user_waits
from casestudies.jobs.schema import QUEUE_CLASSES
from casestudies.sites.scc.site import SccSite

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


def measure_period(site: SccSite, rng: np.random.Generator) -> dict[str, float]:
    return claim_numbers(site.schedule(*site.draw(rng)))


def observe_weeks(site: SccSite, rng: np.random.Generator) -> dict[str, float]:
    return claim_numbers(site.schedule(*site.steady(_SEARCH_WEEKS).draw(rng, surrounded=True)))


def _mean(values: np.ndarray) -> float:
    return float(values.mean()) if len(values) else np.nan
