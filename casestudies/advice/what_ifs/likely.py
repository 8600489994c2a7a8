"""The changes that operators most often consider, sized to the site."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from casestudies.advice.what_ifs.scenario import Scenario, changed_nodes
from casestudies.advice.wording import counted
from casestudies.base.clock import HOUR
from casestudies.cluster import UNTYPED, Cluster, Nodes, Partition
from casestudies.estimators.capacities import has_real_nodes
from casestudies.simulators.batch.limits import Cap
from casestudies.simulators.batch.multifactor import Multifactor

Named = Iterator[tuple[str, Scenario]]

_MOST_PURCHASES = 3
_LIMIT_HOURS = [1, 2, 4, 8, 12, 24, 48, 72, 168]
_LENDING_HOURS = 4
_FAIR_SHARE_FIRST = {"PriorityWeightFairshare": 10_000, "PriorityWeightAge": 1000}


def purchases(
    now: Scenario, by_waiting: list[str], share: float, is_stated: bool, name_of: Callable[[str], str]
) -> Named:
    """`by_waiting` are the partitions, from the one with the most waiting."""
    if (cluster := now.cluster) is None:
        yield f"{share:.0%} more cores", replace(now, cores=int(np.ceil(now.cores * (1 + share))))
        return
    if not has_real_nodes(cluster):
        yield f"{share:.0%} more cores", now.on(with_more_cores(cluster, share, by_waiting))
        if gpus := cluster.capacity()["gpus"]:
            yield f"{share:.0%} more GPUs", now.on(_scaled(cluster, max(share, 1 / gpus), with_gpus=True))
        return
    partitions = {partition.name: partition for partition in cluster.partitions}
    busiest = [partitions[name] for name in by_waiting[:_MOST_PURCHASES] if name in partitions]
    for partition in busiest or [Partition("")]:
        rows = cluster.rows_of(partition.nodes)
        where = f" in {name_of(partition.name)}" if partition.name else ""
        count = max(1, round(share * len(rows)))
        more = f"{count:,} more nodes" if count > 1 else "one more node"
        yield more + where, now.on(_with_nodes(cluster, partition, count))
        if is_stated and cluster.capacity(partition.nodes)["gpus"]:
            nodes = changed_nodes(cluster, rows, _with_a_gpu_more)
            yield f"one more GPU for each GPU node{where}", now.on(replace(cluster, nodes=nodes))


def rules(now: Scenario, jobs: pd.DataFrame, max_job_cores: int | None) -> Named:
    hours = [hours for hours in _LIMIT_HOURS if hours * HOUR < jobs.runtime.quantile(0.95)]
    if hours:
        yield f"a time limit of {hours[-1]} h", replace(now, max_seconds=hours[-1] * HOUR)
    if jobs.cores.max() > (widest := max_job_cores or max(1, now.cores // 4)):
        yield f"jobs of at most {counted(widest, 'core')}", replace(now, max_job_cores=widest)
    if jobs.requested_time.notna().any():
        yield "accurate requests", replace(now, has_exact_requests=True)
    if jobs.user.nunique() < 2:
        return
    cores, gpus = max(1, now.cores // 4), (now.cluster.capacity()["gpus"] or 0) // 2 if now.cluster else 0
    limits = replace(now.policy.limits, caps=[*now.policy.limits.caps, Cap(cores=cores, gpus=gpus or None, per="user")])
    most = counted(cores, "core")
    if gpus:
        most += f" and {counted(gpus, 'GPU')}"
    yield f"at most {most} for each user", replace(now, policy=replace(now.policy, limits=limits))
    if weight := getattr(priority := now.policy.priority, "PriorityWeightFairshare", 0):
        heavier = replace(priority, PriorityWeightFairshare=10 * weight)  # type: ignore[type-var]
        yield "ten times the weight on fair share", replace(now, policy=replace(now.policy, priority=heavier))
    else:
        fair = replace(priority if isinstance(priority, Multifactor) else Multifactor(), **_FAIR_SHARE_FIRST)  # type: ignore[arg-type]
        yield "priority by fair share", replace(now, policy=replace(now.policy, priority=fair))


def loans(now: Scenario, bought_in: set[str]) -> Named:
    """The owners' nodes are those of partitions that admit only some accounts, or that are `bought_in`."""
    if (cluster := now.cluster) is None or not has_real_nodes(cluster):
        return
    owners = [own for own in cluster.partitions if own.accounts is not None or own.name in bought_in]
    shared = [cluster.rows_of(own.nodes) for own in cluster.partitions if own not in owners]
    if not (owners and shared):
        return
    rows = np.setdiff1d(np.concatenate([cluster.rows_of(own.nodes) for own in owners]), np.concatenate(shared))
    above = [replace(own, tier=own.tier + 1) for own in cluster.partitions]
    terms = {
        f"to jobs of up to {_LENDING_HOURS} h": {"max_seconds": _LENDING_HOURS * HOUR},
        "with pre-emption": {"preempt": "requeue"},
    }
    for name, settings in terms.items() if len(rows) else ():
        lent = Partition("(lent)", ",".join(cluster.names[rows]), tier=0, **settings)  # type: ignore[arg-type]
        yield f"lending the owners' nodes {name}", now.on(replace(cluster, partitions=[*above, lent]))


def with_more_cores(cluster: Cluster, share: float, by_waiting: list[str]) -> Cluster:
    """Of an inferred cluster: nodes with their memory, in the partition without GPUs that has the most waiting."""
    ranks = {name: rank for rank, name in enumerate(by_waiting)}
    plain = [own for own in cluster.partitions or [Partition("")] if not cluster.capacity(own.nodes)["gpus"]]
    if share <= 0 or not (plain and has_real_nodes(cluster)):
        return _scaled(cluster, share, with_gpus=False)
    busiest = min(plain, key=lambda own: ranks.get(own.name, len(ranks)))
    node_cores = (_with_nodes(cluster, busiest, 1).cores - cluster.cores) or 1
    return _with_nodes(cluster, busiest, max(1, round(share * cluster.cores / node_cores)))


def _scaled(cluster: Cluster, share: float, with_gpus: bool) -> Cluster:
    """Where there are GPUs, more of them come with cores and memory in proportion."""

    def more(amount: int) -> int:
        return int(np.ceil(round(amount * (1 + share), 6)))

    def larger(like: Nodes) -> Nodes:
        gpus = sum(like.gpus_by_type.values())
        if with_gpus and not gpus:
            return like
        sizes = {"cores": more(like.cores), "memory_mb": like.memory_mb and more(like.memory_mb)}
        return replace(like, **sizes, gpus=more(gpus) if with_gpus else gpus)  # type: ignore[arg-type]

    return replace(cluster, nodes=list(map(larger, cluster.nodes)))


def _with_nodes(cluster: Cluster, partition: Partition, count: int) -> Cluster:
    """More of its commonest kind, in every partition that has all of its nodes of that kind."""
    rows = cluster.rows_of(partition.nodes)
    kind = int(np.bincount(cluster.kinds[rows]).argmax())
    alike = rows[cluster.kinds[rows] == kind]
    names = f"{cluster.names[alike[-1]]}-new{len(cluster.nodes)}-[1-{count}]"
    partitions = [
        replace(own, nodes=f"{own.nodes},{names}")
        if own.nodes and np.isin(alike, cluster.rows_of(own.nodes)).all()
        else own
        for own in cluster.partitions
    ]
    return replace(cluster, nodes=[*cluster.nodes, replace(cluster.nodes[kind], names=names)], partitions=partitions)


def _with_a_gpu_more(like: Nodes) -> Nodes:
    """Of its commonest type, if it has any."""
    gpus = like.gpus_by_type
    commonest = max(gpus, key=gpus.__getitem__, default=UNTYPED)
    return replace(like, gpus=gpus | {commonest: gpus[commonest] + 1}) if any(gpus.values()) else like
