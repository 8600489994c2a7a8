"""What a log's site says about a replay: its nodes, its limits, and Slurm's settings."""

from dataclasses import replace
from typing import TypeVar

import pandas as pd

from casestudies.base.notes import Note, words
from casestudies.cluster import Cluster, cluster_of, partition_names
from casestudies.cluster.site import site_of
from casestudies.errors import InputError
from casestudies.jobs.table import labels
from casestudies.simulators.batch.backfilling import Conservative, SlurmLoops
from casestudies.simulators.batch.limits import Cap
from casestudies.simulators.batch.policy import NAMED_POLICIES, Policy
from casestudies.simulators.replay_rules import accounts_of
from casestudies.simulators.slurm.settings import site_limits, site_slurm

WITHOUT_LIMITS = Note("without_limits", "This policy can't follow the site's limits on running jobs.")
_Rules = TypeVar("_Rules")  # A policy of the batch engine, or the share tree.


def runs_on_nodes(rules: object) -> bool:
    return isinstance(rules, Policy) and getattr(rules.backfilling, "_runs_on_nodes", True)


def sites_nodes(jobs: pd.DataFrame, rules: object, cores: int | None = None) -> tuple[Cluster | None, list[Note]]:
    """The site's nodes if they are to be used, and what to say about that."""
    site = site_of(jobs)
    if site.cluster is None:
        if site.slurm and site.slurm.fault and not (cores or site.cores):
            raise InputError(site.slurm.fault)  # That is why the size is unknown.
        return None, []
    if cores is not None:
        template = "The site's nodes weren't used, since a pool of {cores} cores was asked for."
        return None, [Note("pool_asked_for", template, cores=cores)]
    if not runs_on_nodes(rules):
        template = "This policy counts cores, so the nodes were one pool, without memory, GPUs or partitions."
        return None, [Note("policy_counts_cores", template)]
    if site.cores not in (None, site.cluster.cores):
        template = "The site's nodes were used. They have {of_nodes:,} cores, not {stated:,}."
        return site.cluster, [Note("nodes_decide_size", template, of_nodes=site.cluster.cores, stated=site.cores)]
    return site.cluster, []


def sites_policy(jobs: pd.DataFrame, rules: _Rules, on_nodes: bool) -> tuple[_Rules | Policy, list[Note]]:
    """The policy under the site's limits, or with all its settings if it is "slurm", and notes on what is left out.

    A policy with Slurm's loops or with caps was configured by its author, so sacctmgr's limits aren't added to it.
    """
    site = site_of(jobs)
    caps = [Cap(**keys) for keys in site.caps]
    unused = _notes_on_unused(jobs, caps)
    policy: _Rules | Policy = rules
    notes: list[Note] = []
    if rules == NAMED_POLICIES["slurm"]:
        policy, notes = site_slurm(site, on_nodes=on_nodes)
    elif not (isinstance(rules, Policy) and (isinstance(rules.backfilling, SlurmLoops) or rules.limits.caps)):
        limits, notes = site_limits(site, on_nodes=on_nodes)
        caps += limits.caps
    if site.job_limits and isinstance(policy, Policy):
        unset = {name: most for name, most in site.job_limits.items() if getattr(policy.limits, name) is None}
        policy = replace(policy, limits=replace(policy.limits, **unset))  # type: ignore[arg-type]
    elif site.job_limits:
        notes.append(Note("without_job_limits", "This policy can't follow the site's max_time and max_job_cores."))
    if not caps:
        return policy, notes
    if not isinstance(policy, Policy) or isinstance(policy.backfilling, Conservative):
        return policy, [*notes, WITHOUT_LIMITS]
    return replace(policy, limits=replace(policy.limits, caps=[*policy.limits.caps, *caps])), notes + unused


def _notes_on_unused(jobs: pd.DataFrame, caps: list[Cap]) -> list[Note]:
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
        Note("unused_cap", "[[caps]] names the {owner} {name}, which no job has.", owner=words(owner), name=name)
        for owner, names in owners.items()
        for name in sorted({name for cap in caps for name in getattr(cap, owner) or ()} - set(names.unique()))
    ]
