"""Whether to wrap a workflow, from trials of it in a log."""

from dataclasses import replace

import numpy as np
import pandas as pd

from casestudies.advice.what_ifs.responses import size_limits
from casestudies.advice.what_ifs.scenario import scenario_of
from casestudies.base.clock import DAY, HOUR
from casestudies.base.notes import Note
from casestudies.cluster import Partition, partition_names
from casestudies.cluster.site import site_of
from casestudies.errors import InputError, require_positive, require_whole
from casestudies.estimators.intervals import block_interval
from casestudies.jobs.schema import LINK_COLUMNS
from casestudies.jobs.table import checked_jobs, machine_cores
from casestudies.metadata import Metadata
from casestudies.simulators import Multifactor, Policy, SubmitOrder
from casestudies.simulators.batch.policy import NAMED_POLICIES, as_policy
from casestudies.simulators.site_rules import sites_jobs, sites_nodes, sites_policy
from casestudies.simulators.trials import GUEST, FairShare, OutOfEffort, Trials, submission_moments
from casestudies.sites.wrapping.site import wrapping_site
from casestudies.workloads.workflows import WRAPPERS, Workflow

_BLOCKS = 20
_MOST_JOBS = 400_000
# (Share of the jobs, share of the moments, share of the effort). A later attempt is made if the one before runs out.
_ATTEMPTS = [(1, 1, 0.6), (1 / 4, 1 / 2, 0.25), (1 / 32, 1 / 5, 0.15)]
_EFFORT_PER_SECOND = 1e6
_COST_OF_NODES = 2


def wrapping_advice(
    jobs: pd.DataFrame,
    workflow: Workflow,
    fair_share: FairShare = 0.5,
    policy: Policy | str | None = None,
    *,
    moments: int = 200,
    seed: int = 0,
    budget_seconds: float = 8,
) -> pd.DataFrame:
    """A row for each wrapper that changes the workflow, best first. docs/slurm.md defines the columns.

    The machine is the site's nodes, or else a pool of cores. The scheduler is `policy`, or else that of the site's
    slurm.conf, or else the one that the study assumes. If the trials would take more than about `budget_seconds`, fewer
    are made, on the last jobs; `attrs["notes"]` says so.
    """
    jobs = checked_jobs(jobs)
    cluster, notes = sites_nodes(jobs, NAMED_POLICIES["slurm"])
    policy, assumed = _scheduler(jobs, policy, on_nodes=cluster is not None)
    notes += assumed
    partition, cores = busiest_partition(jobs)
    named = _usual_names(jobs, partition)
    if named:
        template = "The workflow goes where most work does: " + ", ".join(f"the {key} {{{key}}}" for key in named)
        notes.append(Note("submitted_to", f"{template}.", **named))
    jobs = sites_jobs(jobs, policy, cluster)
    require_whole("moments", moments, minimum=2)
    effort = (
        require_positive("budget_seconds", budget_seconds) * _EFFORT_PER_SECOND / (_COST_OF_NODES if cluster else 1)
    )
    wrapped: dict[Workflow, str] = {}
    for kind in WRAPPERS:
        if len((candidate := workflow.wrap(kind)).tasks) < len(workflow.tasks):
            wrapped.setdefault(candidate, kind)
    if not wrapped:
        raise InputError("no wrapper changes this workflow")
    if reason := _refusal(workflow, jobs, named, cores):
        raise InputError(f"a task of this workflow is {reason}")
    refusals = {kind: _refusal(candidate, jobs, named, cores) for candidate, kind in wrapped.items()}
    fitting = {kind: candidate for candidate, kind in wrapped.items() if not refusals[kind]}
    # The new user belongs to no account or group, so no partition may keep it out.
    nodes = cluster.opened() if cluster else None

    runs = None
    for job_share, moment_share, effort_share in _ATTEMPTS:
        recent = _last_jobs(jobs, int(np.ceil(job_share * min(len(jobs), _MOST_JOBS))))
        times = submission_moments(recent, max(2, int(moment_share * moments)), np.random.default_rng(seed))
        trials = Trials(recent, policy, cores, len(workflow.tasks), effort_share * effort, cluster=nodes, **named)
        try:
            runs = trials.queue_times({"unwrapped": workflow} | fitting, [fair_share], times)
        except OutOfEffort:
            continue
        if len(recent) < len(jobs):
            days = (recent.submit.max() - recent.submit.min()) / DAY
            template = "To save time, only the last {count:,} jobs ({days:,.1f} days) were replayed."
            notes.append(Note("last_jobs_only", template, count=len(recent), days=days))
        break

    table = pd.DataFrame([_row(candidate, kind, runs, refusals[kind]) for candidate, kind in wrapped.items()])
    table = table.sort_values("mean", ascending=False, kind="stable", ignore_index=True)
    Metadata(table).notes = notes
    return table


def busiest_partition(jobs: pd.DataFrame) -> tuple[Partition, int]:
    """The described partition that does the most work, or else one without a name or a limit; and its cores."""
    cluster = site_of(jobs).cluster
    if not (cluster and cluster.partitions):
        return Partition(""), cluster.cores if cluster else machine_cores(jobs)
    work = np.bincount(partition_names(jobs, cluster).codes, jobs.cores * jobs.runtime.astype(float))
    partition = cluster.partitions[int(work.argmax())]
    return partition, cluster.capacity(partition.nodes)["cores"] or 0


def _usual_names(jobs: pd.DataFrame, partition: Partition) -> dict[str, str]:
    """The partition, and the QOS that most of its jobs have, as far as there are any."""
    names = {"partition": partition.name} if partition.name else {}
    own = jobs[partition_names(jobs, site_of(jobs).cluster) == partition.name] if names else jobs
    if "qos" in own and own.qos.notna().any():
        names["qos"] = str(own.qos.mode()[0])
    return names


def _refusal(workflow: Workflow, jobs: pd.DataFrame, named: dict[str, str], cores: int) -> str:
    """Why the site wouldn't run it, if it wouldn't."""
    tasks = workflow.jobs(user=GUEST).assign(account=GUEST, **named)
    tasks.attrs = jobs.attrs
    most_cores, most_seconds = size_limits(tasks, scenario_of(jobs))
    reasons = {
        "wider than the machine": tasks.cores > cores,
        "over a limit on size": tasks.cores > most_cores,
        "over the time limit": tasks.requested_time > most_seconds,
    }
    return next((reason for reason, rows in reasons.items() if rows.any()), "")


def _scheduler(jobs: pd.DataFrame, policy: Policy | str | None, on_nodes: bool) -> tuple[Policy, list[Note]]:
    assumed = []
    if policy is None and Metadata(jobs).slurm_conf is None:
        policy = wrapping_site(cores_per_node=Metadata(jobs).node_slots or 1).policy()
        template = (
            "No slurm_conf was given, so age and fair share are assumed to weigh alike, and size a tenth as much."
        )
        assumed = [Note("assumed_weights", template)]
    rules, notes = sites_policy(jobs, as_policy(policy or "slurm"), on_nodes)
    # The log's jobs did run, so only the workflow is held to the limits on size.
    rules = replace(rules, limits=replace(rules.limits, max_job_cores=None, max_request_seconds=None))
    # Without weights, the multifactor priority is the order of submission.
    return replace(rules, priority=Multifactor()) if rules.priority == SubmitOrder() else rules, assumed + notes


def _last_jobs(jobs: pd.DataFrame, count: int) -> pd.DataFrame:
    """As they were submitted: links to earlier jobs would dangle, and trials can't undo pre-emption."""
    jobs = jobs.drop(columns="on_demand", errors="ignore")
    if count >= len(jobs):
        return jobs
    rows = np.sort(np.argsort(jobs.submit.to_numpy(), kind="stable")[-count:])
    return jobs.take(rows).drop(columns=[*LINK_COLUMNS, "think_time"], errors="ignore")


def _row(wrapped: Workflow, kind: str, runs: pd.DataFrame | None, refusal: str) -> dict[str, object]:
    row = {"wrapper": kind, "jobs": len(wrapped.tasks), "idle_core_hours": wrapped.idle_core_seconds / HOUR}
    row |= {"moments": 0} | dict.fromkeys(["fair_share", "unwrapped_minutes", "mean", "low", "high"], np.nan)
    if runs is None or refusal:
        return row | {"advice": refusal or "too congested to tell"}
    saving = block_interval(runs.unwrapped - runs[kind], min(_BLOCKS, len(runs)))
    row |= {"moments": len(runs), "fair_share": runs.reached.mean(), "unwrapped_minutes": runs.unwrapped.mean()}
    advice = "wrap" if saving.low > 0 else "don't wrap" if saving.high < 0 else "no clear difference"
    return row | saving._asdict() | {"advice": advice}
