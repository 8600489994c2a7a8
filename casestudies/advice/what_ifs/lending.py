"""Who would use a partition that is new, or newly open to them. No logged job names it."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from casestudies.advice.what_ifs.responses import PLACED
from casestudies.advice.what_ifs.scenario import Scenario, changed_nodes
from casestudies.base.notes import Note, words
from casestudies.cluster import Cluster, Partition
from casestudies.jobs.table import flags, whole_numbers
from casestudies.simulators.batch.multifactor import Multifactor
from casestudies.simulators.batch.nodes.demands import Demands, admitted
from casestudies.simulators.batch.policy import Policy
from casestudies.simulators.replay_rules import requests


def with_borrowers(jobs: pd.DataFrame, now: Cluster, changed: Scenario) -> tuple[pd.DataFrame, Scenario]:
    """As if each job that such a partition admits had named it beside its own, and taken whichever starts it first.

    The engine gives a job one partition. It gets the new one if that has all its nodes and ranks higher. Otherwise it
    gets one with the nodes of both, among which its own are preferred.
    """
    cluster = changed.cluster
    assert cluster is not None
    before = {partition.name: partition for partition in now.partitions}
    for lent in cluster.partitions if before else ():
        if (old := before.get(lent.name)) and replace(old, nodes=lent.nodes) == lent:
            continue
        may = admitted(jobs, lent) & (requests(jobs)[1] <= (lent.max_seconds or np.inf)) & ~flags(jobs, PLACED, False)
        may &= whole_numbers(jobs, "nodes", missing=0) <= (lent.max_nodes or np.inf)
        may &= ~admitted(jobs, old) if old else True
        if may.any():
            there = Demands(jobs.assign(partition=lent.name), cluster)
            may &= there.could_run[there.shape_of] & ~there.is_unconstrained
        for home in _borrowing(changed, cluster, lent) if may.any() else ():
            if not (moves := may & (jobs.partition == home.name).to_numpy()).any():
                continue
            name = lent.name
            if not (_outranks(changed, lent, home) and _rows(cluster, home) <= _rows(cluster, lent)):
                changed, name = _joined(changed, home.name, lent, is_new=old is None)
            jobs = jobs.assign(partition=jobs.partition.astype("str").mask(moves, name).astype("category"))
    return jobs, changed


def rough_partitions(now: Cluster, changed: Scenario) -> list[Note]:
    """On new partitions whose rules `with_borrowers` can only come near."""
    cluster = changed.cluster
    assert cluster is not None
    capped = {name for cap in changed.policy.limits.caps for name in cap.partition or ()}
    template = (
        "Jobs would name {name} beside their own partition, and the model can't keep its {what} to its own nodes."
    )
    notes = []
    for lent in cluster.partitions:
        is_new = all(lent.name != partition.name for partition in now.partitions)
        for home in _borrowing(changed, cluster, lent) if is_new and now.partitions else ():
            own, other = _rows(cluster, home), _rows(cluster, lent)
            is_higher = _outranks(changed, lent, home) and bool(own & other)
            if (is_higher or lent.name in capped) and not (is_higher and own <= other):
                notes.append(Note("rough", template, name=lent.name, what=words("priority" if is_higher else "limits")))
    return notes[:1]


def _outranks(site: Scenario, lent: Partition, home: Partition) -> bool:
    factors = getattr(site.policy.priority, "partitions", {})
    return (lent.tier, factors.get(lent.name, 0)) > (home.tier, factors.get(home.name, 0))


def _borrowing(site: Scenario, cluster: Cluster, lent: Partition) -> list[Partition]:
    """The default one, those on other nodes, and those that it outranks on theirs. GPUs are left to those with some."""
    nodes, default = _rows(cluster, lent), max(cluster.partitions, key=lambda partition: partition.default)
    is_for_gpus = all(cluster.nodes[cluster.kinds[row]].gpu_count for row in nodes)
    homes = []
    for home in cluster.partitions:
        own = _rows(cluster, home)
        gains = (nodes - own and (nodes.isdisjoint(own) or home == default)) or (
            nodes & own and _outranks(site, lent, home)
        )
        if gains and (cluster.capacity(home.nodes)["gpus"] or not is_for_gpus):
            homes.append(home)
    return homes


def _joined(site: Scenario, home_name: str, lent: Partition, is_new: bool) -> tuple[Scenario, str]:
    cluster = site.cluster
    assert cluster is not None
    home = next(partition for partition in cluster.partitions if partition.name == home_name)
    added, heaviest = _rows(cluster, lent) - _rows(cluster, home), max(like.weight for like in cluster.nodes)
    ranking = lent if _outranks(site, lent, home) and _rows(cluster, lent) & _rows(cluster, home) else home
    both = replace(
        home,
        tier=ranking.tier,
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
    policy = _treating_alike(site.policy, home.name, ranking.name, both.name)
    return replace(site, cluster=cluster, policy=policy), both.name


def _treating_alike(policy: Policy, home: str, ranking: str, both: str) -> Policy:
    def widened(names: Any) -> Any:
        return [*names, both] if names and home in names else names

    caps = [
        replace(cap, partition=widened(cap.partition), unless_partition=widened(cap.unless_partition))
        for cap in policy.limits.caps
    ]
    if isinstance(priority := policy.priority, Multifactor):
        for name, like in {"partitions": ranking, "billing": home}.items():
            if like in (given := getattr(priority, name)):
                priority = replace(priority, **{name: given | {both: given[like]}})
    return replace(policy, priority=priority, limits=replace(policy.limits, caps=caps))


def _rows(cluster: Cluster, partition: Partition) -> set[int]:
    return set(cluster.rows_of(partition.nodes).tolist())
