"""The pass of reservation-based backfilling, with standing and users' reservations and pre-emptive on-demand jobs."""

from typing import Any

import numpy as np

from casestudies.jobs.table import flags
from casestudies.simulators.batch.loop import requeue, start, start_in_order
from casestudies.simulators.batch.machine import Setting
from casestudies.simulators.batch.plan import CorePlan, add_free, earliest_start, fits_now, free_now, reset_plan
from casestudies.simulators.batch.queue import job_in, next_fitting, next_waiting, rebuild
from casestudies.simulators.batch.state import BatchState, planned_seconds
from casestudies.simulators.compiling import NEVER, NONE, inlined, kernel, record, round_up
from casestudies.simulators.replay_rules import owner_rows
from casestudies.simulators.sorted_list import length

# From `start` to `end`, it takes jobs of its `user` up to the `widest` and `longest`, and has so many `cores` `free`.
_RESERVATION = record("start end user widest longest cores free")
_ANYONE = NEVER


class ReplanningRule:
    """A job's place is 0 in the pool, and otherwise 1 more than its row of `reservations`."""

    def __init__(self, setting: Setting, cycle_seconds: int) -> None:
        jobs, state, machine, _ = setting
        self.cycle_seconds = cycle_seconds  # 0 for a pass at every event.
        self.user, names = owner_rows(jobs.user)
        rows = [
            (booking.start, booking.end, names.get_indexer([str(booking.user)])[0], NEVER, NEVER, booking.cores, 0)
            for booking in machine.reservations
        ]
        self.bookings = len(rows)  # The users' reservations come first. They alone take their cores from the pool.
        if standing := machine.standing:
            widest, longest = standing.max_job_cores, standing.max_request_seconds
            rows.append((-NEVER, NEVER, _ANYONE, widest, longest, standing.cores, 0))
        self.reservations: Any = np.array(rows, _RESERVATION)
        running = state.jobs[state.ends[1 : length(state.ends) + 1, 1]]
        taken = np.bincount(running["place"], running["cores"], minlength=len(rows) + 1)[1:]
        self.reservations["free"] = self.reservations["cores"] - taken
        self.on_demand = np.array(flags(jobs, "on_demand", False))
        self.preemptible = flags(jobs, "preemptible", True) & ~self.on_demand
        self.on_demand_waiting = np.zeros(1, np.int64)
        self.plan = CorePlan(len(jobs) + self.bookings)

    def may_start(self, s: BatchState) -> bool:
        clock = s.clock
        if self.cycle_seconds and clock["now"] % self.cycle_seconds:
            clock["wake"] = round_up(clock["now"], self.cycle_seconds)
            return False
        if self.on_demand_waiting[0] or self.bookings or s.queue.counts["is_stale"]:
            return True
        if len(self.reservations) and _next_for(self.reservations[0], s, 0) != NONE:
            return True
        return next_fitting(s, 0, clock["free"], NEVER, 0) != NONE

    def schedule(self, s: BatchState) -> None:
        for row, reservation in enumerate(self.reservations):
            if reservation["start"] <= s.clock["now"] < reservation["end"]:
                _start_inside(self, s, row)
        _start_on_demand(self, s)
        if self.bookings == 0:
            start_in_order(s)  # Until a job is blocked, free cores only grow with time, and no plan is needed.
        _backfill(self, s)

    def note_queued(self, s: BatchState, job: int) -> None:
        self.on_demand_waiting[0] += self.on_demand[job]

    def note_start(self, s: BatchState, job: int) -> None:
        self.on_demand_waiting[0] -= self.on_demand[job]

    def note_stop(self, s: BatchState, job: int) -> None:
        record = s.jobs[job]
        record["width"] = record["cores"]  # It was 0 inside a reservation.
        if record["place"]:
            self.reservations[record["place"] - 1]["free"] += record["cores"]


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
    for booking in rule.reservations[: rule.bookings]:
        add_free(rule.plan, max(booking["start"], s.clock["now"]), booking["end"], -booking["cores"])


@inlined
def _reserve(plan: CorePlan, s: BatchState, job: int) -> int:
    record, seconds = s.jobs[job], planned_seconds(s, job)
    begin = earliest_start(plan, record["width"], seconds, NEVER)
    if begin + record["request"] <= s.clock["deadline"]:
        add_free(plan, begin, begin + seconds, -record["width"])
    return begin


@inlined
def _next_for(reservation: Any, s: BatchState, slot: int) -> int:
    """The next waiting job that the reservation may accept and has room for."""
    seconds = min(reservation["longest"], reservation["end"] - s.clock["now"])
    return next_fitting(s, slot, min(reservation["free"], reservation["widest"]), seconds, 0)


@inlined
def _start_inside(rule: ReplanningRule, s: BatchState, row: int) -> None:
    reservation = rule.reservations[row]
    slot = _next_for(reservation, s, 0)
    while slot != NONE:
        job = job_in(s, slot)
        is_short = s.jobs[job]["request"] <= min(reservation["longest"], reservation["end"] - s.clock["now"])
        if is_short and (reservation["user"] == _ANYONE or reservation["user"] == rule.user[job]):
            reservation["free"] -= s.jobs[job]["cores"]
            s.jobs[job]["width"] = 0  # The reservation has already taken its cores from the pool.
            start(s, job, row + 1)
        slot = _next_for(reservation, s, slot + 1)


@inlined
def _start_on_demand(rule: ReplanningRule, s: BatchState) -> None:
    slot = NONE
    while rule.on_demand_waiting[0]:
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
