"""From a job table to the loop's state, under the replay rules."""

import numpy as np
import pandas as pd

from casestudies.jobs.table import Integers, whole_numbers
from casestudies.metadata import Metadata
from casestudies.simulators.batch import hooks
from casestudies.simulators.batch.limits import Limits
from casestudies.simulators.batch.machine import Machine
from casestudies.simulators.batch.nodes.demands import refusals, without_preempted_runs
from casestudies.simulators.batch.placement import DayNightPartitions
from casestudies.simulators.batch.queue import new_queue
from casestudies.simulators.batch.state import CLOCK, JOB, State
from casestudies.simulators.compiling import NEVER, NONE
from casestudies.simulators.links import Links
from casestudies.simulators.replay_rules import count_requests, requests
from casestudies.simulators.sorted_list import new_list


def take_in(jobs: pd.DataFrame, machine: Machine, limits: Limits) -> tuple[pd.DataFrame, State]:
    """The jobs that can run on this machine, with every adjustment counted in `attrs`, and the state before any has."""
    if machine.cluster:
        jobs = without_preempted_runs(jobs, machine.cluster)
    runtime, cores = whole_numbers(jobs, "runtime"), whole_numbers(jobs, "cores")
    (asked, request), links = requests(jobs), Links.of(jobs)
    keep, counts = np.ones(len(jobs), bool), {}
    for reason, rows in (unplaceable(jobs, cores, request, machine) | limits._refusals(jobs, cores, request)).items():
        if count := int((rows & keep).sum()):
            counts[reason] = count
            keep &= ~rows
    if counts:
        jobs, links = jobs[keep].reset_index(drop=True), links.among(keep)
        runtime, cores, asked, request = runtime[keep], cores[keep], asked[keep], request[keep]
    Metadata(jobs).add_skipped(counts)
    Metadata(jobs).requests = count_requests(asked, request)

    blank = np.zeros((), JOB)
    blank["start"] = blank["arrival"] = blank["slot"] = NONE
    records = np.full(len(jobs), blank.view(f"V{JOB.itemsize}")).view(JOB)
    submit = whole_numbers(jobs, "submit")
    records["submit"], records["runtime"], records["cores"] = submit, runtime, cores
    records["request"] = records["estimate"] = request
    records["width"] = machine.placement._widths(cores, machine.cores)
    held = 0
    if "eligible" in jobs:
        records["eligible"] = whole_numbers(jobs, "eligible", missing=0)
        held = int((records["eligible"] > submit).sum())
    followers, first_follower = links.followers()
    np.add.at(records["unmet"], followers, 1)

    independent = np.flatnonzero(links.preceding == NONE)
    running = most_running(len(jobs), machine)
    clock = np.zeros((), CLOCK)
    clock["wake"] = NEVER
    return jobs, State(
        hooks=np.zeros((len(hooks.NAMES), 2), np.int64),
        clock=clock,
        jobs=records,
        queue=new_queue(0),
        arrivals=independent[np.argsort(submit[independent], kind="stable")],
        followers=followers,
        first_follower=first_follower,
        think_time=links.think_time,
        released=new_list(len(jobs) if machine.cluster else len(followers) + held),  # Pre-empted jobs wait here too.
        ends=new_list(running),
        expected_ends=new_list(running),
        news=np.zeros((0, 2), np.int64),
        lost_runs=np.zeros((3 * running, 3), np.int64),
    )


def most_running(job_count: int, machine: Machine) -> int:
    # Timesharing can put two jobs on a core, and a job starts before those that it pre-empts stop.
    return min(job_count, 2 * machine.most_cores)


def unplaceable(jobs: pd.DataFrame, cores: Integers, request: Integers, machine: Machine) -> dict[str, np.ndarray]:
    """The jobs that could never run there, by reason."""
    placement = machine.placement
    if not isinstance(placement, DayNightPartitions):
        too_wide = {"wider than the machine": cores > machine.most_cores - machine.standing_cores}
        return too_wide | (refusals(jobs, machine.cluster) if machine.cluster else {})
    fits_day = (cores <= max(placement.day)) & (request <= placement.hours.day_seconds)
    fits_night = (cores <= max(placement.night)) & (request <= placement.hours.longest_night_seconds)
    return {
        "wider than the machine": cores > max(*placement.day, *placement.night),
        "too long for any partition that holds it": ~(fits_day | fits_night),
    }
