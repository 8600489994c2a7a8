"""The passes that protect at most one blocked job: FCFS, first-fit, EASY and dynamic backfilling."""

from typing import NamedTuple

from casestudies.jobs.table import Integers
from casestudies.simulators.batch import hooks
from casestudies.simulators.batch.loop import start, start_in_order
from casestudies.simulators.batch.queue import job_in, keep_frontiers_if_worthwhile, next_fitting
from casestudies.simulators.batch.state import BatchState
from casestudies.simulators.compiling import NEVER, NONE, inlined

IN_QUEUE_ORDER, SHORTEST_FIRST, BY_KEY = range(3)


class EasyRule(NamedTuple):
    drain_cores: int  # Nothing passes a blocked job of this size or more.
    reserve_after_seconds: int  # A blocked job is protected once it has waited so long.
    order: int  # In which the jobs behind the blocked one are tried.
    slip_seconds: int  # By which a reservation may be put off in all,
    latest_starts: Integers  # which gives these, by job. Empty unless it may.

    def schedule(self, s: BatchState) -> None:
        hooks.drop_reservation(s)
        slot = start_in_order(s)
        if slot != NONE and s.jobs[job_in(s, slot)]["cores"] < self.drain_cores:
            _backfill(self, s, slot)

    def note_start(self, s: BatchState, job: int) -> None:
        if len(self.latest_starts):
            self.latest_starts[job] = NONE  # If it is killed, it gets a new one.


@inlined
def is_tried_before(s: BatchState, order: int, job: int, other: int) -> bool:
    return s.keys[job] > s.keys[other] if order == BY_KEY else s.jobs[job]["estimate"] < s.jobs[other]["estimate"]


@inlined
def _backfill(rule: EasyRule, s: BatchState, blocked_slot: int) -> None:
    blocked, now, slot = job_in(s, blocked_slot), s.clock["now"], blocked_slot
    needs_latest = len(rule.latest_starts) > 0 and rule.latest_starts[blocked] == NONE
    if not needs_latest and next_fitting(s, slot + 1, hooks.room(s, True), NEVER, 0) == NONE:
        return
    shadow = hooks.reserve(s, blocked) if now - s.jobs[blocked]["submit"] >= rule.reserve_after_seconds else NEVER
    keep_frontiers_if_worthwhile(s)
    if needs_latest:  # Fixed once, so that slips can't add up and starve the job.
        rule.latest_starts[blocked] = shadow + rule.slip_seconds
    best = best_place = NONE
    while True:
        widest, latest = hooks.room(s, True), shadow
        if len(rule.latest_starts):
            # Not even the widest job that fits could justify a longer slip, so the search can skip longer jobs.
            longest_slip = float(widest) * (shadow - now) / s.jobs[blocked]["cores"] + 1
            latest += int(max(0.0, min(float(rule.latest_starts[blocked] - shadow), longest_slip)))
        slot = next_fitting(s, slot + 1, widest, latest - now, hooks.room(s, False))
        if slot != NONE:
            job = job_in(s, slot)
            end = now + s.jobs[job]["estimate"]
            filled = float(s.jobs[job]["cores"]) * (shadow - now)
            may_slip = end <= latest and filled > float(s.jobs[blocked]["cores"]) * (end - shadow)
            place = hooks.find_place(s, job, end <= shadow)
            if place == NONE and end > shadow and may_slip:
                place = hooks.find_place(s, job, True)
            if place != NONE and (best == NONE or is_tried_before(s, rule.order, job, best)):
                best, best_place = job, place
            if best == NONE or rule.order != IN_QUEUE_ORDER:
                continue
        elif best == NONE:
            return
        else:
            slot = blocked_slot
        start(s, best, best_place)
        if s.jobs[best]["expected_end"] > shadow:
            shadow = hooks.reserve(s, blocked)
        best = NONE
