"""Placements: where a job can go on a machine that is described by its cores alone."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from casestudies.base.clock import DayHours
from casestudies.errors import InputError, require_positive, require_whole
from casestudies.jobs.table import Integers
from casestudies.simulators.batch.blocks import new_blocks
from casestudies.simulators.batch.fixed_partitions import new_fixed
from casestudies.simulators.batch.pool import new_pool


class Placement:
    def _part(self, most_running: int) -> Any:
        raise NotImplementedError

    def _widths(self, cores: Integers, machine_cores: int) -> Integers:
        return cores


@dataclass(frozen=True)
class Pool(Placement):
    """Any free cores will do."""

    def _part(self, most_running: int) -> Any:
        return new_pool()


@dataclass(frozen=True)
class PowerOfTwo(Placement):
    """A job takes an aligned block of 2, 4, 8... cores, and at most `max_partitions` jobs run at once.

    A job whose block would be larger than the machine takes the whole machine.
    """

    max_partitions: int | None = None

    def __post_init__(self) -> None:
        if self.max_partitions is not None:
            require_whole("max_partitions", self.max_partitions)

    def _part(self, most_running: int) -> Any:
        return new_blocks(self.max_partitions, most_running)

    def _widths(self, cores: Integers, machine_cores: int) -> Integers:
        return np.minimum(2 ** np.ceil(np.log2(cores)).astype(np.int64), machine_cores)


@dataclass(frozen=True)
class DayNightPartitions(Placement):
    """Fixed partitions, one set by day and one at night. Changing them needs a reboot, so no job runs across it.

    A job takes the smallest empty partition that holds it. From the time `timesharing_from` on, a job that finds none
    may join another in a partition of up to `timeshare_cores`; while they share it, both take `slowdown` times as long.
    """

    day: tuple[int, ...] = (32, 32, 64)
    night: tuple[int, ...] = (128,)
    hours: DayHours = field(default_factory=DayHours)
    timesharing_from: int | None = None
    timeshare_cores: int = 32
    slowdown: float = 1.2

    def __post_init__(self) -> None:
        if not self.day or not self.night:
            raise InputError("day and night each need at least one partition")
        for size in (*self.day, *self.night, self.timeshare_cores):
            require_whole("a partition's size", size)
        if self.timesharing_from is not None:
            require_whole("timesharing_from", self.timesharing_from, minimum=0)
        if require_positive("slowdown", self.slowdown, at_most=100) < 1:
            raise InputError(f"slowdown is a factor of at least 1 (1.2 for 20%), not {self.slowdown}")

    def _part(self, most_running: int) -> Any:
        return new_fixed(max(len(self.day), len(self.night)), self.slowdown)
