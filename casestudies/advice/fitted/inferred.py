"""What a recorded schedule gives away about its site: capacity, outages, limits and favoured queues."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from casestudies.base.clock import HOUR, WEEK
from casestudies.estimators.usage import peak_cores, utilization
from casestudies.jobs.table import Integers, whole_numbers
from casestudies.metadata import Metadata

_WEEK_HOURS = WEEK // HOUR
_FEWEST_BUSY_HOURS = 50
_MOST_PARTITIONS = 8


@dataclass(frozen=True)
class Inferred:
    """From the jobs submitted between `begin` and `end`. Capacities are cores, week by week from `begin`."""

    begin: int
    end: int
    cores: int
    capacity: Integers
    partitions: dict[str | None, Integers]  # None stands for all other queues.
    outages: list[tuple[int, int]]
    running_jobs: list[int]  # A user's, at which their waits often ended.
    running_cores: list[int]


def infer_site(jobs: pd.DataFrame, end: int) -> Inferred:
    begin, cores = int(jobs.submit.min()), Metadata(jobs).cores or peak_cores(jobs)
    hours = np.arange(begin, max(end, begin + HOUR) + 1, HOUR)
    used, waiting = _hourly_cores(jobs, hours)
    capacity = _weekly_capacity(used, waiting, cores)
    is_down = (used < 0.05 * capacity[np.minimum(np.arange(len(used)) // _WEEK_HOURS, len(capacity) - 1)]) & (
        waiting > 0.02 * cores
    )
    spells = np.flatnonzero(np.diff(is_down, prepend=False, append=False)).reshape(-1, 2)
    running_jobs, running_cores = (_likely_limits(jobs, own) for own in _own_running_at_start(jobs))
    return Inferred(
        begin=begin,
        end=end,
        cores=cores,
        capacity=capacity,
        partitions=_partitions(jobs, hours, cores),
        outages=[(int(hours[first]), int(hours[last])) for first, last in spells if last - first >= 2],
        running_jobs=running_jobs,
        running_cores=running_cores,
    )


def queue_head_starts(jobs: pd.DataFrame, plain_waits: np.ndarray) -> dict[str, float]:
    """Seconds of waiting to credit each queue with: more, the better it fared than a plain replay would have it."""
    waits = pd.DataFrame({"recorded": jobs.wait.to_numpy(float), "plain": plain_waits})
    mean = waits.mean() + 1
    relative = waits.groupby(jobs.queue.array).mean() / mean + 0.1
    return (4 * mean.recorded * np.log(relative.plain / relative.recorded)).to_dict()


def _hourly_cores(jobs: pd.DataFrame, hours: Integers) -> tuple[np.ndarray, np.ndarray]:
    """The mean cores running, and waiting, in each hour."""
    runs = jobs[["submit", "start", "end", "cores"]]
    used, waiting = (
        utilization(spans, hours, cores=1, outages=[]).utilization.to_numpy()
        for spans in (runs, runs.assign(start=runs.submit, end=runs.start))
    )
    return used, waiting


def _weekly_capacity(used: np.ndarray, waiting: np.ndarray, otherwise: int) -> Integers:
    """A machine is at its ceiling in its fullest hours with jobs waiting. Each week looks two weeks either way."""
    ceilings = []
    for week in range(max(1, len(used) // _WEEK_HOURS)):
        near = slice(max(0, week - 2) * _WEEK_HOURS, (week + 3) * _WEEK_HOURS)
        busy = used[near][waiting[near] > 0]
        ceilings.append(np.quantile(busy, 0.97) if len(busy) >= _FEWEST_BUSY_HOURS else np.nan)
    return pd.Series(ceilings).ffill().bfill().fillna(otherwise).round().clip(lower=1).to_numpy(np.int64)


def _partitions(jobs: pd.DataFrame, hours: Integers, cores: int) -> dict[str | None, Integers]:
    """The capacities that the busiest queues would have, if each had nodes of its own."""
    counts = jobs.queue.value_counts()
    names = counts.index[counts >= len(jobs) / 100][:_MOST_PARTITIONS]
    if len(names) < 2:
        return {}
    parts = {name: jobs[jobs.queue == name] for name in names} | {None: jobs[~jobs.queue.isin(names)]}
    return {
        name: _weekly_capacity(*_hourly_cores(part, hours), peak_cores(part)) if len(part) else np.array([cores])
        for name, part in parts.items()
    }


def _likely_limits(jobs: pd.DataFrame, own_running: Integers) -> list[int]:
    """Levels at which much of the waiting ended. If half of that is one user's, it is a habit and not a rule."""
    waits, user = whole_numbers(jobs, "wait") + 1, jobs.user.cat.codes.to_numpy(np.int64) + 1
    levels = np.unique(np.quantile(own_running.clip(1), [0.5, 0.75, 0.9, 0.98], weights=waits, method="inverted_cdf"))
    by_user = {level: np.bincount(user, waits * (own_running >= level)) for level in levels.tolist()}
    return [level for level, sums in by_user.items() if sums.max() < sums.sum() / 2]


def _own_running_at_start(jobs: pd.DataFrame) -> tuple[Integers, Integers]:
    """The jobs and cores that each job's user had running just after it started."""
    start, end, cores = (whole_numbers(jobs, name) for name in ("start", "end", "cores"))
    # Each user gets a stretch of one long time line, so that one sort serves them all.
    ranks = np.unique([start, end], return_inverse=True)[1].reshape(2, -1)
    begins, ends = ranks + jobs.user.cat.codes.to_numpy(np.int64) * (ranks.max() + 1)
    counts, sums = [], []
    for times in (begins, ends):
        order = np.argsort(times)
        counts.append(np.searchsorted(times[order], begins, "right"))
        sums.append(np.append(0, cores[order].cumsum())[counts[-1]])
    return counts[0] - counts[1], sums[0] - sums[1]


Clues, read_clues = Inferred, infer_site  # Their released names.
