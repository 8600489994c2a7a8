"""What the users saw: waits, slowdowns and turnaround."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from casestudies.base.clock import HOUR, DayHours
from casestudies.base.notes import Note
from casestudies.cluster import cluster_of
from casestudies.cluster.needs import gpus_held
from casestudies.cluster.site import site_of
from casestudies.errors import InputError, require_positive, some
from casestudies.estimators.conflicts import (
    SLIGHT,
    UNSEEN_GPUS,
    UNSIZED_SHARDS,
    conflicts,
    is_recorded,
    sees_gpus,
    with_unsized_shards,
)
from casestudies.estimators.partitions import partition_usage
from casestudies.estimators.usage import span_of, utilization
from casestudies.exports import still_pending, still_running
from casestudies.jobs.table import checked_jobs, checked_rows, machine_cores, whole_numbers
from casestudies.metadata import Metadata

_BLOCK_ROWS = 2**20


def bounded_slowdown(jobs: pd.DataFrame, floor_seconds: float = 10) -> pd.Series:
    """max(1, (wait + runtime) / max(runtime, floor)) for each job. Missing where the wait is."""
    if "wait" not in jobs:
        raise InputError("these jobs have no waits; simulate them first")
    floor_seconds = require_positive("floor_seconds", floor_seconds)
    runtime = pd.Series(whole_numbers(jobs, "runtime"), jobs.index, float)
    return ((jobs.wait.astype(float) + runtime) / runtime.clip(lower=floor_seconds)).clip(lower=1)


def wait_statistics(jobs: pd.DataFrame, by: str | Sequence[str] | None = None) -> pd.DataFrame:
    """The count, mean, median and 95th percentile of the known waits, and their mean bounded slowdown, by group."""
    table = jobs.assign(slowdown=bounded_slowdown(jobs), wait=lambda t: t.wait.astype(float), group_of_all="all")
    groups = table.groupby("group_of_all" if by is None else by, observed=True, dropna=False)
    statistics = {
        "jobs_with_wait": groups.wait.count(),
        "mean_wait_seconds": groups.wait.mean(),
        "median_wait_seconds": groups.wait.median(),
        "p95_wait_seconds": groups.wait.quantile(0.95),
        "mean_bounded_slowdown": groups.slowdown.mean(),
    }
    return pd.DataFrame(statistics).reset_index(drop=by is None)


def done_overnight(jobs: pd.DataFrame, hours: DayHours | None = None, big_share: float = 0.5) -> pd.Series:
    """For each big job, whether it ended by the morning after the first whole night that followed its submission.

    Big means `big_share` of the machine or more. Left out are jobs longer than a weekday night,
    which no scheduler could finish, and jobs whose morning came after the simulation stopped.
    """
    hours, timezone = hours or DayHours(), Metadata(jobs).timezone
    if "end" not in jobs:
        raise InputError("these jobs have no end times; simulate them first")
    jobs = checked_rows(jobs)
    smallest = require_positive("big_share", big_share, at_most=1) * machine_cores(jobs)
    big = jobs[(jobs.cores >= smallest) & (jobs.runtime <= hours.night_seconds) & (jobs.status != "interrupted")]
    if big.empty:
        return pd.Series([], dtype=bool)
    submit = whole_numbers(big, "submit")
    dusks, dawns = np.reshape(hours.changes(int(submit.min()), int(submit.max()), timezone), (-1, 2)).T
    due = dawns[np.searchsorted(dusks, submit, "right")]
    return (big.end <= due).fillna(False).astype(bool)[due <= (Metadata(jobs).until or np.inf)]


def summarize(jobs: pd.DataFrame) -> dict[str, Any]:
    """A log's or a schedule's totals, as plain values. What can't be known is None."""
    jobs = checked_jobs(jobs)
    metadata = Metadata(jobs)
    has_started = jobs.start.notna().to_numpy() if "start" in jobs else np.ones(len(jobs), bool)
    ran = jobs if has_started.all() else jobs[has_started]
    # In blocks, so that a summary needs little memory beside the table itself.
    blocks = [ran.iloc[first : first + _BLOCK_ROWS] for first in range(0, len(ran), _BLOCK_ROWS)]
    core_seconds = sum(_exact_dot(block.runtime.to_numpy(), block.cores.to_numpy()) for block in blocks)
    with_gpus = blocks if {"gpus", "shards"} & set(jobs) else []
    gpu_seconds = sum(round(block.runtime.to_numpy() @ gpus_held(block, cluster_of(jobs))) for block in with_gpus)
    waits = ran.wait.array.dropna().to_numpy(np.int64, copy=True) if "start" in jobs else np.zeros(0, np.int64)
    names = ["wait_seconds", "mean_wait_seconds", "median_wait_seconds", "p95_wait_seconds", "mean_bounded_slowdown"]
    statistics: list[float | None] = [None] * len(names)
    if len(waits):
        total = _exact_dot(waits, np.broadcast_to(1, len(waits)))
        slowdown = sum(float(bounded_slowdown(block).sum()) for block in blocks) / len(waits)
        median, tail = np.quantile(waits, [0.5, 0.95], overwrite_input=True).tolist()
        statistics = [total, total / len(waits), median, tail, slowdown]
    is_measurable = "start" in jobs and len(ran) and metadata.cores
    totals: dict[str, Any] = {
        "source": metadata.source,
        "format": metadata.format,
        "cores": metadata.cores,
        "timezone": metadata.timezone,
        "jobs": len(ran),
        "users": int(ran.user.nunique()),
        "first_submit": int(jobs.submit.min()) if len(jobs) else None,
        "last_submit": int(jobs.submit.max()) if len(jobs) else None,
        "core_seconds": core_seconds,
        "gpu_seconds": gpu_seconds,
        "utilization": _overall_utilization(jobs, blocks) if is_measurable else None,
        "jobs_with_wait": len(waits),
        **dict(zip(names, statistics, strict=True)),
        "partitions": _by_partition(jobs),
        "skipped": dict(metadata.skipped),
        "notes": list(metadata.notes),
        "columns_used": list(metadata.columns_used),
        "columns_ignored": list(metadata.columns_ignored),
    }
    if is_recorded(jobs):
        _add_doubts(totals, jobs)
    return totals


def _add_doubts(totals: dict[str, Any], jobs: pd.DataFrame) -> None:
    """No share is given of a capacity that the log contradicts."""
    for conflict in conflicts(jobs):
        totals["notes"].append(conflict.note)
        totals["utilization"] = None if conflict.is_of_machine else totals["utilization"]
        for name in totals["partitions"].keys() & conflict.partitions:
            totals["partitions"][name]["utilization"] = {}
    if (share := totals["utilization"] or 0) > 1 + SLIGHT:
        template = "On average the jobs held {held:,.0f} cores, so the machine can't have only {cores:,}."
        totals["notes"].append(Note("conflict", template, held=share * totals["cores"], cores=totals["cores"]))
        totals["utilization"] = None
    if (cluster := cluster_of(jobs)) and cluster.capacity()["gpus"] and not sees_gpus(jobs):
        totals["notes"].append(UNSEEN_GPUS)
    if with_unsized_shards(jobs):
        totals["notes"].append(UNSIZED_SHARDS)
    if (slurm := site_of(jobs).slurm) and (missing := slurm.conf.missing_files):
        template = "Include {files} wasn't found, so the site may have more nodes than these."
        totals["notes"].append(Note("missing_include", template, files=some(missing)))
    if (pending := still_pending(jobs)) is not None:
        template = "{count:,} jobs were still pending, after {hours:,.1f} h on average. The waits here leave them out."
        totals["notes"].append(Note("backlog", template, count=len(pending), hours=pending.wait.mean() / HOUR))


def _by_partition(jobs: pd.DataFrame) -> dict[str, dict[str, Any]]:
    return {
        name: {
            "jobs": int(row.jobs),
            "mean_wait_seconds": None if np.isnan(row.mean_wait_seconds) else float(row.mean_wait_seconds),
            "utilization": row[["cores", "memory", "gpus"]].dropna().to_dict(),
        }
        for name, row in partition_usage(jobs).iterrows()
    }


def _exact_dot(left: np.ndarray, right: np.ndarray) -> int:
    """Python's integers take over where 64 bits could overflow."""
    if int(left.max()) * int(right.max()) * len(left) < 2**63:
        return int(left @ right)
    return int(left.astype(object) @ right.astype(object))


def _overall_utilization(jobs: pd.DataFrame, blocks: list[pd.DataFrame]) -> float:
    if len(blocks) == 1 or "partition_index" in jobs or Metadata(jobs).until or jobs.start.hasnans:
        return float(utilization(jobs).utilization.iloc[0])
    (first, last), running = span_of(jobs), still_running(jobs)
    if running is not None:
        running.attrs, blocks = jobs.attrs, [*blocks, running]
    parts = pd.concat(utilization(block, [first, max(last, first + 1)]) for block in blocks)
    return float(parts.used_core_seconds.sum() / parts.available_core_seconds.iloc[0])
