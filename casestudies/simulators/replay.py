"""Replay a job table in one call."""

import pandas as pd

from casestudies.base.clock import DayHours
from casestudies.base.notes import Note
from casestudies.cluster import Cluster
from casestudies.errors import InputError, unknown
from casestudies.exports import with_running_to_their_ends, without_running
from casestudies.jobs.table import checked_jobs, machine_cores
from casestudies.metadata import Metadata
from casestudies.simulators.batch.machine import Machine, as_machine
from casestudies.simulators.batch.policy import NAMED_POLICIES, AnyPolicy, Policy, as_policy
from casestudies.simulators.batch.simulation import Simulation
from casestudies.simulators.buy_in import Node, Queues, ShareTree
from casestudies.simulators.buy_in.simulation import dispatch, dispatched_jobs
from casestudies.simulators.replay_rules import jobs_to_replay
from casestudies.simulators.site_rules import sites_jobs, sites_nodes, sites_policy
from casestudies.workloads import limit_width

_TOO_WIDE = "wider than the machine"


def simulate(
    jobs: pd.DataFrame,
    policy: AnyPolicy | ShareTree = "easy",
    cores: int | None = None,
    *,
    machine: Machine | Cluster | None = None,
    max_job_cores: int | None = None,
    office_hours: DayHours | None = None,
    until: int | None = None,
    progress: bool = False,
) -> pd.DataFrame:
    """Schedule the jobs, and return them with `start`, `end` and `wait`.

    The machine is `machine`, or a pool of `cores`. With neither, it is the nodes of the site file with which the log
    was read, or else a pool of the log's own size. The policy "slurm" follows that file's `slurm_conf`, and every
    policy its limits. Jobs that were still running at the export hold their places, but get no row. Jobs wider than
    `max_job_cores` are reshaped to keep their work. The other arguments are those of `Simulation` and its `run`.
    """
    if machine is not None and cores is not None:
        raise InputError("give either cores or machine, not both")
    jobs = checked_jobs(jobs)
    rules, notes, is_sites = named_policy(policy), list[Note](), machine is None
    if machine is None:
        machine, notes = sites_nodes(jobs, rules, cores)
    jobs = with_running_to_their_ends(jobs)
    if max_job_cores is not None:
        jobs = limit_width(jobs, max_job_cores)
    jobs = sites_jobs(jobs, rules, machine if is_sites and isinstance(machine, Cluster) else None)
    rules, unmodelled = sites_policy(jobs, rules, on_nodes=bool(machine and as_machine(machine).cluster))
    is_plain = machine is None and office_hours is None and until is None
    if isinstance(rules, ShareTree):
        if not is_plain:
            raise InputError("the share tree runs on a plain pool to the end, without machine, office_hours or until")
        schedule = _share_tree_on_a_pool(jobs, rules, cores, progress)
    else:
        machine = machine or Machine(machine_cores(jobs, cores))
        schedule = Simulation(jobs, rules, machine, office_hours=office_hours).run(until, progress=progress).schedule()
    Metadata(schedule).add_notes(*notes, *unmodelled)
    return without_running(schedule)


def named_policy(policy: AnyPolicy | ShareTree) -> Policy | ShareTree:
    if not isinstance(policy, str):
        return policy if isinstance(policy, ShareTree) else as_policy(policy)
    known: dict[str, Policy | ShareTree] = {**NAMED_POLICIES, "share-tree": ShareTree()}
    if policy.lower() not in known:
        raise unknown("policy", policy, known)
    return known[policy.lower()]


def _share_tree_on_a_pool(jobs: pd.DataFrame, priority: ShareTree, cores: int | None, progress: bool) -> pd.DataFrame:
    """A pool is one large shared node, on which every job that fits starts and no user has a limit."""
    jobs = jobs_to_replay(jobs)
    cores = machine_cores(jobs, cores)
    layout = jobs.columns.intersection(["environment", "nodes", "queue_class"])
    state, rows, _ = dispatch(jobs.drop(columns=layout), [Node(cores)], Queues(user_slots=None), priority, progress)
    return dispatched_jobs(jobs, state, rows, cores, _TOO_WIDE)
