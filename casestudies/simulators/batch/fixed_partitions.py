"""The capacity of a machine that is cut into fixed partitions, each of which runs one job or timeshares two."""

from typing import Any, NamedTuple

import numpy as np

from casestudies.jobs.table import Integers
from casestudies.simulators.batch.state import State
from casestudies.simulators.compiling import NEVER, NONE, kernel, record
from casestudies.simulators.sorted_list import insert, length, remove


class FixedCapacity(NamedTuple):
    stretch_percent: int  # Of a job's time, while it shares its partition.
    sizes: Integers  # Smallest first, then zeros.
    now: Any  # The widest partition that two jobs may share, and the reserved one.

    def find_place(self, s: State, job: int, may_use_reserved: bool) -> int:
        record = s.jobs[job]
        place = _empty_partition(self, s, record["width"], -NEVER)
        if place != NONE:
            return place
        for place in range(len(self.sizes)):
            # Joining slows the first job down, which would break a reservation that waits for it.
            if record["width"] <= self.sizes[place] <= self.now["shared_width"] and place != self.now["reserved"]:
                count, partner = _jobs_in(s, place, -NEVER, NONE)
                if count == 1:
                    last = max(s.clock["now"] + record["request"], s.jobs[partner]["expected_end"])
                    if _rescaled(last, s.clock["now"], self.stretch_percent, 100) <= s.clock["deadline"]:
                        return place
        return NONE

    def take(self, s: State, job: int, place: int) -> None:
        count, partner = _jobs_in(s, place, -NEVER, job)
        if count == 1:
            _change_speed(s, job, self.stretch_percent, 100)
            _change_speed(s, partner, self.stretch_percent, 100)

    def release(self, s: State, job: int) -> None:
        count, partner = _jobs_in(s, s.jobs[job]["place"], -NEVER, job)
        if count == 1:
            _change_speed(s, partner, 100, self.stretch_percent)

    def room(self, s: State, may_use_reserved: bool) -> int:
        widest = 0
        for place in range(len(self.sizes)):
            seats = 2 if self.sizes[place] <= self.now["shared_width"] else 1
            if _jobs_in(s, place, -NEVER, NONE)[0] < seats:
                widest = max(widest, self.sizes[place])
        return widest

    def reserve(self, s: State, job: int) -> int:
        for row in range(length(s.expected_ends), 0, -1):
            place = _empty_partition(self, s, s.jobs[job]["width"], s.expected_ends[row, 0])
            if place != NONE:
                self.now["reserved"] = place
                return s.expected_ends[row, 0]
        return NEVER

    def drop_reservation(self, s: State) -> None:
        self.now["reserved"] = NONE

    def cut(self, sizes: tuple[int, ...], shared_width: int) -> None:
        self.sizes[:], self.now["shared_width"] = np.pad(sizes, (0, len(self.sizes) - len(sizes))), shared_width


def new_fixed(most_partitions: int, slowdown: float) -> FixedCapacity:
    now = np.array((0, NONE), record("shared_width reserved"))
    return FixedCapacity(round(100 * slowdown), np.zeros(most_partitions, np.int64), now)


@kernel
def _jobs_in(s: State, place: int, horizon: int, other_than: int) -> tuple[int, int]:
    """How many jobs are expected to run there after `horizon`, and one of them."""
    count, found = 0, NONE
    for row in range(1, length(s.ends) + 1):
        job = s.ends[row, 1]
        if s.jobs[job]["place"] == place and s.jobs[job]["expected_end"] > horizon and job != other_than:
            count, found = count + 1, job
    return count, found


@kernel
def _empty_partition(fixed: FixedCapacity, s: State, width: int, horizon: int) -> int:
    for place in range(len(fixed.sizes)):
        if fixed.sizes[place] >= width and _jobs_in(s, place, horizon, NONE)[0] == 0:
            return place
    return NONE


@kernel
def _change_speed(s: State, job: int, numerator: int, denominator: int) -> None:
    now, record = s.clock["now"], s.jobs[job]
    remove(s.ends, record["end"], job)
    remove(s.expected_ends, record["expected_end"], job)
    record["end"] = _rescaled(record["end"], now, numerator, denominator)
    record["expected_end"] = _rescaled(record["expected_end"], now, numerator, denominator)
    insert(s.ends, record["end"], job)
    insert(s.expected_ends, record["expected_end"], job)


@kernel
def _rescaled(time: int, now: int, numerator: int, denominator: int) -> int:
    """`time`, with what is left of it scaled and rounded up."""
    return now + ((time - now) * numerator + denominator - 1) // denominator
