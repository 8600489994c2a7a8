"""The pass of conservative backfilling, whose reservations last from one pass to the next."""

from typing import Any

import numpy as np

from casestudies.simulators.batch.loop import start
from casestudies.simulators.batch.plan import CorePlan, add_free, drop_past, earliest_start, reset_plan
from casestudies.simulators.batch.queue import job_in, next_waiting
from casestudies.simulators.batch.state import BatchState, planned_seconds
from casestudies.simulators.compiling import NEVER, NONE, inlined, record


class ConservativeRule:
    def __init__(self, job_count: int) -> None:
        self.plan = CorePlan(job_count)
        self.promises = np.full(job_count, NEVER)  # By job: its reserved start.
        self.flags: Any = np.array((True, False), record("is_stale is_loosened"))  # The latter by a job's early end.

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


@inlined
def _reserve_earliest(rule: ConservativeRule, s: BatchState, job: int) -> None:
    record, seconds, held_from = s.jobs[job], planned_seconds(s, job), rule.promises[job]
    begin = earliest_start(rule.plan, record["width"], seconds, held_from)
    if begin < held_from and begin + record["request"] <= s.clock["deadline"]:
        if held_from != NEVER:
            add_free(rule.plan, held_from, held_from + seconds, record["width"])
        add_free(rule.plan, begin, begin + seconds, -record["width"])
        rule.promises[job] = begin
