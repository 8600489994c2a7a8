"""Free cores over future time, as (time, free) steps. The first step is now; the last has no end."""

import numpy as np

from casestudies.jobs.table import Integers
from casestudies.simulators.batch.state import BatchState
from casestudies.simulators.compiling import inlined, kernel
from casestudies.simulators.lowering import move_rows
from casestudies.simulators.sorted_list import length

_TIME, _FREE = range(2)


class CorePlan:
    def __init__(self, most_reservations: int) -> None:
        self.steps = np.zeros((3 * most_reservations + 4, 2), np.int64)
        self.used = np.zeros(1, np.int64)  # How many of those rows.


@kernel
def reset_plan(plan: CorePlan, s: BatchState) -> None:
    """Plan for the running jobs alone."""
    steps, step, now, free = plan.steps, 0, s.clock["now"], s.clock["free"]
    steps[0, _TIME], steps[0, _FREE] = now, free
    for row in range(length(s.expected_ends), 0, -1):
        time = max(s.expected_ends[row, 0], now + 1)  # A job that asked for no time still holds its cores.
        free += s.jobs[s.expected_ends[row, 1]]["width"]
        step += time > steps[step, _TIME]
        steps[step, _TIME], steps[step, _FREE] = time, free
    plan.used[0] = step + 1


@inlined
def free_now(plan: CorePlan) -> int:
    return plan.steps[0, _FREE]


@kernel
def fits_now(plan: CorePlan, width: int, seconds: int) -> bool:
    end = plan.steps[0, _TIME] + seconds
    for step in range(plan.used[0]):
        if plan.steps[step, _TIME] >= end:
            break
        if plan.steps[step, _FREE] < width:
            return False
    return True


@kernel
def drop_past(plan: CorePlan, now: int) -> None:
    while plan.used[0] > 1 and plan.steps[1, _TIME] <= now:
        _delete(plan, 0)
    plan.steps[0, _TIME] = now


@kernel
def earliest_start(plan: CorePlan, width: int, seconds: int, held_from: int) -> int:
    """The first time with `width` cores free for `seconds`, for a job that already holds them from `held_from`."""
    steps = plan.steps
    begin = steps[0, _TIME]
    for step in range(plan.used[0] - 1):
        following = steps[step + 1, _TIME]
        begin = following if steps[step, _FREE] < width else begin
        if following >= min(begin + seconds, held_from):
            break
    return min(begin, held_from)


@kernel
def add_free(plan: CorePlan, begin: int, end: int, cores: int) -> None:
    if begin >= end:
        return
    first = _split_at(plan, begin)
    last = _split_at(plan, end)
    steps = plan.steps[first:last]
    for step in range(len(steps)):
        steps[step, _FREE] += cores
    for step in (last, first):
        if step > 0 and plan.steps[step, _FREE] == plan.steps[step - 1, _FREE]:
            _delete(plan, step)


@kernel
def cap_free_before(plan: CorePlan, begin: int, end: int) -> None:
    """From `begin` on, leave no more cores free than at `end`: a reservation takes its cores as they fall free."""
    if begin >= end:
        return
    steps, first = plan.steps, _split_at(plan, begin)
    last = _split_at(plan, end)
    for step in range(first, last):
        steps[step, _FREE] = min(steps[step, _FREE], steps[last, _FREE])
    for step in range(last, max(first - 1, 0), -1):
        if steps[step, _FREE] == steps[step - 1, _FREE]:
            _delete(plan, step)


@inlined
def step_at(steps: Integers, count: int, time: int) -> int:
    """The last of so many steps that begins by `time`."""
    step, span = 0, count
    while span > 1:
        half = span >> 1
        step += half * (steps[np.uint64(step + half), _TIME] <= time)
        span -= half
    return step


@kernel
def _split_at(plan: CorePlan, time: int) -> int:
    """The step that begins at `time`, made if need be."""
    steps, step = plan.steps, step_at(plan.steps, plan.used[0], time)
    if steps[step, _TIME] == time:
        return step
    move_rows(steps, step, step + 1, plan.used[0] - step)
    steps[step + 1, _TIME] = time
    plan.used[0] += 1
    return step + 1


@inlined
def _delete(plan: CorePlan, step: int) -> None:
    plan.used[0] -= 1
    move_rows(plan.steps, step + 1, step, plan.used[0] - step)
