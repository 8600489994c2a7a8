"""The changes that operators most often consider, sized to the site."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from casestudies.advice.what_ifs.scenario import Scenario, changed_nodes
from casestudies.advice.wording import counted, memory
from casestudies.base.clock import HOUR
from casestudies.cluster import UNTYPED, Cluster, Nodes, Partition
from casestudies.estimators.capacities import has_real_nodes
from casestudies.jobs.table import Integers
from casestudies.simulators.batch.limits import Cap
from casestudies.simulators.batch.multifactor import Multifactor

Named = Iterator[tuple[str, Scenario]]

_MOST_PURCHASES, _MOST_KINDS = 3, 4  # Partitions, and kinds of node in each.
_LIMIT_HOURS = [1, 2, 4, 8, 12, 24, 48, 72, 168]
_LENDING_HOURS = 4
_FAIR_SHARE_FIRST = {"PriorityWeightFairshare": 10_000, "PriorityWeightAge": 1000}


def purchases(
    now: Scenario, by_waiting: list[str], share: float, scarce: list[str], name_of: Callable[[str], str]
) -> Named:
    """`by_waiting` are the partitions, from the one with the most waiting. The kinds of the `scarce` nodes go first."""
    if (cluster := now.cluster) is None:
        yield f"{share:.0%} more cores", replace(now, cores=_more(now.cores, share))
        return
    if not has_real_nodes(cluster):
        yield f"{share:.0%} more cores", now.on(with_more_cores(cluster, share, by_waiting))
        if gpus := cluster.capacity()["gpus"]:
            yield f"{share:.0%} more GPUs", now.on(_scaled(cluster, max(share, 1 / gpus), with_gpus=True))
        return
    for partition, where in _busiest(cluster, by_waiting, name_of):
        rows = cluster.rows_of(partition.nodes)
        kinds = sorted(_by_kind(cluster, rows), key=lambda own: (not cluster.names[own].isin(scarce).any(), -len(own)))
        for alike in kinds[:_MOST_KINDS]:
            count = max(1, round(share * len(alike)))
            more = f"{count:,} more nodes" if count > 1 else "one more node"
            more += f" with {_described(cluster, alike, rows, name_of)}" if len(kinds) > 1 else ""
            yield more + where, now.on(_with_nodes(cluster, alike, count))


def more_gpus(now: Scenario, by_waiting: list[str], name_of: Callable[[str], str]) -> Named:
    assert now.cluster is not None
    for partition, where in _busiest(now.cluster, by_waiting, name_of):
        if now.cluster.capacity(partition.nodes)["gpus"]:
            nodes = changed_nodes(now.cluster, now.cluster.rows_of(partition.nodes), _with_a_gpu_more)
            yield f"one more GPU for each GPU node{where}", now.on(replace(now.cluster, nodes=nodes))


def _busiest(cluster: Cluster, by_waiting: list[str], name_of: Callable[[str], str]) -> list[tuple[Partition, str]]:
    """Each with the words for where it is."""
    partitions = {
        partition.name: partition for partition in cluster.partitions if cluster.capacity(partition.nodes)["nodes"]
    }
    names = [name for name in by_waiting[:_MOST_PURCHASES] if name in partitions]
    return [(partitions[name], f" in {name_of(name)}") for name in names] or [(Partition(""), "")]


def _by_kind(cluster: Cluster, rows: Integers) -> list[Integers]:
    """Nodes are of one kind if they have the same types of GPU, and cores and memory within a factor of about two."""
    kinds: dict[object, list[int]] = {}
    for row in rows:
        like = cluster.nodes[cluster.kinds[row]]
        types = frozenset(name for name, count in like.gpus_by_type.items() if count)
        kinds.setdefault((types, *np.log2([like.cores, like.memory_mb or 1]).round()), []).append(row)
    return list(map(np.array, kinds.values()))


def _commonest(cluster: Cluster, rows: Integers) -> int:
    return int(np.bincount(cluster.kinds[rows]).argmax())


def _described(cluster: Cluster, alike: Integers, rows: Integers, name_of: Callable[[str], str]) -> str:
    like, others = cluster.nodes[_commonest(cluster, alike)], {cluster.kinds[row] for row in np.setdiff1d(rows, alike)}
    parts = [
        counted(count, f"{name and name_of(name)} GPU".strip()) for name, count in like.gpus_by_type.items() if count
    ]
    if not parts or any(cluster.nodes[kind].gpus_by_type == like.gpus_by_type for kind in others):
        parts += [counted(like.cores, "core"), *([memory(like.memory_mb)] if like.memory_mb else [])]
    return " and ".join(parts)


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
    """The owners' nodes are those of partitions that admit only some accounts or groups, or that are `bought_in`."""
    if (cluster := now.cluster) is None or not has_real_nodes(cluster):
        return
    owners = [own for own in cluster.partitions if own.accounts or own.groups or own.name in bought_in]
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
    rows = cluster.rows_of(busiest.nodes)
    return _with_nodes(
        cluster, rows, max(1, round(share * cluster.cores / cluster.nodes[_commonest(cluster, rows)].cores))
    )


def _more(amount: int, share: float) -> int:
    return int(np.ceil(round(amount * (1 + share), 6)))


def _scaled(cluster: Cluster, share: float, with_gpus: bool) -> Cluster:
    """Where there are GPUs, more of them come with cores and memory in proportion."""

    def larger(like: Nodes) -> Nodes:
        if with_gpus and not like.gpu_count:
            return like
        sizes = {"cores": _more(like.cores, share), "memory_mb": like.memory_mb and _more(like.memory_mb, share)}
        return replace(like, **sizes, gpus=_more(like.gpu_count, share) if with_gpus else like.gpus)  # type: ignore[arg-type]

    return replace(cluster, nodes=list(map(larger, cluster.nodes)))


def _with_nodes(cluster: Cluster, rows: Integers, count: int) -> Cluster:
    """More of the commonest among these, in every partition that has all of those."""
    kind = _commonest(cluster, rows)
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
