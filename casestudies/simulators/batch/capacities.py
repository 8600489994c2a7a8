"""The kernels of the placements: where a job can go on a machine that is described by its cores alone."""

from typing import Any, NamedTuple

from casestudies.jobs.table import Integers
from casestudies.simulators.batch.state import BatchState
from casestudies.simulators.compiling import NEVER, NONE, kernel, round_up
from casestudies.simulators.sorted_list import insert, length, remove


class PoolCapacity(NamedTuple):
    """Any free cores will do. The loop counts those itself."""

    spare: Integers  # One number: the cores that the reservation leaves at its start.

    def find_place(self, s: BatchState, job: int, may_use_reserved: bool) -> int:
        width = s.jobs[job]["width"]
        return 0 if width <= s.clock["free"] and (may_use_reserved or width <= self.spare[0]) else NONE

    def room(self, s: BatchState, may_use_reserved: bool) -> int:
        return s.clock["free"] if may_use_reserved else min(s.clock["free"], self.spare[0])

    def reserve(self, s: BatchState, job: int) -> int:
        ends, spare = s.expected_ends, s.clock["free"] - s.jobs[job]["width"]
        for row in range(length(ends), 0, -1):
            spare += s.jobs[ends[row, 1]]["width"]
            if spare >= 0 and (row == 1 or ends[row - 1, 0] > ends[row, 0]):
                self.spare[0] = spare
                return ends[row, 0]
        return NEVER


class BlockCapacity(NamedTuple):
    """A hypercube, on which a job takes an aligned block of 2, 4, 8... cores."""

    most_jobs: int
    places: Integers  # A sorted list of the running jobs, by first core.
    reserved: Any  # The reserved block, and how many more jobs could run beside it.

    def find_place(self, s: BatchState, job: int, may_use_reserved: bool) -> int:
        return _free_block(self, s, s.jobs[job]["width"], -NEVER, may_use_reserved)

    def take(self, s: BatchState, job: int, place: int) -> None:
        insert(self.places, place, job)

    def release(self, s: BatchState, job: int) -> None:
        remove(self.places, s.jobs[job]["place"], job)

    def room(self, s: BatchState, may_use_reserved: bool) -> int:
        if s.clock["free"] == s.clock["capacity"]:
            return s.clock["capacity"]
        width = 1
        while width <= s.clock["free"] and _free_block(self, s, width, -NEVER, may_use_reserved) != NONE:
            width *= 2
        return width // 2

    def reserve(self, s: BatchState, job: int) -> int:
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


@kernel
def _free_block(blocks: BlockCapacity, s: BatchState, width: int, horizon: int, may_use_reserved: bool) -> int:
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


class FixedCapacity(NamedTuple):
    """Fixed partitions, each of which runs one job or timeshares two."""

    stretch_percent: int  # Of a job's time, while it shares its partition.
    sizes: Integers  # Smallest first, then zeros.
    now: Any  # The widest partition that two jobs may share, and the reserved one.

    def find_place(self, s: BatchState, job: int, may_use_reserved: bool) -> int:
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

    def take(self, s: BatchState, job: int, place: int) -> None:
        count, partner = _jobs_in(s, place, -NEVER, job)
        if count == 1:
            _change_speed(s, job, self.stretch_percent, 100)
            _change_speed(s, partner, self.stretch_percent, 100)

    def release(self, s: BatchState, job: int) -> None:
        count, partner = _jobs_in(s, s.jobs[job]["place"], -NEVER, job)
        if count == 1:
            _change_speed(s, partner, 100, self.stretch_percent)

    def room(self, s: BatchState, may_use_reserved: bool) -> int:
        widest = 0
        for place in range(len(self.sizes)):
            seats = 2 if self.sizes[place] <= self.now["shared_width"] else 1
            if _jobs_in(s, place, -NEVER, NONE)[0] < seats:
                widest = max(widest, self.sizes[place])
        return widest

    def reserve(self, s: BatchState, job: int) -> int:
        for row in range(length(s.expected_ends), 0, -1):
            place = _empty_partition(self, s, s.jobs[job]["width"], s.expected_ends[row, 0])
            if place != NONE:
                self.now["reserved"] = place
                return s.expected_ends[row, 0]
        return NEVER

    def drop_reservation(self, s: BatchState) -> None:
        self.now["reserved"] = NONE


@kernel
def _jobs_in(s: BatchState, place: int, horizon: int, other_than: int) -> tuple[int, int]:
    """How many jobs are expected to run there after `horizon`, and one of them."""
    count, found = 0, NONE
    for row in range(1, length(s.ends) + 1):
        job = s.ends[row, 1]
        if s.jobs[job]["place"] == place and s.jobs[job]["expected_end"] > horizon and job != other_than:
            count, found = count + 1, job
    return count, found


@kernel
def _empty_partition(fixed: FixedCapacity, s: BatchState, width: int, horizon: int) -> int:
    for place in range(len(fixed.sizes)):
        if fixed.sizes[place] >= width and _jobs_in(s, place, horizon, NONE)[0] == 0:
            return place
    return NONE


@kernel
def _change_speed(s: BatchState, job: int, numerator: int, denominator: int) -> None:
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
