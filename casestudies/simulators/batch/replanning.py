"""The pass of reservation-based backfilling, with standing and users' reservations and pre-emptive on-demand jobs."""

from typing import Any, NamedTuple

import numpy as np

from casestudies.jobs.table import Integers, flags
from casestudies.simulators.batch.loop import requeue, start, start_in_order
from casestudies.simulators.batch.machine import Setting
from casestudies.simulators.batch.plan import (
    CorePlan,
    add_free,
    earliest_start,
    fits_now,
    free_now,
    new_plan,
    planned_seconds,
    reset_plan,
)
from casestudies.simulators.batch.queue import job_in, next_fitting, next_waiting, rebuild
from casestudies.simulators.batch.state import BatchState
from casestudies.simulators.compiling import NEVER, NONE, inlined, kernel, record, round_up
from casestudies.simulators.replay_rules import owner_rows
from casestudies.simulators.sorted_list import length

_IN_STANDING = -2  # A place. Those from 1 on are the users' reservations.


class ReplanningRule(NamedTuple):
    cycle_seconds: int  # 0 for a pass at every event.
    standing_widest: int  # The jobs that the standing reservation takes.
    standing_longest: int
    bookings: Any
    user: Integers  # By job, as in `bookings`.
    on_demand: np.ndarray
    preemptible: np.ndarray
    counts: Any
    plan: CorePlan

    def may_start(self, s: BatchState) -> bool:
        clock = s.clock
        if self.cycle_seconds and clock["now"] % self.cycle_seconds:
            clock["wake"] = round_up(clock["now"], self.cycle_seconds)
            return False
        if self.counts["on_demand_waiting"] or len(self.bookings) or s.queue.counts["is_stale"]:
            return True
        return _next_for_standing(self, s, 0) != NONE or next_fitting(s, 0, clock["free"], NEVER, 0) != NONE

    def schedule(self, s: BatchState) -> None:
        _start_in_reservations(self, s)
        _start_in_standing(self, s)
        _start_on_demand(self, s)
        if len(self.bookings) == 0:
            start_in_order(s)  # Until a job is blocked, free cores only grow with time, and no plan is needed.
        _backfill(self, s)

    def note_queued(self, s: BatchState, job: int) -> None:
        self.counts["on_demand_waiting"] += self.on_demand[job]

    def note_start(self, s: BatchState, job: int) -> None:
        self.counts["on_demand_waiting"] -= self.on_demand[job]

    def note_stop(self, s: BatchState, job: int) -> None:
        record = s.jobs[job]
        record["width"] = record["cores"]  # It was 0 inside a reservation.
        if record["place"] == _IN_STANDING:
            self.counts["standing_free"] += record["cores"]


def new_replanning(setting: Setting, cycle_seconds: int) -> ReplanningRule:
    jobs, state, machine, _ = setting
    user, names = owner_rows(jobs.user)
    bookings = [(r.start, r.end, r.cores, names.get_indexer([str(r.user)])[0]) for r in machine.reservations]
    running = state.jobs[state.ends[1 : state.ends[0, 0] + 1, 1]]
    standing_free = machine.standing_cores - running["cores"][running["place"] == _IN_STANDING].sum()
    on_demand = np.array(flags(jobs, "on_demand", False))
    return ReplanningRule(
        cycle_seconds=cycle_seconds,
        standing_widest=machine.standing.max_job_cores if machine.standing else 0,
        standing_longest=machine.standing.max_request_seconds if machine.standing else 0,
        bookings=np.array(bookings, record("start end cores user")),
        user=user,
        on_demand=on_demand,
        preemptible=flags(jobs, "preemptible", True) & ~on_demand,
        counts=np.array((0, standing_free), record("on_demand_waiting standing_free")),
        plan=new_plan(len(jobs) + len(bookings)),
    )


@inlined
def _backfill(rule: ReplanningRule, s: BatchState) -> None:
    """Give each job, in priority order, its earliest start, and start those for which that is now.

    No reservation outlives the pass, so those behind the last job that can start needn't be made.
    """
    slot, plan = next_fitting(s, 0, s.clock["free"], NEVER, 0), rule.plan
    if slot == NONE:
        return
    _plan_running(rule, s)
    unplanned = next_waiting(s, 0)
    while slot != NONE:
        job = job_in(s, slot)
        width, seconds = s.jobs[job]["width"], planned_seconds(s, job)
        fits, end = fits_now(plan, width, seconds), s.clock["now"] + seconds
        while fits and unplanned != slot:
            if _reserve(plan, s, job_in(s, unplanned)) < end:
                fits = fits_now(plan, width, seconds)
            unplanned = next_waiting(s, unplanned + 1)
        if fits:
            add_free(plan, s.clock["now"], end, -width)
            start(s, job, 0)
            unplanned = next_waiting(s, slot + 1)
        slot = next_fitting(s, slot + 1, free_now(plan), NEVER, 0)


@kernel
def _plan_running(rule: ReplanningRule, s: BatchState) -> None:
    reset_plan(rule.plan, s)
    for booking in rule.bookings:
        add_free(rule.plan, max(booking["start"], s.clock["now"]), booking["end"], -booking["cores"])


@inlined
def _reserve(plan: CorePlan, s: BatchState, job: int) -> int:
    record, seconds = s.jobs[job], planned_seconds(s, job)
    begin = earliest_start(plan, record["width"], seconds, NEVER)
    if begin + record["request"] <= s.clock["deadline"]:
        add_free(plan, begin, begin + seconds, -record["width"])
    return begin


@inlined
def _start_in_reservations(rule: ReplanningRule, s: BatchState) -> None:
    now = s.clock["now"]
    for index in range(len(rule.bookings)):
        booking = rule.bookings[index]
        if not booking["start"] <= now < booking["end"]:
            continue
        place, free = index + 1, booking["cores"]
        for row in range(1, length(s.ends) + 1):
            if s.jobs[s.ends[row, 1]]["place"] == place:
                free -= s.jobs[s.ends[row, 1]]["cores"]
        slot = next_fitting(s, 0, free, booking["end"] - now, 0)
        while slot != NONE:
            job = job_in(s, slot)
            if rule.user[job] == booking["user"] and now + s.jobs[job]["request"] <= booking["end"]:
                free -= s.jobs[job]["cores"]
                s.jobs[job]["width"] = 0  # The reservation has already taken its cores from the pool.
                start(s, job, place)
            slot = next_fitting(s, slot + 1, free, booking["end"] - now, 0)


@inlined
def _next_for_standing(rule: ReplanningRule, s: BatchState, slot: int) -> int:
    """The next waiting job that the standing reservation may accept and has room for."""
    return next_fitting(s, slot, min(rule.counts["standing_free"], rule.standing_widest), rule.standing_longest, 0)


@inlined
def _start_in_standing(rule: ReplanningRule, s: BatchState) -> None:
    slot = _next_for_standing(rule, s, 0)
    while slot != NONE:
        job = job_in(s, slot)
        if s.jobs[job]["request"] <= rule.standing_longest:
            rule.counts["standing_free"] -= s.jobs[job]["cores"]
            s.jobs[job]["width"] = 0  # These cores are no part of the pool.
            start(s, job, _IN_STANDING)
        slot = _next_for_standing(rule, s, slot + 1)


@inlined
def _start_on_demand(rule: ReplanningRule, s: BatchState) -> None:
    slot = NONE
    while rule.counts["on_demand_waiting"]:
        slot = next_waiting(s, slot + 1)
        if slot == NONE:
            return
        job, first = job_in(s, slot), s.clock["lost_runs"]
        victims = _choose_victims(rule, s, job) if rule.on_demand[job] else NONE
        if victims != NONE:
            start(s, job, 0)
            for row in range(first, first + victims):
                requeue(s, s.lost_runs[row, 0])
            rebuild(s)
            slot = NONE  # The queue has changed, so look again from its head.


@kernel
def _choose_victims(rule: ReplanningRule, s: BatchState, job: int) -> int:
    """List the jobs to kill for this one, latest started first, and count them. NONE if all wouldn't make room."""
    _plan_running(rule, s)
    count, before = 0, (NEVER, NEVER)
    while not fits_now(rule.plan, s.jobs[job]["width"], planned_seconds(s, job)):
        latest = (NONE, NONE)
        for row in range(1, length(s.ends) + 1):
            other = s.ends[row, 1]
            if rule.preemptible[other] and s.jobs[other]["width"] and latest < (s.jobs[other]["start"], other) < before:
                latest = (s.jobs[other]["start"], other)
        started, victim = before = latest
        if victim == NONE:
            return NONE
        add_free(rule.plan, s.clock["now"], max(s.jobs[victim]["expected_end"], started + 1), s.jobs[victim]["width"])
        s.lost_runs[s.clock["lost_runs"] + count, 0] = victim
        count += 1
    return count
