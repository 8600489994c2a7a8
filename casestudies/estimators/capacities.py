"""The nodes and partitions that a log gives away, where no site file states them."""

from contextlib import suppress

import numpy as np
import pandas as pd

from casestudies.base.clock import MINUTE
from casestudies.cluster import UNTYPED, Cluster, Nodes, Partition, partitions_of
from casestudies.cluster.hostlist import expand_hosts
from casestudies.errors import InputError
from casestudies.estimators.partitions import RESOURCES
from casestudies.exports import with_running
from casestudies.jobs.schema import MAX_CORES
from casestudies.jobs.table import checked_jobs, labels, whole_numbers
from casestudies.metadata import Metadata

POOL = "pool"  # A feature. Such a node stands for all those of a partition, or of the machine.
_MOST_NODE_RUNS = 2_000_000
_LEAST_LISTED_SHARE = 0.9
_LEAST_SEPARATE = 1.1  # Partitions on the same nodes have peaks that add up to far more than the machine's.
_AMOUNTS = list(RESOURCES.values())


def inferred_cluster(jobs: pd.DataFrame) -> Cluster:
    """Each node has the most that was ever in use on it, and a partition has the nodes that its jobs ran on.

    Without node lists there is one large node, or one for each partition if those seem to share none. Every size
    is a lower bound, but for the machine's cores where the log states them.
    """
    jobs = with_running(checked_jobs(jobs))
    if "start" not in jobs:
        raise InputError("these jobs have no start times; simulate them first")
    runs = pd.DataFrame({name: whole_numbers(jobs, name, missing=0) for name in ["start", "end", *_AMOUNTS]})
    runs["partition"], runs["gpu_type"] = partitions_of(jobs, None), labels(jobs, "gpu_type")
    with suppress(InputError):  # The log's names of nodes may be in a form of its own.
        if (listed := _node_runs(jobs, runs)) is not None:
            return _cluster(listed, _peaks(listed))
    stated, together = Metadata(jobs).cores, runs.assign(node=POOL)
    apart, peaks = runs.assign(node=POOL + runs.partition.cat.codes.add(1).astype("str")), _peaks(together)
    separate = _peaks(apart)
    if len(separate) > 1 and not stated and separate.cores.sum() <= _LEAST_SEPARATE * peaks.cores.sum():
        return _cluster(apart, separate, [POOL])
    return _cluster(together, peaks.assign(cores=stated or peaks.cores), [POOL])


def has_real_nodes(cluster: Cluster | None) -> bool:
    return cluster is not None and POOL not in cluster.nodes[0].features


def _node_runs(jobs: pd.DataFrame, runs: pd.DataFrame) -> pd.DataFrame | None:
    """A row for each node of the last jobs, with what the job surely held there. None if too few list all theirs."""
    stated = whole_numbers(jobs, "nodes", missing=0)
    is_late = np.maximum(stated, 1)[::-1].cumsum()[::-1] <= _MOST_NODE_RUNS
    lists, stated, runs = labels(jobs, "node_list")[is_late].remove_unused_categories(), stated[is_late], runs[is_late]
    hosts = pd.Series([list(dict.fromkeys(expand_hosts(text))) for text in lists.categories], dtype=object)
    count = np.append(hosts.map(len).to_numpy(np.int64), 0)[lists.codes]
    # Grid Engine names only the first node of a parallel job.
    is_whole = (count > 0) & np.where(stated > 0, count == stated, labels(jobs, "environment")[is_late] != "MPI")
    work = runs.cores * (runs.end - runs.start + 1.0)
    if not is_whole.any() or work[is_whole].sum() < _LEAST_LISTED_SHARE * work.sum():
        return None
    runs, count = runs[is_whole], count[is_whole]
    is_even = runs.cores % count == 0
    shares = {name: (runs[name] // count).where(is_even, int(name == "cores")) for name in _AMOUNTS}
    return runs.assign(**shares, node=hosts.to_numpy()[lists.codes[is_whole]]).explode("node", ignore_index=True)


def _peaks(runs: pd.DataFrame) -> pd.DataFrame:
    """By node. A level that lasted only a moment doesn't count, since a job's end may be recorded late."""
    node, names = pd.factorize(runs.node)
    times, nodes = np.concatenate([runs.end, runs.start]), np.tile(node, 2)
    order = np.lexsort([times, nodes])
    # Each node's level ends at zero, so one running sum serves them all.
    levels = np.concatenate([-runs[_AMOUNTS].to_numpy(), runs[_AMOUNTS].to_numpy()])[order].cumsum(axis=0)
    lasts = np.diff(times[order], append=0) > min(MINUTE, (runs.end - runs.start).median() / 10)
    held = pd.DataFrame(levels * lasts[:, None], columns=_AMOUNTS).groupby(nodes[order]).max()
    return np.maximum(held, runs[_AMOUNTS].groupby(node).max()).set_axis(names)


def _cluster(runs: pd.DataFrame, peaks: pd.DataFrame, features: list[str] | None = None) -> Cluster:
    # A node has the type of GPU that its jobs asked for, unless some node's jobs asked for several.
    asked = runs[["node", "gpu_type"]].dropna().drop_duplicates().astype("str").set_index("node").gpu_type
    types = asked if asked.index.is_unique and not features else asked[:0]
    peaks = peaks.assign(gpu_type=types.reindex(peaks.index).fillna(UNTYPED))
    nodes = [
        Nodes(
            ",".join(like.index),
            int(cores),
            int(memory) if 0 < memory <= MAX_CORES else None,
            {gpu_type: int(gpus)} if gpu_type else int(gpus),
            features or (),
        )
        for (cores, memory, gpus, gpu_type), like in peaks.groupby([*_AMOUNTS, "gpu_type"])
    ]
    by_partition = runs.groupby("partition", observed=True).node.unique()
    return Cluster(nodes, [Partition(name, ",".join(own)) for name, own in by_partition.items()])
