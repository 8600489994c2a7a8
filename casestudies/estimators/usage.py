"""How full a machine was, exactly, and how full it could have been."""

from datetime import timedelta

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from casestudies.base.clock import local_times, unix_seconds
from casestudies.errors import InputError, require_whole, unknown
from casestudies.exports import still_running, with_running, within_covered
from casestudies.jobs.table import Integers, checked_jobs, machine_cores, whole_numbers
from casestudies.metadata import Metadata, Pairs

_FREQUENCIES = {"day": "D", "week": "W-MON", "month": "MS"}


def utilization(
    jobs: pd.DataFrame,
    windows: str | ArrayLike | None = None,
    *,
    cores: int | None = None,
    resizes: Pairs | None = None,
    outages: Pairs | None = None,
    count_downtime: bool = False,
) -> pd.DataFrame:
    """Core-seconds used over core-seconds available in each window, with jobs split at the windows' edges.

    `windows` is "day", "week" or "month" in the table's time zone, rising times that bound them, or None for the whole
    period. `resizes` are (time, cores) and `outages` (start, end); a simulated table brings its own. Downtime is left
    out of both sums unless `count_downtime`. `edge` marks windows so near an end of the table that jobs are missing.
    """
    started = _started(jobs)
    start, end, width = _runs(started)
    first, last = span_of(jobs)
    edges = _window_edges(windows, first, last, Metadata(jobs).timezone)
    size = machine_cores(jobs, cores)
    if resizes is None:
        resizes = Metadata(jobs).resizes if cores is None else []
    change_times, sizes = np.array([(edges[0], size), *sorted(map(tuple, resizes))], np.int64).T
    down = np.array([] if count_downtime else Metadata(jobs).outages if outages is None else outages, np.int64)
    down_start, down_end = down.reshape(-1, 2).T
    if (down_end < down_start).any() or (sizes < 0).any():
        raise InputError("an outage can't end before it starts, and a machine can't have fewer than 0 cores")

    # Between two cuts the machine is up or down throughout.
    cuts = np.unique(np.concatenate([edges, np.clip(down.ravel(), edges[0], edges[-1])]))
    is_up = np.searchsorted(np.sort(down_start), cuts[:-1], "right") == np.searchsorted(
        np.sort(down_end), cuts[:-1], "right"
    )
    window_of = np.searchsorted(edges, cuts[:-1], "right") - 1
    used = np.bincount(window_of, np.diff(work_done(start, end, width, cuts)) * is_up)
    available = np.bincount(window_of, np.diff(_integral(change_times, np.diff(sizes, prepend=0), cuts)) * is_up)

    opens, closes = _whole_between(jobs, started, first, last)
    return pd.DataFrame(
        {
            "start": edges[:-1],
            "end": edges[1:],
            "used_core_seconds": used,
            "available_core_seconds": available,
            "utilization": used / np.where(available > 0, available, np.nan),
            "edge": (edges[:-1] < opens) | (edges[1:] > closes),
        }
    )


def floating_average(windows: pd.DataFrame, count: int = 12) -> pd.Series:
    """Utilization over `count` windows centred on each, from a `utilization` table. Missing where they run out."""
    sums = windows[["used_core_seconds", "available_core_seconds"]].rolling(require_whole("count", count), center=True)
    totals = sums.sum()
    return totals.used_core_seconds / totals.available_core_seconds.where(totals.available_core_seconds > 0)


def utilization_bound(jobs: pd.DataFrame, start: int, end: int, cores: int | None = None) -> float:
    """A utilization from `start` to `end` that no schedule of these submissions can pass.

    By any moment, no schedule has done more work than starting every job at once would; from then on, none does more
    than a full machine. The bound is the least such sum over all moments. It ignores that jobs are rigid.
    """
    size = machine_cores(jobs, cores)
    submit = whole_numbers(jobs, "submit")
    if end <= start or (len(jobs) and submit.min() < start):
        raise InputError("the bound needs start < end, and a start no later than the first submission")
    finish = submit + whole_numbers(jobs, "runtime")
    moments = np.unique(np.clip(np.concatenate([[start, end], submit, finish]), start, end))
    work = work_done(submit, finish, whole_numbers(jobs, "cores"), moments) + size * (end - moments).astype(float)
    return float(work.min() / (size * (end - start)))


def running_jobs(jobs: pd.DataFrame) -> pd.Series:
    """Seconds spent with 0, 1, 2... jobs running, between the first start and the last end."""
    start, end = (whole_numbers(_started(jobs), name) for name in ("start", "end"))
    change = pd.Series(np.repeat([1, -1], len(start))).groupby(np.concatenate([start, end])).sum()
    seconds = pd.Series(np.diff(change.index), name="seconds")
    return seconds.groupby(change.cumsum().to_numpy()[:-1]).sum().rename_axis("running_jobs")


def peak_cores(jobs: pd.DataFrame) -> int:
    """The most cores ever in use at once, or else the widest job's: what a machine of unknown size had at least."""
    start, end, cores = _runs(_started(jobs))
    steps = np.concatenate([-cores, cores])[np.argsort(np.concatenate([end, start]), kind="stable")]
    return int(max(steps.cumsum().max(initial=1), cores.max(initial=1)))


def covered_from(jobs: pd.DataFrame) -> int:
    """The first submission, or else the first end, where a few early jobs would stretch the period by over 5%.

    An export holds the jobs that ended in its window, so of the time before that it shows only the longest.
    """
    if Metadata(jobs).covered:
        return span_of(jobs)[0]
    submit, end = (whole_numbers(_started(jobs), name) for name in ("submit", "end"))
    has_stragglers = (submit < end.min()).mean() < 0.1 and end.min() - submit.min() > 0.05 * np.ptp(submit)
    return int(end.min() if has_stragglers else submit.min())


def _started(jobs: pd.DataFrame) -> pd.DataFrame:
    if "start" not in jobs:
        raise InputError("these jobs have no start times; simulate them first")
    if "end" not in jobs:
        jobs = checked_jobs(jobs)
    names = jobs.columns.intersection(["submit", "start", "end", "cores", "partition_index"])
    jobs = with_running(jobs[names]) if Metadata(jobs).running else jobs
    jobs = pd.DataFrame(jobs, copy=False)[names]  # Without attrs, which pandas would copy deeply at every step.
    if (backwards := jobs.end < jobs.start).any():
        raise InputError(f"`end` is before `start` in {backwards.sum():,} of {len(jobs):,} rows")
    return jobs[jobs.start.notna()] if jobs.start.hasnans else jobs


def _runs(jobs: pd.DataFrame) -> tuple[Integers, Integers, Integers]:
    """(start, end, cores) of everything that kept cores busy. Cores that two jobs timeshare count once."""
    start, end, cores = (whole_numbers(jobs, name) for name in ("start", "end", "cores"))
    if "partition_index" not in jobs or jobs.empty:
        return start, end, cores
    partition, order = whole_numbers(jobs, "partition_index"), np.argsort(start, kind="stable")
    start, end, cores, partition = start[order], end[order], cores[order], partition[order]
    pieces = []
    levels = np.unique(cores)
    # A layer of a partition's cores is busy while any job that reaches it runs.
    for level, thickness in zip(levels, np.diff(levels, prepend=0), strict=True):
        for index in np.unique(partition):
            rows = (partition == index) & (cores >= level)
            busy_to = np.maximum.accumulate(end[rows])
            fresh_from = np.maximum(start[rows], np.concatenate([start[rows][:1], busy_to[:-1]]))
            pieces.append([fresh_from, busy_to, np.full(rows.sum(), thickness)])
    start, end, cores = np.hstack(pieces)
    return start, end, cores


def span_of(jobs: pd.DataFrame) -> tuple[int, int]:
    """The period over which the whole table's utilization is measured."""
    if jobs.empty:
        return 0, 0
    parts = [jobs if "end" in jobs else checked_jobs(jobs), still_running(jobs)]
    first = min(int(part.submit.min()) for part in parts if part is not None)
    last = max(
        whole_numbers(part, "end", missing=0).max(initial=part.submit.max()) for part in parts if part is not None
    )
    return within_covered(jobs, first, Metadata(jobs).until or int(last))


def _whole_between(jobs: pd.DataFrame, started: pd.DataFrame, first: int, last: int) -> tuple[int, int]:
    """The times between which no jobs are missing. An export may have those that were running at either end."""
    if jobs.empty:
        return first, first
    submit, start, end, cores = (whole_numbers(started, name) for name in ("submit", "start", "end", "cores"))
    work = (end - start) * cores.astype(float)
    margin = int(np.average(end - submit, weights=work)) if work.sum() else 0  # The mean stay, weighted by work.
    has_last = Metadata(jobs).until or still_running(jobs) is not None
    opens = first + margin if jobs.submit.min() >= first else first
    return opens, last if has_last else int(jobs.submit.max()) - margin


def _window_edges(windows: str | ArrayLike | None, first: int, last: int, timezone: str | None) -> Integers:
    last = max(last, first + 1)
    if windows is None:
        return np.array([first, last])
    if isinstance(windows, str):
        if windows not in _FREQUENCIES:
            raise unknown("window", windows, _FREQUENCIES)
        first_day, last_day = local_times([first, last], timezone).date
        days = pd.date_range(first_day, last_day + timedelta(days=1), freq=_FREQUENCIES[windows]).date
        return np.unique(np.clip([first, last, *(unix_seconds(day, timezone) for day in days)], first, last))
    edges = np.asarray(windows)
    is_series = edges.ndim == 1 and len(edges) >= 2 and edges.dtype.kind in "iu"
    if not (is_series and (edges[1:] > edges[:-1]).all()):
        raise InputError("windows must be two or more rising times in whole seconds")
    return edges.astype(np.int64)


def work_done(start: Integers, end: Integers, cores: Integers, moments: Integers) -> np.ndarray:
    """Core-seconds from the first of the rising `moments` to each."""
    return _integral(np.concatenate([start, end]), np.concatenate([cores, -cores]), moments)


def _integral(times: Integers, steps: Integers, moments: Integers) -> np.ndarray:
    """The integral, from the first of the rising `moments` to each, of a level that moves by `steps` at `times`."""
    # Floats can't overflow, and hold whole numbers exactly up to 9e15 core-seconds: a million cores for 285 years.
    times = np.clip(times, moments[0], moments[-1])
    gap = np.searchsorted(moments, times)
    level = np.bincount(gap, steps, len(moments)).cumsum()
    partial = np.bincount(gap, steps * (moments[gap] - times).astype(float), len(moments))
    return (partial + np.concatenate([[0], level[:-1] * np.diff(moments)])).cumsum()
