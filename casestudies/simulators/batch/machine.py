"""A machine: its size, how jobs are placed on it, and when it is down."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from casestudies.base.clock import DayHours
from casestudies.cluster import Cluster
from casestudies.errors import InputError, require_positive, require_whole
from casestudies.jobs.table import Integers
from casestudies.simulators.batch.capacities import BlockCapacity, FixedCapacity, PoolCapacity
from casestudies.simulators.batch.checked import Checked, FromOne, FromZero
from casestudies.simulators.batch.state import BatchState
from casestudies.simulators.compiling import NEVER, NONE, record


class Placement(Checked):
    def _part(self, s: BatchState) -> Any:
        raise NotImplementedError

    def _widths(self, cores: Integers, machine_cores: int) -> Integers:
        return cores


@dataclass(frozen=True)
class Pool(Placement):
    """Any free cores will do."""

    def _part(self, s: BatchState) -> Any:
        return PoolCapacity(np.zeros(1, np.int64))


@dataclass(frozen=True)
class PowerOfTwo(Placement):
    """A job takes an aligned block of 2, 4, 8... cores, and at most `max_partitions` jobs run at once.

    A job whose block would be larger than the machine takes the whole machine.
    """

    max_partitions: FromOne | None = None

    def _part(self, s: BatchState) -> Any:
        reserved = np.zeros((), record("first end spare_jobs"))
        return BlockCapacity(self.max_partitions or NEVER, np.zeros_like(s.ends), reserved)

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
    timesharing_from: FromZero | None = None
    timeshare_cores: int = 32
    slowdown: float = 1.2

    def __post_init__(self) -> None:
        if not self.day or not self.night:
            raise InputError("day and night each need at least one partition")
        for size in (*self.day, *self.night, self.timeshare_cores):
            require_whole("a partition's size", size)
        super().__post_init__()
        if require_positive("slowdown", self.slowdown, at_most=100) < 1:
            raise InputError(f"slowdown is a factor of at least 1 (1.2 for 20%), not {self.slowdown}")

    def _part(self, s: BatchState) -> Any:
        sizes = np.zeros(max(len(self.day), len(self.night)), np.int64)
        return FixedCapacity(round(100 * self.slowdown), sizes, np.array((0, NONE), record("shared_width reserved")))


@dataclass(frozen=True)
class Outage:
    """The whole machine is down from `start` to `end`.

    No job starts that would run into an announced outage. An unannounced one kills the running jobs, which start again
    from nothing.
    """

    start: int
    end: int
    announced: bool = True

    def __post_init__(self) -> None:
        if require_whole("an outage's start", self.start, 0) >= require_whole("an outage's end", self.end):
            raise InputError(f"an outage must end after it starts, not run from {self.start} to {self.end}")


@dataclass(frozen=True)
class Reservation:
    """From `start` to `end`, `cores` are kept for one user. Any of their waiting jobs that fits inside runs there."""

    user: str
    start: int
    end: int
    cores: int

    def __post_init__(self) -> None:
        require_whole("a reservation's cores", self.cores)
        if require_whole("a reservation's start", self.start, 0) >= require_whole("a reservation's end", self.end):
            raise InputError(f"a reservation must end after it starts, not run from {self.start} to {self.end}")


@dataclass(frozen=True)
class StandingReservation:
    """`cores` are always kept for small, short jobs. Those try it first, and may also run anywhere else."""

    cores: int
    max_job_cores: int
    max_request_seconds: int

    def __post_init__(self) -> None:
        for name in ("cores", "max_job_cores", "max_request_seconds"):
            require_whole(f"a standing reservation's {name}", getattr(self, name))


@dataclass(frozen=True)
class Machine:
    """`resizes` are (time, cores) pairs for a pool. Jobs that are running when it shrinks may finish.

    A `Cluster` can stand for a machine by itself. It goes in here only to be given `outages` of all its nodes.
    """

    cores: int
    placement: Placement = field(default_factory=Pool)
    outages: Sequence[Outage] = ()
    resizes: Sequence[tuple[int, int]] = ()
    reservations: Sequence[Reservation] = ()
    standing: StandingReservation | None = None
    cluster: Cluster | None = None

    def __post_init__(self) -> None:
        require_whole("cores", self.cores)
        if self.cluster and (self.cores, self.placement) != (self.cluster.cores, Pool()):
            raise InputError(f"a machine with this cluster has its {self.cluster.cores} cores, and no other placement")
        if self.cluster and (self.resizes or self.reservations or self.standing):
            raise InputError("resizes and reservations count cores, so they need a pool; a cluster's nodes can go Down")
        if not isinstance(self.placement, Placement):
            raise InputError(f"placement must be a placement such as Pool(), not {self.placement!r}")
        outages = tuple(sorted(self.outages, key=lambda outage: outage.start))
        for first, second in pairwise(outages):
            if second.start < first.end:
                raise InputError(f"the outages that start at {first.start} and {second.start} overlap")
        resizes = [(require_whole("a resize's time", time, 0), require_whole("cores", n)) for time, n in self.resizes]
        object.__setattr__(self, "outages", outages)
        object.__setattr__(self, "resizes", tuple(sorted(resizes)))
        object.__setattr__(self, "reservations", tuple(self.reservations))
        fewest_cores = min([self.cores, *(cores for _, cores in resizes)])
        if self.standing_cores >= fewest_cores:
            raise InputError(
                f"the standing reservation takes {self.standing_cores} of {fewest_cores} cores, leaving none"
            )
        for booking in self.reservations:
            booked = sum(other.cores for other in self.reservations if other.start <= booking.start < other.end)
            booked += self.standing_cores
            if booked > fewest_cores:
                raise InputError(f"reservations take {booked} cores at {booking.start}; the machine has {fewest_cores}")
        if resizes and not isinstance(self.placement, Pool):
            raise InputError("only a pool of cores can be resized")
        if isinstance(self.placement, DayNightPartitions):
            needed = max(sum(self.placement.day), sum(self.placement.night))
            if needed > self.cores:
                raise InputError(f"the partitions need {needed} cores, but the machine has {self.cores}")

    @property
    def standing_cores(self) -> int:
        return self.standing.cores if self.standing else 0

    @property
    def has_announced_outages(self) -> bool:
        down = self.cluster.down if self.cluster else ()
        return any(outage.announced for outage in self.outages) or any(span.announced for span in down)

    @property
    def most_cores(self) -> int:
        return max([self.cores, *(cores for _, cores in self.resizes)])


def as_machine(machine: Machine | Cluster) -> Machine:
    if not isinstance(machine, Machine | Cluster):
        raise InputError(f"machine must be a Machine(...) or a Cluster(...), not {machine!r}")
    return Machine(machine.cores, cluster=machine) if isinstance(machine, Cluster) else machine


class Setting(NamedTuple):
    """What a part is made for. `capacity` is the machine's own part, which is made first."""

    jobs: pd.DataFrame
    state: BatchState
    machine: Machine
    capacity: Any = None
