"""What users would do with their jobs under another scenario. No work is dropped."""

import numpy as np
import pandas as pd

from casestudies.advice.what_ifs.scenario import Scenario
from casestudies.cluster.needs import partition_rows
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
    jobs = jobs.assign(origin=np.arange(len(jobs)))
    if _what_limits(now) != _what_limits(changed):
        (cores_now, seconds_now), (most_cores, most_seconds) = size_limits(jobs, now), size_limits(jobs, changed)
        is_free, cores = ~flags(jobs, PLACED, False), whole_numbers(jobs, "cores")
        is_within = is_free & (requests(jobs)[0] <= seconds_now) & (whole_numbers(jobs, "runtime") <= 1.1 * seconds_now)
        is_narrowed = is_free & (cores <= cores_now) & (cores > most_cores)
        jobs = narrow(jobs, np.where(is_narrowed, most_cores.clip(1), NEVER))
        if (is_limited := is_within & (most_seconds < NEVER) & ((most_seconds < seconds_now) | is_narrowed)).any():
            jobs = _split(jobs, np.where(is_limited, most_seconds.clip(1), NEVER))
    if changed.more_work:
        factor = 1 + changed.more_work * ~flags(jobs, PLACED, False)
        runtime, request = (
            np.round(seconds * factor).astype(np.int64) for seconds in (jobs.runtime, requests(jobs)[1])
        )
        jobs = jobs.assign(runtime=runtime, requested_time=request)
    return jobs.assign(requested_time=jobs.runtime) if changed.has_exact_requests else jobs


def cant_adapt(jobs: pd.DataFrame, now: Scenario, changed: Scenario) -> np.ndarray:
    """The jobs that a new limit leaves no core or no time."""
    could, can = (np.minimum(*size_limits(jobs, site)) > 0 for site in (now, changed))
    return could & ~can


def total_waits(runs: pd.DataFrame, jobs: pd.DataFrame) -> np.ndarray:
    """For each of `jobs`, the time from its arrival to its end in which it did no lasting work. NaN if it never ran."""
    runs = runs[runs.start.notna()]
    origin, end = whole_numbers(runs, "origin"), np.full(len(jobs), np.nan)
    np.fmax.at(end, origin, whole_numbers(runs, "end"))
    worked = np.bincount(origin, runs.runtime * (runs.status != "interrupted"), len(jobs))
    return end - eligible_times(jobs) - worked


def _what_limits(site: Scenario) -> list[object]:
    of_partitions = [(own.name, own.max_seconds, own.max_nodes) for own in getattr(site.cluster, "partitions", ())]
    return [site.max_job_cores, site.max_seconds, site.policy.limits, site.slurm_limits, of_partitions]


def size_limits(jobs: pd.DataFrame, site: Scenario) -> tuple[Integers, Integers]:
    """The most cores and seconds that each job may have. Its other resources shrink with its cores."""
    cores, of_partitions = whole_numbers(jobs, "cores"), {}
    held = {name: whole_numbers(jobs, name, missing=0) * 1.0 for name in ("cores", "gpus", "memory_mb", "nodes")}
    if (cluster := site.cluster) and cluster.partitions:
        own = partition_rows(jobs, cluster)
        for name in ("seconds", "nodes"):
            stated = [getattr(partition, f"max_{name}") for partition in cluster.partitions]
            of_partitions[name] = np.array([NEVER if most is None else most for most in stated])[own]
        largest = (cluster.members * np.array([like.cores for like in cluster.nodes])[cluster.kinds]).max(axis=1)
        held["nodes"] = np.where(held["nodes"] > 0, held["nodes"], cores / largest.clip(1)[own])
    of_jobs = site.slurm_limits.of_each_job(jobs, of_partitions) if site.slurm_limits else of_partitions
    most_cores = np.where(of_jobs.get("jobs", cores) > 0, site.max_job_cores or NEVER, 0)
    for name, most in [*of_jobs.items(), *site.policy.limits._most_of_one(jobs).items()]:
        if name in held and (is_over := held[name] > most).any():
            fitting = np.floor(cores[is_over] / held[name][is_over] * most[is_over] + 1e-9)
            most_cores[is_over] = np.minimum(most_cores[is_over], fitting)
    return most_cores, np.minimum(of_jobs.get("seconds", np.full(len(jobs), NEVER)), site.max_seconds or NEVER)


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
