"""Walk a queue of lines in priority order. Jobs may start on the way, and the rest of a line may be skipped."""

from typing import Any, NamedTuple

import numpy as np

from casestudies.jobs.table import Integers
from casestudies.simulators.batch import hooks
from casestudies.simulators.batch.queue import BEHIND, goes_before, job_in, next_waiting
from casestudies.simulators.batch.state import State
from casestudies.simulators.compiling import NONE, inlined, kernel, record


class Walk(NamedTuple):
    at: Any  # The slot of the next head, and how many `followers` there are.
    followers: Integers  # The next job of each line that the walk has entered, the first to go last.


def new_walk(job_count: int) -> Walk:
    return Walk(np.zeros((), record("slot followers")), np.zeros(job_count, np.int64))


@inlined
def first_job(walk: Walk, s: State) -> int:
    walk.at["slot"], walk.at["followers"] = next_waiting(s, 0), 0
    return next_job(walk, s, NONE)


@kernel
def next_job(walk: Walk, s: State, followed: int) -> int:
    """The next job, or NONE. `followed` is the one before it, or NONE to skip the rest of that one's line."""
    at, followers = walk.at, walk.followers
    follower = s.queue.neighbours[followed, BEHIND] if followed != NONE and len(s.queue.line_of) else NONE
    if follower != NONE:
        hooks.score(s, follower)
        hole = at["followers"]
        while hole and goes_before(s, followers[hole - 1], follower):
            followers[hole] = followers[hole - 1]
            hole -= 1
        followers[hole] = follower
        at["followers"] += 1
    while True:
        job = NONE if at["slot"] == NONE else job_in(s, at["slot"])
        if at["followers"] and (job == NONE or goes_before(s, followers[at["followers"] - 1], job)):
            at["followers"] -= 1
            job = followers[at["followers"]]
        elif job != NONE:
            at["slot"] = next_waiting(s, at["slot"] + 1)
        if job == NONE or not hooks.is_over_cap(s, job):  # A start on the way may have filled a cap.
            return job
