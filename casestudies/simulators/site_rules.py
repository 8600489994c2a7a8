"""What a log's site file says about a replay: its nodes, its limits, and Slurm's settings."""

from dataclasses import fields, replace
from pathlib import Path
from typing import TypeVar

import pandas as pd

from casestudies.cluster import Cluster, cluster_of, partition_names
from casestudies.errors import unknown
from casestudies.jobs.table import labels
from casestudies.logs.site_cluster import slurm_cluster
from casestudies.metadata import Metadata
from casestudies.simulators.batch.backfilling import Conservative, SlurmLoops
from casestudies.simulators.batch.limits import Cap
from casestudies.simulators.batch.policy import NAMED_POLICIES, Policy
from casestudies.simulators.replay_rules import accounts_of
from casestudies.simulators.slurm.settings import site_limits, site_slurm

WITHOUT_LIMITS = "This policy can't follow the site's limits on running jobs."
_Rules = TypeVar("_Rules")  # A policy of the batch engine, or the share tree.


def runs_on_nodes(rules: object) -> bool:
    return isinstance(rules, Policy) and getattr(rules.backfilling, "_runs_on_nodes", True)


def sites_nodes(jobs: pd.DataFrame, rules: object, cores: int | None = None) -> tuple[Cluster | None, list[str]]:
    """The site's nodes if they are to be used, and what to say about that."""
    site = Metadata(jobs)
    if (cluster := cluster_of(jobs)) is None:
        if site.slurm_conf and not (cores or site.cores):
            slurm_cluster(Path(site.slurm_conf), site.sacctmgr)  # A fault there is why the size is unknown.
        return None, []
    if cores is not None:
        return None, [f"The site's nodes weren't used, since a pool of {cores} cores was asked for."]
    if not runs_on_nodes(rules):
        return None, ["This policy counts cores, so the nodes were one pool, without memory, GPUs or partitions."]
    if site.cores not in (None, cluster.cores):
        return cluster, [f"The site's nodes were used. They have {cluster.cores:,} cores, not {site.cores:,}."]
    return cluster, []


def sites_policy(jobs: pd.DataFrame, rules: _Rules, on_nodes: bool) -> tuple[_Rules | Policy, list[str]]:
    """The policy under the site's limits, or with all its settings if it is "slurm", and notes on what is left out.

    A policy with Slurm's loops or with caps was configured by its author, so sacctmgr's limits aren't added to it.
    """
    caps, notes, policy = _stated_caps(jobs), list[str](), rules
    unused = _notes_on_unused(jobs, caps)
    if rules is NAMED_POLICIES["slurm"]:
        policy, notes = site_slurm(jobs, rules, on_nodes=on_nodes)  # type: ignore[assignment]
        if on_nodes and Metadata(jobs).slurm_conf is None:
            notes.append("No site file names a slurm_conf, so Slurm's default settings were used.")
    elif not (isinstance(rules, Policy) and (isinstance(rules.backfilling, SlurmLoops) or rules.limits.caps)):
        limits, notes = site_limits(jobs, on_nodes=on_nodes)
        caps += limits.caps
    if (job_limits := Metadata(jobs).job_limits) and isinstance(policy, Policy):
        unset = {name: most for name, most in job_limits.items() if getattr(policy.limits, name) is None}
        policy = replace(policy, limits=replace(policy.limits, **unset))  # type: ignore[arg-type]
    elif job_limits:
        notes.append("This policy can't follow the site's max_time and max_job_cores.")
    if not caps:
        return policy, notes
    if not isinstance(policy, Policy) or isinstance(policy.backfilling, Conservative):
        return policy, [*notes, WITHOUT_LIMITS]
    return replace(policy, limits=replace(policy.limits, caps=[*policy.limits.caps, *caps])), notes + unused


def _stated_caps(jobs: pd.DataFrame) -> list[Cap]:
    known = [field.name for field in fields(Cap)]
    for key in {key for keys in Metadata(jobs).caps for key in keys} - set(known):
        raise unknown("setting in [[caps]]:", key, known)
    return [Cap(**keys) for keys in Metadata(jobs).caps]


def _notes_on_unused(jobs: pd.DataFrame, caps: list[Cap]) -> list[str]:
    """A name that no job has may be misspelled."""
    if not caps:
        return []
    owners = {
        "user": labels(jobs, "user"),
        "account": accounts_of(jobs),
        "qos": labels(jobs, "qos").astype("str").fillna("normal"),
        "partition": partition_names(jobs, cluster_of(jobs)),
    }
    return [
        f"[[caps]] names the {owner} {name}, which no job has."
        for owner, names in owners.items()
        for name in sorted({name for cap in caps for name in getattr(cap, owner) or ()} - set(names.unique()))
    ]
