"""The kernels of Slurm's multifactor priority. Usage accrues while a job runs, and decays once a period.

Periods end at multiples of their length. They need no events of their own, because the loop catches up before each.
"""

from typing import Any, NamedTuple

import numpy as np

from casestudies.jobs.table import Integers
from casestudies.simulators.batch.fair_tree import rank_users
from casestudies.simulators.batch.queue import note_new_scores
from casestudies.simulators.batch.state import BatchState
from casestudies.simulators.compiling import NONE, inlined, kernel, record
from casestudies.simulators.sorted_list import length

# The end of the last period, and whether ranks and scores have yet to follow it.
PERIODS = record("calculated is_stale")
_HIGHEST_PRIORITY = float(2**32 - 1)


class MultifactorState(NamedTuple):
    age_weight: float
    fair_share_weight: float
    decay: float  # For a second.
    max_age: int
    accrues_always: bool
    period: int
    periods: Any
    tree: Any
    association: Integers  # By job: its row of `tree`,
    constant: np.ndarray  # the part of its priority that never changes,
    billing: np.ndarray  # and what a second of it is charged.

    def catch_up(self, s: BatchState) -> None:
        if s.clock["now"] >= self.periods["calculated"] + self.period:
            _end_periods(self, s, s.clock["now"])

    def score(self, s: BatchState, job: int) -> None:
        _score(self, s, job)

    def score_queue(self, s: BatchState) -> None:
        if self.periods["is_stale"] and (self.age_weight > 0 or self.fair_share_weight > 0):
            if self.fair_share_weight > 0:
                rank_users(self.tree)
            for position in range(s.queue.counts["listed"]):
                if s.queue.listed[position] != NONE:
                    _score(self, s, s.queue.listed[position])
            note_new_scores(s)
            s.clock["changes"] += 1
        self.periods["is_stale"] = False

    def charge(self, s: BatchState, job: int) -> None:
        """A job that stops is charged at once, but that moves no rank until the period ends."""
        seconds = s.clock["now"] - max(s.jobs[job]["start"], self.periods["calculated"])
        self.tree[self.association[job]]["ended_usage"] += self.billing[job] * (seconds * self.decay ** float(seconds))


def refresh(factors: MultifactorState, s: BatchState, time: int) -> None:
    """Bring usage and ranks up to a time. The loop leaves the ranks be while no job could start."""
    _end_periods(factors, s, time)
    rank_users(factors.tree)


@inlined
def _score(factors: MultifactorState, s: BatchState, job: int) -> None:
    """As of the last period's end, so a new job has no age yet."""
    record = s.jobs[job]
    age = max(factors.periods["calculated"] - (record["submit"] if factors.accrues_always else record["eligible"]), 0)
    total = (
        factors.age_weight * (age / factors.max_age if age < factors.max_age else 1.0)
        + factors.fair_share_weight * factors.tree[factors.association[job]]["fair_share"]
        + factors.constant[job]
    )
    record["score"] = np.floor(min(max(total, 1.0), _HIGHEST_PRIORITY))


@kernel
def _end_periods(factors: MultifactorState, s: BatchState, time: int) -> None:
    """Account for every period that ends by `time`. No job has started or ended since the first of them began."""
    period = factors.period
    periods = (time - factors.periods["calculated"]) // period
    if periods <= 0:
        return
    first_end = factors.periods["calculated"] + period
    decay = factors.decay ** float(period)
    later_decay = decay ** float(periods - 1)
    # The later periods are all alike, so their usage is a geometric series.
    later = period * (decay * (1 - later_decay) / (1 - decay) if decay < 1 else float(periods - 1))
    for node in factors.tree:
        node["usage"] = (node["usage"] + node["ended_usage"]) * decay * later_decay
        node["ended_usage"] = 0
    for row in range(1, length(s.ends) + 1):
        job = s.ends[row, 1]
        seconds = first_end - s.jobs[job]["start"]
        first = period * decay if seconds >= period else seconds * factors.decay ** float(seconds)
        factors.tree[factors.association[job]]["usage"] += factors.billing[job] * (first * later_decay + later)
    factors.periods["calculated"] += periods * period
    factors.periods["is_stale"] = True
