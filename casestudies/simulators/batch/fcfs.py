"""First come, first served on a plain pool needs no events: a job follows the one before, once its cores are free."""

import numpy as np

from casestudies.jobs.table import Integers
from casestudies.simulators.compiling import compiled
from casestudies.simulators.sorted_list import drop_smallest, insert, new_list, smallest_job, smallest_key


def starts_in_order(submit: Integers, runtime: Integers, cores: Integers, capacity: int) -> Integers:
    """The engine's starts under `Strict()`, in a third of its time. No job may be wider than `capacity`."""
    columns = [np.require(column, np.int64, ["C", "W"]) for column in (submit, runtime, cores)]
    start = np.empty(len(submit), np.int64)
    order, ends = np.argsort(submit, kind="stable"), new_list(min(len(submit), capacity))
    compiled(_fill_starts)(columns[0], columns[1], columns[2], order, start, ends, capacity)
    return start


def _fill_starts(
    submit: Integers, runtime: Integers, cores: Integers, order: Integers, start: Integers, ends: Integers, free: int
) -> None:
    now = 0
    for job in order:
        now = max(now, submit[job])
        while free < cores[job] or smallest_key(ends) <= now:
            now = max(now, smallest_key(ends))
            free += cores[smallest_job(ends)]
            drop_smallest(ends)
        start[job] = now
        free -= cores[job]
        insert(ends, now + runtime[job], job)
