"""Use and waits by partition, and idleness by node."""

import numpy as np
import pandas as pd

from casestudies.cluster import Cluster, Partition, cluster_of, partition_names, partitions_of
from casestudies.cluster.needs import gpus_held
from casestudies.errors import InputError
from casestudies.estimators.usage import span_of, work_done
from casestudies.exports import STILL_RUNNING, with_running
from casestudies.jobs.table import Integers, checked_jobs, flags, real_numbers, whole_numbers

RESOURCES = {"cores": "cores", "memory": "memory_mb", "gpus": "gpus"}


def partition_usage(jobs: pd.DataFrame) -> pd.DataFrame:
    """By `partition`: its started `jobs`, their `mean_wait_seconds`, and the shares of its `cores`, `memory` and `gpus`
    that they held over the table's period. A share is missing where the site file doesn't give the capacity.

    Jobs that were still running count in the shares. Where partitions overlap, each counts only its own jobs. Nodes
    that were down count as idle.
    """
    jobs, cluster = checked_jobs(jobs), cluster_of(jobs)
    first, last = span_of(jobs)
    jobs = with_running(jobs) if cluster else jobs
    counts = ~flags(jobs, STILL_RUNNING, False)
    has_started = jobs.start.notna().to_numpy() if "start" in jobs else np.ones(len(jobs), bool)
    names = _partitions(jobs, cluster)
    known = {partition.name: partition.nodes for partition in cluster.partitions} if cluster else {}
    bins, count = np.where(has_started, names.codes, -1) + np.int32(1), len(names.categories) + 1

    def sums(values: np.ndarray | None = None) -> pd.Series:
        return pd.Series(np.bincount(bins, values, count)[1:], names.categories)

    table = pd.DataFrame({"jobs": sums(counts), "mean_wait_seconds": np.nan, **dict.fromkeys(RESOURCES, np.nan)})
    if "wait" in jobs:
        waited = sums(jobs.wait.to_numpy(float, na_value=0) * counts)
        table["mean_wait_seconds"] = waited / sums(jobs.wait.notna().to_numpy() & counts)
    table = table[(table.jobs > 0) & (table.index != "")]
    table = table.reindex(list(dict.fromkeys([*known, *table.index]))).fillna({"jobs": 0}).astype({"jobs": int})
    if cluster and "start" in jobs and has_started.any():
        seconds = (jobs.end.clip(first, last) - jobs.start.clip(first, last)).to_numpy(float, na_value=0)
        capacities = pd.DataFrame(
            {name: cluster.capacity(nodes) for name, nodes in known.items()}, list(RESOURCES.values()), dtype=float
        )
        for resource, amounts in amounts_held(jobs, cluster).items():
            held = sums(seconds * amounts).reindex(table.index, fill_value=0)
            table[resource] = held / capacities.loc[RESOURCES[resource]].replace(0, np.nan) / max(last - first, 1)
    return table.rename_axis("partition")


def partition_usage_over_time(jobs: pd.DataFrame, edges: Integers) -> pd.DataFrame:
    """The shares of `partition_usage`, for each `partition` and each window from a `start` to an `end` of `edges`."""
    if (cluster := cluster_of(jobs)) is None:
        raise InputError("use by partition needs the nodes, from a site file or from inferred_cluster")
    jobs = with_running(checked_jobs(jobs))
    jobs = jobs[jobs.start.notna()]
    names, start, end = _partitions(jobs, cluster), whole_numbers(jobs, "start"), whole_numbers(jobs, "end")
    tables, amounts = [], amounts_held(jobs, cluster)
    for partition in cluster.partitions or [Partition("all")]:
        own, capacity = (names == partition.name) | (not cluster.partitions), cluster.capacity(partition.nodes)
        table = pd.DataFrame({"partition": partition.name, "start": edges[:-1], "end": edges[1:]})
        for resource, column in RESOURCES.items():
            held = np.diff(work_done(start[own], end[own], amounts.get(resource, start)[own], edges))
            table[resource] = held / np.diff(edges) / ((resource in amounts and capacity[column]) or np.nan)
        tables.append(table)
    return pd.concat(tables, ignore_index=True)


def amounts_held(jobs: pd.DataFrame, cluster: Cluster) -> dict[str, np.ndarray]:
    """Of the `RESOURCES` that the log has, and that a job uses up."""
    held = {"cores": real_numbers(jobs, "cores")}
    if "memory_mb" in jobs and cluster.counts_memory:
        held["memory"] = real_numbers(jobs, "memory_mb")
    if "gpus" in jobs or "shards" in jobs:
        held["gpus"] = gpus_held(jobs, cluster)
    return held


def _partitions(jobs: pd.DataFrame, cluster: Cluster | None) -> pd.Categorical:
    """A simulation puts jobs of an unknown partition in the default one. A log's stay where it says, if it does."""
    stated = partitions_of(jobs, cluster)
    return partition_names(jobs, cluster) if cluster and ("requests" in jobs.attrs or stated.isna().all()) else stated


def idle_spells(placements: pd.DataFrame, first: int, last: int) -> pd.DataFrame:
    """Each `node`'s idle spells from `first` to `last`, with their `seconds`, and the `job_id` that ended each, if any.

    `placements` are those of `Simulation.placements`, whose column `node` has every node as a category.
    """
    every = pd.Categorical(placements.node.cat.categories, placements.node.cat.categories)
    runs = pd.DataFrame({name: whole_numbers(placements, name).clip(first, last) for name in ("start", "end")})
    closing = pd.DataFrame({"node": every, "start": last, "end": last})
    runs = pd.concat([runs.assign(node=placements.node.array, job_id=placements.job_id.array), closing])
    runs = runs.sort_values(["node", "start"], kind="stable", ignore_index=True)
    busy_until = runs.groupby("node").end.cummax().groupby(runs.node).shift(fill_value=first)
    runs["seconds"] = np.maximum(runs.start - busy_until, 0)
    return runs.loc[runs.seconds > 0, ["node", "seconds", "job_id"]]
