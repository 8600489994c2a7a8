"""The kernels of limits: whose turn it is to be considered, and what each group of jobs has running."""

from typing import Any, NamedTuple

import numpy as np

from casestudies.jobs.table import Integers
from casestudies.simulators.batch.queue import enqueue
from casestudies.simulators.batch.state import BatchState
from casestudies.simulators.compiling import NONE, inlined, record

# `work` is in requested core-seconds, and `nodes` in parts of which a node has NODE_PARTS.
AMOUNTS = record("jobs cores gpus memory_mb nodes work")
CAP = record("group jobs cores gpus memory_mb nodes work")
NODE_PARTS = 10**6
TURN = record("considered first_in_line last_in_line")


class LimitsState(NamedTuple):
    jobs_per_user: int  # 0 for no limit.
    iteration_seconds: int
    user: Integers  # By job: a row of `turns`, or NONE if it needn't take one.
    next_in_line: Integers
    turns: Any
    promoted: Integers  # Their count, then the jobs that have left their user's line and join the queue next.
    held: Integers  # By job: its gpus, memory_mb and nodes.
    kind: Integers  # By job. Its caps are caps[first_cap[kind]:first_cap[kind + 1]].
    first_cap: Integers
    caps: Any
    running: Any  # By group.
    is_exempt: np.ndarray  # By job.

    def take_turn(self, s: BatchState, job: int) -> bool:
        if self.user[job] == NONE:
            return True
        turn = self.turns[self.user[job]]
        if turn["considered"] < self.jobs_per_user:
            turn["considered"] += 1
            return True
        if turn["first_in_line"] == NONE:
            turn["first_in_line"] = job
        else:
            self.next_in_line[turn["last_in_line"]] = job
        turn["last_in_line"], self.next_in_line[job] = job, NONE
        return False

    def promote(self, s: BatchState) -> int:
        count, self.promoted[0] = self.promoted[0], 0
        for position in range(1, count + 1):
            s.jobs[self.promoted[position]]["eligible"] = s.clock["now"]
            enqueue(s, self.promoted[position])
        return count

    def is_over_cap(self, s: BatchState, job: int) -> bool:
        """A job that is too large for a cap may still run alone."""
        record = s.jobs[job]
        for row in range(self.first_cap[self.kind[job]], self.first_cap[self.kind[job] + 1]):
            cap = self.caps[row]
            running = self.running[cap["group"]]
            if (
                running["jobs"] >= cap["jobs"]
                or _exceeds(running["cores"], record["cores"], cap["cores"])
                or _exceeds(running["gpus"], self.held[job, 0], cap["gpus"])
                or _exceeds(running["memory_mb"], self.held[job, 1], cap["memory_mb"])
                or _exceeds(running["nodes"], self.held[job, 2], cap["nodes"])
                or (running["work"] > 0 and running["work"] + record["cores"] * record["request"] > cap["work"])
            ):
                return not self.is_exempt[job]
        return False

    def count_start(self, s: BatchState, job: int) -> None:
        _count(self, s, job, 1)
        if self.user[job] == NONE:
            return
        turn = self.turns[self.user[job]]
        following = turn["first_in_line"]
        if following == NONE or turn["considered"] > self.jobs_per_user:
            turn["considered"] -= 1
        else:
            turn["first_in_line"] = self.next_in_line[following]
            self.promoted[0] += 1
            self.promoted[self.promoted[0]] = following
            s.clock["wake"] = min(s.clock["wake"], s.clock["now"] + self.iteration_seconds)

    def count_stop(self, s: BatchState, job: int) -> None:
        _count(self, s, job, -1)

    def count_requeue(self, s: BatchState, job: int) -> None:
        """A killed job is considered again at once, even if that gives its user more than the limit."""
        if self.user[job] != NONE:
            self.turns[self.user[job]]["considered"] += 1


@inlined
def _exceeds(running: int, more: int, most: int) -> bool:
    return running > 0 and more > 0 and running + more > most


@inlined
def _count(limits: LimitsState, s: BatchState, job: int, sign: int) -> None:
    for row in range(limits.first_cap[limits.kind[job]], limits.first_cap[limits.kind[job] + 1]):
        running = limits.running[limits.caps[row]["group"]]
        running["jobs"] += sign
        running["cores"] += sign * s.jobs[job]["cores"]
        running["gpus"] += sign * limits.held[job, 0]
        running["memory_mb"] += sign * limits.held[job, 1]
        running["nodes"] += sign * limits.held[job, 2]
        running["work"] += sign * s.jobs[job]["cores"] * s.jobs[job]["request"]
