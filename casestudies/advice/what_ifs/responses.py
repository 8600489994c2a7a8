"""What users would do with their jobs under another scenario. No work is dropped."""

import numpy as np
import pandas as pd

from casestudies.advice.what_ifs.scenario import Scenario
from casestudies.cluster import partition_names
from casestudies.errors import InputError
from casestudies.jobs.table import Integers, flags, whole_numbers
from casestudies.simulators.compiling import NEVER
from casestudies.simulators.replay_rules import eligible_times, requests
from casestudies.workloads.transforms import narrow

PLACED = "was_placed"  # A column: the job was running before the replay begins, so nothing changes it.
_MOST_PIECES = 2_000_000


def adapted(jobs: pd.DataFrame, now: Scenario, changed: Scenario) -> pd.DataFrame:
    """Wide jobs are narrowed and lengthened, and long ones split. `origin` is each row's position in `jobs`.

    A job that ran although it was over one of today's limits had an exception, and keeps it.
    """
    is_free = ~flags(jobs, PLACED, False)
    (cores_now, seconds_now), (most_cores, most_seconds) = _limits(jobs, now), _limits(jobs, changed)
    is_within = is_free & (requests(jobs)[0] <= seconds_now) & (whole_numbers(jobs, "runtime") <= 1.1 * seconds_now)
    is_bound = is_free & (whole_numbers(jobs, "cores") <= cores_now)
    is_narrowed = is_bound & (whole_numbers(jobs, "cores") > most_cores)
    jobs = narrow(jobs, np.where(is_bound, most_cores, NEVER)).assign(origin=np.arange(len(jobs)))
    if (is_limited := is_within & (most_seconds < NEVER) & ((most_seconds < seconds_now) | is_narrowed)).any():
        jobs = _split(jobs, np.where(is_limited, most_seconds, NEVER))
    if changed.more_work:
        factor = 1 + changed.more_work * ~flags(jobs, PLACED, False)
        runtime, request = (
            np.round(seconds * factor).astype(np.int64) for seconds in (jobs.runtime, requests(jobs)[1])
        )
        jobs = jobs.assign(runtime=runtime, requested_time=request)
    return jobs.assign(requested_time=jobs.runtime) if changed.has_exact_requests else jobs


def added_runtime(jobs: pd.DataFrame, now: Scenario, changed: Scenario) -> float:
    """The seconds by which narrowing makes the mean job longer. A wait doesn't show that cost."""
    most_now, most = (_limits(jobs, site)[0] for site in (now, changed))
    cores = whole_numbers(jobs, "cores")
    return float((jobs.runtime * (cores / np.minimum(cores, most) - 1) * (cores <= most_now)).mean())


def total_waits(runs: pd.DataFrame, jobs: pd.DataFrame) -> np.ndarray:
    """For each of `jobs`, the time from its arrival to its end in which it did no lasting work. NaN if it never ran."""
    runs = runs[runs.start.notna()]
    origin, end = whole_numbers(runs, "origin"), np.full(len(jobs), np.nan)
    np.fmax.at(end, origin, whole_numbers(runs, "end"))
    worked = np.bincount(origin, runs.runtime * (runs.status != "interrupted"), len(jobs))
    return end - eligible_times(jobs) - worked


def _limits(jobs: pd.DataFrame, site: Scenario) -> tuple[Integers, Integers]:
    """The most cores and seconds that each job may have."""
    cores, seconds = (np.full(len(jobs), most or NEVER) for most in (site.max_job_cores, site.max_seconds))
    if site.cluster and site.cluster.partitions:
        cluster, codes = site.cluster, partition_names(jobs, site.cluster).codes
        nodes, asked = whole_numbers(jobs, "nodes", missing=0), whole_numbers(jobs, "cores")
        for number, partition in enumerate(cluster.partitions):
            own = codes == number
            seconds[own] = seconds[own].clip(max=partition.max_seconds or NEVER)
            if partition.max_nodes:
                largest = max(
                    (cluster.nodes[k].cores for k in cluster.kinds[cluster.rows_of(partition.nodes)]), default=1
                )
                most = np.where(nodes > 0, asked * partition.max_nodes // nodes.clip(1), largest * partition.max_nodes)
                cores[own] = np.minimum(cores, most.clip(1))[own]
    return cores, seconds


def _split(jobs: pd.DataFrame, limit: Integers) -> pd.DataFrame:
    """Each piece is submitted when the one before it ends, and loses no time in restarting."""
    runtime, request = whole_numbers(jobs, "runtime"), requests(jobs)[1]
    counts = (-(-runtime // limit)).clip(1)
    if counts.sum() > max(_MOST_PIECES, 2 * len(jobs)):
        raise InputError(f"so short a time limit would split the jobs into {counts.sum():,} pieces, too many to replay")
    row = np.repeat(np.arange(len(jobs)), counts)
    done = (np.arange(len(row)) - (counts.cumsum() - counts)[row]) * limit[row]
    ids = pd.Series(np.arange(len(row))).astype("str")
    return (
        jobs.take(row)
        .reset_index(drop=True)
        .assign(
            job_id=ids,
            runtime=np.minimum(runtime[row] - done, limit[row]),
            requested_time=np.minimum(request[row] - done, limit[row]),
            preceding_job=ids.shift().where(done > 0),
            think_time=0,
        )
    )
