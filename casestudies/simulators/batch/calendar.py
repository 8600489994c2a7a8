"""Whatever changes with the clock and not with the jobs: day and night, outages, resizes, reservations.

The compiled loop knows no calendar. It is stopped at each change, and the new conditions are written into its state.
"""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from casestudies.base.clock import DayHours
from casestudies.cluster import Down
from casestudies.simulators.batch.machine import DayNightPartitions, Machine, Outage, Reservation
from casestudies.simulators.compiling import NEVER


@dataclass(frozen=True)
class Conditions:
    """What the scheduler faces. When any of it changes, held jobs are looked at again and plans are made anew."""

    is_day: bool
    is_down: bool
    capacity: int
    partitions: tuple[int, ...]
    shared_width: int
    deadline: int
    reservations: tuple[Reservation, ...]
    down: tuple[Down, ...]


@dataclass(frozen=True)
class Calendar:
    machine: Machine
    timezone: str | None
    priority_hours: DayHours | None
    office_hours: DayHours | None

    @cached_property
    def dated_changes(self) -> list[int]:
        spans: list[Outage | Reservation | Down] = [*self.machine.outages, *self.machine.reservations, *self._downtimes]
        times = [time for span in spans for time in (span.start, span.end)]
        times += [time for time, _ in self.machine.resizes]
        placement = self.machine.placement
        if isinstance(placement, DayNightPartitions) and placement.timesharing_from is not None:
            times.append(placement.timesharing_from)
        return sorted(times)

    @cached_property
    def crashes(self) -> set[int]:
        return {outage.start for outage in self.machine.outages if not outage.announced}

    @property
    def _downtimes(self) -> Sequence[Down]:
        return self.machine.cluster.down if self.machine.cluster else ()

    @cached_property
    def _announced_starts(self) -> list[int]:
        return [outage.start for outage in self.machine.outages if outage.announced]

    def conditions(self, now: int) -> tuple[Conditions, int]:
        """The conditions at `now`, and the time up to which they surely hold."""
        machine, placement = self.machine, self.machine.placement
        is_day, day_changes = self._phase(self.priority_hours, now)
        partitions: tuple[int, ...] = ()
        shared_width, reboot = 0, NEVER
        if isinstance(placement, DayNightPartitions):
            by_day, reboot = self._phase(placement.hours, now)
            partitions = tuple(sorted(placement.day if by_day else placement.night))
            if placement.timesharing_from is not None and now >= placement.timesharing_from:
                shared_width = placement.timeshare_cores
        begun = bisect_right(machine.outages, now, key=lambda outage: outage.start)
        size = next((cores for time, cores in reversed(machine.resizes) if time <= now), machine.cores)
        conditions = Conditions(
            is_day=is_day,
            is_down=begun > 0 and now < machine.outages[begun - 1].end,
            capacity=size - machine.standing_cores,
            partitions=partitions,
            shared_width=shared_width,
            deadline=min(reboot, _first_after(self._announced_starts, now)),
            reservations=tuple(booking for booking in machine.reservations if booking.start <= now < booking.end),
            down=tuple(span for span in self._downtimes if span.start <= now < span.end),
        )
        return conditions, min(day_changes, reboot, _first_after(self.dated_changes, now))

    def users_back(self, now: int) -> tuple[int, int]:
        """When users will see a job that ends at `now`, and the time up to which that holds."""
        if self.office_hours is None:
            return 0, NEVER
        present, changes = self._phase(self.office_hours, now)
        return 0 if present else changes, changes

    def _phase(self, hours: DayHours | None, now: int) -> tuple[bool, int]:
        return (False, NEVER) if hours is None else hours.phase(now, self.timezone)


def _first_after(times: list[int], now: int) -> int:
    position = bisect_right(times, now)
    return times[position] if position < len(times) else NEVER
