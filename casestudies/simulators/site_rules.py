"""What a log's site says about a replay: its nodes, its limits, and Slurm's settings."""

from dataclasses import replace
from typing import TypeVar

import numpy as np
import pandas as pd

from casestudies.base.clock import DAY
from casestudies.base.notes import Note, words
from casestudies.cluster import Cluster, cluster_of
from casestudies.cluster.needs import partition_rows, plain_constraints
from casestudies.cluster.site import site_of
from casestudies.errors import InputError, Withheld, some
from casestudies.estimators.conflicts import SLIGHT, UNSEEN_GPUS, conflicts, is_recorded, sees_gpus, several_clusters
from casestudies.jobs.table import whole_numbers
from casestudies.metadata import Metadata
from casestudies.simulators.batch.backfilling import Conservative
from casestudies.simulators.batch.limits import Cap, owners_of
from casestudies.simulators.batch.nodes.demands import Demands, barred
from casestudies.simulators.batch.policy import NAMED_POLICIES, Policy
from casestudies.simulators.batch.slurm_loops import SlurmLoops
from casestudies.simulators.slurm.settings import site_limits, site_slurm

WITHOUT_LIMITS = Note("without_limits", "This policy can't follow the site's limits on running jobs.")
_UNLIMITED_SECONDS = 365 * DAY  # As Slurm plans a job without a limit.
_Rules = TypeVar("_Rules")  # A policy of the batch engine, or the share tree.


def runs_on_nodes(rules: object) -> bool:
    return isinstance(rules, Policy) and getattr(rules.backfilling, "_runs_on_nodes", True)


def sites_nodes(jobs: pd.DataFrame, rules: object, cores: int | None = None) -> tuple[Cluster | None, list[Note]]:
    """The site's nodes if they are to be used, and what to say about that. No partition bars a job that did run."""
    site = site_of(jobs)
    if (cluster := site.cluster) is None:
        if site.slurm and site.slurm.fault and not (cores or site.cores):
            raise InputError(site.slurm.fault)  # That is why the size is unknown.
        return None, []
    if cores is not None:
        template = "The site's nodes weren't used, since a pool of {cores} cores was asked for."
        return None, [Note("pool_asked_for", template, cores=cores)]
    if not runs_on_nodes(rules):
        template = "This policy counts cores, so the nodes were one pool, without memory, GPUs or partitions."
        return None, [Note("policy_counts_cores", template)]
    notes = []
    if site.cores not in (None, cluster.cores):
        template = "The site's nodes were used. They have {of_nodes:,} cores, not {stated:,}."
        notes.append(Note("nodes_decide_size", template, of_nodes=cluster.cores, stated=site.cores))
    if not is_recorded(jobs):
        return cluster, notes
    notes += require_agreement(jobs)
    if counts := {reason: int(rows.sum()) for reason, rows in barred(jobs, cluster).items() if rows.any()}:
        template = "Jobs that did run keep their exception: {count:,} {reason}."
        notes += [Note("exception", template, count=count, reason=words(why)) for why, count in counts.items()]
    return (cluster.opened() if counts else cluster), notes


def require_agreement(jobs: pd.DataFrame) -> list[Note]:
    """Refuse a log that contradicts its site's description. A slight conflict is only a note."""
    if note := several_clusters(jobs):
        raise InputError(note)
    found, cluster = conflicts(jobs), cluster_of(jobs)
    if large := [conflict.note for conflict in found if conflict.share > SLIGHT]:
        raise _contradiction(large[0])
    is_unseen = cluster and cluster.capacity()["gpus"] and not sees_gpus(jobs)
    return [conflict.note for conflict in found] + ([UNSEEN_GPUS] if is_unseen else [])


def _contradiction(conflict: Note) -> Withheld:
    advice = "Describe the site as it was, or export the period since it last changed"
    return Withheld(Note("conflict", "the log contradicts its site's description. {what} " + advice, what=conflict))


def sites_jobs(jobs: pd.DataFrame, rules: object, cluster: Cluster | None) -> pd.DataFrame:
    """What each job asked for, as far as the site's description tells that from what the log says of it."""
    if note := several_clusters(jobs):
        raise InputError(note)
    has_limits = any("timelimit" in name.lower() for name in Metadata(jobs).columns_used)  # So none is UNLIMITED.
    if isinstance(getattr(rules, "backfilling", None), SlurmLoops) and has_limits:
        longest = np.full(len(jobs), _UNLIMITED_SECONDS)
        if (described := cluster_of(jobs)) and described.partitions:
            limits = [partition.max_seconds or _UNLIMITED_SECONDS for partition in described.partitions]
            longest = np.array(limits)[partition_rows(jobs, described)]
        jobs = jobs.assign(requested_time=jobs.requested_time.fillna(pd.Series(longest, jobs.index)))
    if cluster is None or not is_recorded(jobs):
        return jobs
    if "constraints" in jobs:
        jobs = jobs.assign(constraints=plain_constraints(jobs, cluster))
    if "memory_mb" in jobs and not cluster.counts_memory:
        # Slurm then records all the memory of its partition's first node for a job that asked for none.
        first = np.array([cluster.nodes[kind].memory_mb or 1 for kind in cluster.kinds[cluster.members.argmax(axis=1)]])
        count, rest = np.divmod(whole_numbers(jobs, "memory_mb", missing=0), first[partition_rows(jobs, cluster)])
        jobs = jobs.assign(memory_mb=jobs.memory_mb.mask((rest == 0) & (count <= whole_numbers(jobs, "nodes", 1))))
    return _made_to_fit(jobs, cluster)


def _made_to_fit(jobs: pd.DataFrame, cluster: Cluster) -> pd.DataFrame:
    """A job that ran did fit. A few that the description has no room for keep only their cores."""
    demands = Demands(jobs, cluster)
    if not (rows := ~demands.could_run[demands.shape_of] & (jobs.status != "pending").to_numpy()).any():
        return jobs
    template = (
        "{count:,} jobs ran with more cores, memory or GPUs than the nodes of their partition have, such as {ids}."
    )
    note = Note("conflict", template, count=int(rows.sum()), ids=some(jobs.job_id[rows]))
    work = jobs.cores * (jobs.runtime + 1.0)
    if max(rows.mean(), work[rows].sum() / work.sum()) > SLIGHT:
        raise _contradiction(note)
    needs = jobs.columns.intersection(["nodes", "memory_mb", "gpus", "shards", "gpu_type", "constraints"])
    jobs = jobs.assign(**{name: jobs[name].mask(rows) for name in needs})
    Metadata(jobs).add_notes(Note("conflict", "{note} Only their cores are replayed.", note=note))
    return jobs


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
    owners = owners_of(jobs)
    return [
        Note("unused_cap", "[[caps]] names the {owner} {name}, which no job has.", owner=words(owner), name=name)
        for owner, names in owners.items()
        for name in sorted({name for cap in caps for name in getattr(cap, owner) or ()} - set(names.unique()))
    ]
