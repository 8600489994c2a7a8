"""The capacity of a pool, where any free cores will do. The loop counts those itself."""

from typing import NamedTuple

import numpy as np

from casestudies.jobs.table import Integers
from casestudies.simulators.batch.state import State
from casestudies.simulators.compiling import NEVER, NONE


class PoolCapacity(NamedTuple):
    spare: Integers  # One number: the cores that the reservation leaves at its start.

    def find_place(self, s: State, job: int, may_use_reserved: bool) -> int:
        width = s.jobs[job]["width"]
        return 0 if width <= s.clock["free"] and (may_use_reserved or width <= self.spare[0]) else NONE

    def room(self, s: State, may_use_reserved: bool) -> int:
        return s.clock["free"] if may_use_reserved else min(s.clock["free"], self.spare[0])

    def reserve(self, s: State, job: int) -> int:
        ends, spare = s.expected_ends, s.clock["free"] - s.jobs[job]["width"]
        for row in range(ends[0, 0], 0, -1):
            spare += s.jobs[ends[row, 1]]["width"]
            if spare >= 0 and (row == 1 or ends[row - 1, 0] > ends[row, 0]):
                self.spare[0] = spare
                return ends[row, 0]
        return NEVER


def new_pool() -> PoolCapacity:
    return PoolCapacity(np.zeros(1, np.int64))
