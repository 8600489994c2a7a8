"""The pass of conservative backfilling, whose reservations last from one pass to the next."""

from typing import Any, NamedTuple

import numpy as np

from casestudies.jobs.table import Integers
from casestudies.simulators.batch.loop import start
from casestudies.simulators.batch.plan import (
    CorePlan,
    add_free,
    drop_past,
    earliest_start,
    new_plan,
    planned_seconds,
    reset_plan,
)
from casestudies.simulators.batch.queue import job_in, next_waiting
from casestudies.simulators.batch.state import BatchState
from casestudies.simulators.compiling import NEVER, NONE, inlined, record


class ConservativeRule(NamedTuple):
    plan: CorePlan
    promises: Integers  # By job: its reserved start, or NEVER.
    flags: Any  # The plan `is_stale`, or `is_loosened` by a job that ended early.

    def schedule(self, s: BatchState) -> None:
        clock, flags = s.clock, self.flags
        if flags["is_stale"]:
            reset_plan(self.plan, s)
            for position in range(s.queue.counts["listed"]):
                if s.queue.listed[position] != NONE:
                    self.promises[s.queue.listed[position]] = NEVER
        drop_past(self.plan, clock["now"])
        slot = next_waiting(s, 0)
        while slot != NONE:
            job = job_in(s, slot)
            if self.promises[job] == NEVER or flags["is_loosened"]:
                _reserve_earliest(self, s, job)
            if self.promises[job] == clock["now"]:
                start(s, job, 0)
            else:  # The reservation that this one waited for may have moved, so no event need fall on its time.
                clock["wake"] = min(clock["wake"], self.promises[job])
            slot = next_waiting(s, slot + 1)
        flags["is_stale"] = flags["is_loosened"] = False

    def note_stop(self, s: BatchState, job: int) -> None:
        record = s.jobs[job]
        if not self.flags["is_stale"]:
            drop_past(self.plan, s.clock["now"])
            add_free(self.plan, s.clock["now"], max(record["expected_end"], record["start"] + 1), record["width"])
            self.flags["is_loosened"] = True

    def forget_plan(self, s: BatchState) -> None:
        self.flags["is_stale"] = True


def new_conservative(job_count: int) -> ConservativeRule:
    flags = np.array((True, False), record("is_stale is_loosened"))
    return ConservativeRule(new_plan(job_count), np.full(job_count, NEVER), flags)


@inlined
def _reserve_earliest(rule: ConservativeRule, s: BatchState, job: int) -> None:
    record, seconds, held_from = s.jobs[job], planned_seconds(s, job), rule.promises[job]
    begin = earliest_start(rule.plan, record["width"], seconds, held_from)
    if begin < held_from and begin + record["request"] <= s.clock["deadline"]:
        if held_from != NEVER:
            add_free(rule.plan, held_from, held_from + seconds, record["width"])
        add_free(rule.plan, begin, begin + seconds, -record["width"])
        rule.promises[job] = begin
