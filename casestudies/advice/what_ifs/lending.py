"""Who would use a partition that is new, or newly open to them. No logged job names it."""

from dataclasses import replace

import numpy as np
import pandas as pd

from casestudies.advice.what_ifs.responses import PLACED
from casestudies.advice.what_ifs.scenario import Scenario, changed_nodes
from casestudies.cluster import Cluster, Partition
from casestudies.jobs.table import flags, whole_numbers
from casestudies.simulators.batch.multifactor import Multifactor
from casestudies.simulators.batch.policy import Policy
from casestudies.simulators.replay_rules import accounts_of, requests


def with_borrowers(jobs: pd.DataFrame, now: Cluster, changed: Scenario) -> tuple[pd.DataFrame, Scenario]:
    """As if each job that such a partition admits had named it beside its own, and taken whichever starts it first.

    The engine gives a job one partition, so it gets one with the nodes of both, among which its own are preferred.
    """
    assert changed.cluster is not None
    before = {partition.name: partition for partition in now.partitions}
    for lent in changed.cluster.partitions if before else ():
        may = lent.admits(accounts_of(jobs)) & (requests(jobs)[1] <= (lent.max_seconds or np.inf))
        may &= ~flags(jobs, PLACED, False)
        if not changed.cluster.capacity(lent.nodes)["gpus"]:
            may &= whole_numbers(jobs, "gpus", missing=0) == 0
        if lent.name in before:
            may &= ~before[lent.name].admits(accounts_of(jobs))
        for home in _borrowing(changed.cluster, lent) if may.any() else ():
            if (moves := may & (jobs.partition == home.name).to_numpy()).any():
                changed, name = _joined(changed, home.name, lent, is_new=lent.name not in before)
                jobs = jobs.assign(partition=jobs.partition.astype("str").mask(moves, name).astype("category"))
    return jobs, changed


def _borrowing(cluster: Cluster | None, lent: Partition) -> list[Partition]:
    """Those on other nodes, and the default one. Nodes with GPUs are left to partitions that have some."""
    assert cluster is not None
    nodes, default = _rows(cluster, lent), max(cluster.partitions, key=lambda partition: partition.default)
    is_for_gpus = all(any(cluster.nodes[cluster.kinds[row]].gpus_by_type.values()) for row in nodes)
    return [
        home
        for home in cluster.partitions
        if (nodes.isdisjoint(_rows(cluster, home)) or home == default)
        and nodes - _rows(cluster, home)
        and (cluster.capacity(home.nodes)["gpus"] or not is_for_gpus)
    ]


def _joined(site: Scenario, home_name: str, lent: Partition, is_new: bool) -> tuple[Scenario, str]:
    cluster = site.cluster
    assert cluster is not None
    home = next(partition for partition in cluster.partitions if partition.name == home_name)
    added, heaviest = _rows(cluster, lent) - _rows(cluster, home), max(like.weight for like in cluster.nodes)
    both = replace(
        home,
        name=f"{home.name},{lent.name}",
        nodes=",".join(cluster.names[sorted(added | _rows(cluster, home))]),
        preempt=lent.preempt if is_new else home.preempt,
        default=False,
    )
    # The borrowers keep their tier at home, so the owners rise above it. A name with a comma is other borrowers'.
    partitions = [
        replace(owner, tier=owner.tier + home.tier + 1)
        if is_new and lent.tier < owner.tier <= home.tier and added & _rows(cluster, owner) and "," not in owner.name
        else owner
        for owner in cluster.partitions
    ]
    nodes = changed_nodes(cluster, sorted(added), lambda like: replace(like, weight=like.weight + heaviest + 1))
    cluster = replace(cluster, nodes=nodes, partitions=[*partitions, both])
    return replace(site, cluster=cluster, policy=_treating_alike(site.policy, home.name, both.name)), both.name


def _treating_alike(policy: Policy, home: str, both: str) -> Policy:
    caps = [
        replace(cap, partition=[*cap.partition, both]) if cap.partition and home in cap.partition else cap
        for cap in policy.limits.caps
    ]
    if isinstance(priority := policy.priority, Multifactor):
        by_name = {name: dict(getattr(priority, name)) for name in ("partitions", "billing")}
        priority = replace(priority, **{name: own | {both: own[home]} for name, own in by_name.items() if home in own})  # type: ignore[arg-type]
    return replace(policy, priority=priority, limits=replace(policy.limits, caps=caps))


def _rows(cluster: Cluster, partition: Partition) -> set[int]:
    return set(cluster.rows_of(partition.nodes).tolist())
