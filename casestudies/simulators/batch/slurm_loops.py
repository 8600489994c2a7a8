"""Slurm's two scheduling loops, and how they plan on a pool. Their timers fire at multiples of their intervals."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from casestudies.base.clock import MINUTE, WEEK
from casestudies.errors import InputError, require_whole
from casestudies.jobs.table import Integers, whole_numbers
from casestudies.simulators.batch import hooks
from casestudies.simulators.batch.backfilling import Backfilling
from casestudies.simulators.batch.checked import FromOne, FromZero
from casestudies.simulators.batch.loop import start
from casestudies.simulators.batch.machine import Setting
from casestudies.simulators.batch.nodes.planner import NodePlanner
from casestudies.simulators.batch.plan import CorePlan, add_free, cap_free_before, earliest_start, fits_now, reset_plan
from casestudies.simulators.batch.queue import Walk, first_job, next_fitting, next_job, put_in_order
from casestudies.simulators.batch.state import BatchState, planned_seconds
from casestudies.simulators.compiling import NEVER, NONE, inlined, kernel, record, round_up
from casestudies.simulators.replay_rules import owner_rows
from casestudies.simulators.sorted_list import length

# If nothing has run for this long, the waiting jobs need nodes that are down, and the timers rest until an event.
_IDLE_SECONDS = 8 * WEEK


@dataclass(frozen=True)
class SlurmLoops(Backfilling):
    """Slurm's main loop and its periodic backfilling, with the names, units and defaults of `SchedulerParameters`.

    `bf_window` is in minutes, and the other times in seconds. A `bf_interval` of -1 turns backfilling off, and a
    `bf_max_job_user` of 0 is no limit.
    """

    bf_interval: int = 30
    bf_window: FromOne = 1440
    bf_resolution: FromOne = 60
    bf_max_job_test: FromOne = 500
    default_queue_depth: FromZero = 100
    sched_interval: FromOne = 60
    bf_max_job_user: FromZero = 0
    bf_max_job_array_resv: FromZero = 20
    _plans = True

    def __post_init__(self) -> None:
        if require_whole("bf_interval", self.bf_interval, minimum=-1) == 0:
            raise InputError("bf_interval must be at least 1, or -1 to turn backfilling off")
        super().__post_init__()

    def _parts(self, setting: Setting) -> list[Any]:
        rule, window_seconds, count = SlurmRule(self, setting), self.bf_window * MINUTE, len(setting.jobs)
        if setting.machine.cluster:
            most_planned = min(count, self.bf_max_job_test)
            return [rule, NodePlanner(setting.capacity, window_seconds, self.bf_resolution, most_planned)]
        return [rule, PoolPlanner(window_seconds, self.bf_resolution, CorePlan(count))]

    def _line_traits(self, setting: Setting) -> list[Integers]:
        """A number for each job's user, and a higher one for its array, or NONE."""
        jobs = setting.jobs
        user = owner_rows(jobs.user)[0] if self.bf_max_job_user else np.zeros(len(jobs), np.int64)
        array = np.array(whole_numbers(jobs, "array_id", missing=NONE))
        is_task = array != NONE
        array[is_task] = user.max(initial=0) + 1 + np.unique(array[is_task], return_inverse=True)[1]
        return [user, array]


class SlurmRule:
    def __init__(self, loops: SlurmLoops, setting: Setting) -> None:
        self.queue_depth, self.sched_interval = loops.default_queue_depth, loops.sched_interval
        self.bf_interval, self.bf_resolution = loops.bf_interval, loops.bf_resolution
        self.most_tests, self.most_of_user = loops.bf_max_job_test, loops.bf_max_job_user or NEVER
        self.most_of_array = max(loops.bf_max_job_array_resv, 1)
        self.rests = bool(setting.machine.cluster)  # Whether a cycle is skipped if nothing has changed since the last.
        self.preempts = bool(setting.machine.cluster and setting.capacity.may_preempt.any())
        self.user, self.array = loops._line_traits(setting)  # By job: rows of `tallies`.
        # How many jobs of a user or an array that `cycle` has tested. An array's tasks that started don't count.
        owners = max(self.user.max(initial=0), self.array.max(initial=0)) + 1
        self.tallies: Any = np.zeros(owners, record("cycle tested is_rejected"))
        self.cycles: Any = np.zeros((), record("number changes_seen tests_left planned looked_at last_busy"))
        self.looked_at = np.zeros(len(setting.jobs), np.int64)  # In this cycle. Only the first few are `planned`.
        self.walk = Walk(len(setting.jobs))

    def may_start(self, s: BatchState) -> bool:
        return s.queue.counts["is_stale"] or _may_fit(self, s)

    def schedule(self, s: BatchState) -> None:
        clock = s.clock
        now = clock["now"]
        _main_loop(self, s, NEVER if now % self.sched_interval == 0 else self.queue_depth * clock["is_event"])
        if self.bf_interval > 0 and now % self.bf_interval == 0 and _may_fit(self, s):
            put_in_order(s)
            if not (self.rests and self.cycles["changes_seen"] == clock["changes"]):
                self.cycles["changes_seen"] = clock["changes"]
                _backfill_cycle(self, s)
                hooks.open_partitions(s)
        if length(s.ends) or clock["is_event"]:
            self.cycles["last_busy"] = now
        if _may_fit(self, s) and now < self.cycles["last_busy"] + _IDLE_SECONDS:  # Else no timer would start a job.
            clock["wake"] = min(clock["wake"], round_up(now + 1, self.sched_interval))
            if self.bf_interval > 0:
                clock["wake"] = min(clock["wake"], round_up(now + 1, self.bf_interval))


@inlined
def _may_fit(rule: SlurmRule, s: BatchState) -> bool:
    return next_fitting(s, 0, NEVER - 1 if rule.preempts else s.clock["free"], NEVER, 0) != NONE


@inlined
def _main_loop(rule: SlurmRule, s: BatchState, depth: int) -> None:
    """In strict order: a blocked job closes its partition's nodes to all behind it."""
    job = first_job(rule.walk, s) if depth else NONE
    while job != NONE and depth:
        place, followed = hooks.find_place(s, job, True), job
        if place != NONE:
            start(s, job, place)
        elif not hooks.close_partition(s, job):
            break
        elif depth > NEVER // 2 or rule.array[job] != NONE:  # Otherwise the rest of its line uses up depth.
            followed = NONE
        job, depth = next_job(rule.walk, s, followed), depth - 1
    hooks.open_partitions(s)


@inlined
def _backfill_cycle(rule: SlurmRule, s: BatchState) -> None:
    """Plan afresh, in priority order, but only as far as the last job that might start."""
    cycle, has_tasks = rule.cycles, False
    cycle["number"] += 1
    cycle["tests_left"], cycle["planned"], cycle["looked_at"] = rule.most_tests, 0, 0
    hooks.begin_plan(s)
    job = first_job(rule.walk, s)
    while job != NONE:
        if has_tasks and (cycle["tests_left"] == 0 or _tally(rule, rule.user[job])["tested"] >= rule.most_of_user):
            _plan_ahead(rule, s, NONE)  # Tasks behind one that gets no reservation turn out not to count.
            has_tasks = False
        if cycle["tests_left"] == 0:
            return
        is_skipped = _tally(rule, rule.user[job])["tested"] >= rule.most_of_user
        if rule.array[job] != NONE and not is_skipped:
            tasks = _tally(rule, rule.array[job])
            is_skipped = tasks["is_rejected"] != 0 or tasks["tested"] >= rule.most_of_array
            has_tasks |= tasks["tested"] > 0
            tasks["tested"] += not is_skipped
        if not is_skipped:
            rule.tallies[rule.user[job]]["tested"] += 1
            cycle["tests_left"] -= 1
            rule.looked_at[cycle["looked_at"]] = job
            cycle["looked_at"] += 1
            if (rule.preempts or s.jobs[job]["width"] <= s.clock["free"]) and hooks.fits_plan(s, job):
                _plan_ahead(rule, s, job)
                if not _may_fit(rule, s):
                    return
        job = next_job(rule.walk, s, NONE if is_skipped else job)


@kernel
def _plan_ahead(rule: SlurmRule, s: BatchState, hopeful: int) -> None:
    """Plan the jobs that were looked at, as far as it takes to know whether the last of them, `hopeful`, starts."""
    cycle, now = rule.cycles, s.clock["now"]
    needed = cycle["looked_at"] - 1  # Those from here on can't hinder it.
    next_check = cycle["planned"] if hopeful != NONE and not rule.preempts else NEVER
    while cycle["planned"] < cycle["looked_at"]:
        if cycle["planned"] >= min(next_check, needed) and next_check != NEVER:
            while needed > cycle["planned"] and not _may_hinder(rule, s, rule.looked_at[needed - 1], hopeful):
                needed -= 1
            if needed == cycle["planned"] < cycle["looked_at"] - 1:
                _start_early(rule, s, hopeful)
                return
            next_check = cycle["planned"] * 5 // 4 + 1  # A check costs nearly as much as planning a job.
        job = rule.looked_at[cycle["planned"]]
        cycle["planned"] += 1
        array = rule.array[job] if s.jobs[job]["start"] == NONE else NONE
        if array != NONE and rule.tallies[array]["is_rejected"]:
            cycle["tests_left"] += 1
            rule.tallies[rule.user[job]]["tested"] -= 1
            continue
        begin = hooks.add_to_plan(s, job)
        if array != NONE:
            rule.tallies[array]["tested"] -= begin == now
            rule.tallies[array]["is_rejected"] = begin == NEVER
        is_near = hopeful != NONE and begin - rule.bf_resolution <= now + s.jobs[hopeful]["estimate"] + 1
        if is_near and job != hopeful and not hooks.fits_plan(s, hopeful):
            return


@inlined
def _may_hinder(rule: SlurmRule, s: BatchState, job: int, hopeful: int) -> bool:
    """A task that gets no reservation keeps the rest of its array from being tested."""
    is_task_ahead = rule.array[job] != NONE and rule.array[job] == rule.array[hopeful] and s.jobs[job]["start"] == NONE
    return is_task_ahead or hooks.may_hinder(s, job) != 0


@inlined
def _start_early(rule: SlurmRule, s: BatchState, job: int) -> None:
    array = rule.array[job]
    if array == NONE or not rule.tallies[array]["is_rejected"]:
        hooks.start_early(s, job)
        if array != NONE:
            rule.tallies[array]["tested"] -= 1


@inlined
def _tally(rule: SlurmRule, row: int) -> Any:
    tally = rule.tallies[row]
    if tally["cycle"] != rule.cycles["number"]:
        tally["cycle"], tally["tested"], tally["is_rejected"] = rule.cycles["number"], 0, False
    return tally


class PoolPlanner(NamedTuple):
    """Slurm wants a job's cores free at the very instant of its end too, hence the extra second in each search."""

    window_seconds: int
    resolution_seconds: int
    plan: CorePlan

    def begin_plan(self, s: BatchState) -> None:
        reset_plan(self.plan, s)

    def fits_plan(self, s: BatchState, job: int) -> bool:
        return fits_now(self.plan, s.jobs[job]["width"], planned_seconds(s, job) + 1)

    def add_to_plan(self, s: BatchState, job: int) -> int:
        now, width, seconds = s.clock["now"], s.jobs[job]["width"], planned_seconds(s, job)
        begin = earliest_start(self.plan, width, seconds + 1, NEVER)
        if begin == now:
            add_free(self.plan, now, now + seconds, -width)
            start(s, job, 0)
        elif begin <= now + self.window_seconds and begin + s.jobs[job]["request"] <= s.clock["deadline"]:
            add_free(self.plan, begin, round_up(begin + seconds, self.resolution_seconds), -width)
            cap_free_before(self.plan, max(begin - begin % self.resolution_seconds, now), begin)
        else:
            return NEVER
        return begin
