"""The capacity of a hypercube, on which a job takes an aligned block of 2, 4, 8... cores."""

from typing import Any, NamedTuple

import numpy as np

from casestudies.jobs.table import Integers
from casestudies.simulators.batch.state import State
from casestudies.simulators.compiling import NEVER, NONE, kernel, record, round_up
from casestudies.simulators.sorted_list import insert, length, new_list, remove


class BlockCapacity(NamedTuple):
    most_jobs: int
    places: Integers  # A sorted list of the running jobs, by first core.
    reserved: Any  # The reserved block, and how many more jobs could run beside it.

    def find_place(self, s: State, job: int, may_use_reserved: bool) -> int:
        return _free_block(self, s, s.jobs[job]["width"], -NEVER, may_use_reserved)

    def take(self, s: State, job: int, place: int) -> None:
        insert(self.places, place, job)

    def release(self, s: State, job: int) -> None:
        remove(self.places, s.jobs[job]["place"], job)

    def room(self, s: State, may_use_reserved: bool) -> int:
        if s.clock["free"] == s.clock["capacity"]:
            return s.clock["capacity"]
        width = 1
        while width <= s.clock["free"] and _free_block(self, s, width, -NEVER, may_use_reserved) != NONE:
            width *= 2
        return width // 2

    def reserve(self, s: State, job: int) -> int:
        ends, width, free = s.expected_ends, s.jobs[job]["width"], s.clock["free"]
        for row in range(length(ends), 0, -1):
            free += s.jobs[ends[row, 1]]["width"]
            if free >= width and (row == 1 or ends[row - 1, 0] > ends[row, 0]):
                first = _free_block(self, s, width, ends[row, 0], True)
                if first != NONE:
                    self.reserved["first"], self.reserved["end"] = first, first + width
                    self.reserved["spare_jobs"] = self.most_jobs - row  # row - 1 jobs will still be running.
                    return ends[row, 0]
        return NEVER


def new_blocks(most_jobs: int | None, most_running: int) -> BlockCapacity:
    return BlockCapacity(most_jobs or NEVER, new_list(most_running), np.zeros((), record("first end spare_jobs")))


@kernel
def _free_block(blocks: BlockCapacity, s: State, width: int, horizon: int, may_use_reserved: bool) -> int:
    """The lowest aligned block that is free once the jobs expected to end by `horizon` have."""
    places, reserved = blocks.places, blocks.reserved
    if not may_use_reserved and reserved["spare_jobs"] < 1:
        return NONE
    first, running = 0, 0
    # Row 0 stands for the end of the machine.
    for row in range(length(places), -1, -1):
        if row and s.jobs[places[row, 1]]["expected_end"] <= horizon:
            continue
        if not may_use_reserved and first < reserved["end"] and reserved["first"] < first + width:
            first = round_up(reserved["end"], width)
        if row:
            running += 1
            if places[row, 0] < first + width:
                first = max(first, round_up(places[row, 0] + s.jobs[places[row, 1]]["width"], width))
    return first if first + width <= s.clock["capacity"] and running < blocks.most_jobs else NONE
